ALTER TABLE {table} SET SCHEMA {name}
