-- The default that each of a table's partitions and inheritance children has for the given columns.
WITH RECURSIVE child (oid) AS (
    SELECT inhrelid FROM pg_inherits WHERE inhparent = %(table)s
    UNION
    SELECT i.inhrelid FROM child c JOIN pg_inherits i ON i.inhparent = c.oid
)
SELECT a.attname::text, n.nspname::text, c.relname::text, pg_get_expr(d.adbin, d.adrelid)
FROM child
JOIN pg_class c USING (oid)
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = ANY (%(columns)s)
LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
ORDER BY 1, 2, 3
