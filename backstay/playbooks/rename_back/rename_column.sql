ALTER TABLE {table} RENAME COLUMN {old} TO {new}
