-- The columns of a table and of its partitions and children, or of all tables if none is named.
-- With cascades, also those of the tables whose rows are deleted along with its rows.
-- The migration's own search_path is in force, so that the name means what it does there.
WITH RECURSIVE family (oid) AS (
    SELECT oid FROM pg_catalog.pg_class WHERE %(table)s::text IS NULL AND oid >= 16384
    UNION
    SELECT pg_catalog.to_regclass(%(table)s::text)::oid
    UNION
    SELECT link.child
    FROM (SELECT inhparent, inhrelid FROM pg_catalog.pg_inherits
          UNION ALL
          SELECT confrelid, conrelid FROM pg_catalog.pg_constraint
          WHERE %(with_cascades)s AND confdeltype = 'c') link (parent, child)
    JOIN family f ON f.oid = link.parent
)
SELECT c.oid, a.attnum, n.nspname, c.relname, a.attname,
       a.attnotnull OR t.typnotnull,
       EXISTS (SELECT FROM pg_catalog.pg_index i
               WHERE i.indrelid = c.oid AND i.indisunique AND i.indpred IS NULL
                 AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum),
       a.atthasmissing,
       a.atthasdef OR a.attidentity <> '' OR t.typdefaultbin IS NOT NULL
FROM family f
JOIN pg_catalog.pg_class c ON c.oid = f.oid AND c.relkind = 'r'
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
