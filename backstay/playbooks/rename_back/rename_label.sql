ALTER TYPE {type} RENAME VALUE {old} TO {new}
