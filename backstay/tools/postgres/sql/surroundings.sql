-- The size of all that a repair reads or locks, and the names of those tables, largest first. Then
-- the table's publications, the migration ledgers in its database, and how many transactions ago
-- its definition first changed after it was last seen clean.
WITH RECURSIVE member AS (
    SELECT %(table)s::oid AS oid UNION SELECT relid::oid FROM pg_partition_tree(%(table)s::oid)
),
held (oid) AS (
    SELECT %(table)s::oid
    UNION
    SELECT c.oid
    FROM unnest(%(schemas)s::text[], %(names)s::text[]) AS given (schema, name)
    JOIN pg_namespace n ON n.nspname = given.schema::name
    JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, given.name::name)
    UNION
    SELECT part.oid
    FROM held h, LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = h.oid
        UNION ALL
        SELECT d.refobjid
        FROM pg_rewrite w
        JOIN pg_class v ON v.oid = w.ev_class AND v.relkind = 'v'
        JOIN pg_depend d ON (d.classid, d.objid) = ('pg_rewrite'::regclass, w.oid)
        WHERE w.ev_class = h.oid AND d.refclassid = 'pg_class'::regclass) part (oid)
),
sized (root, bytes) AS (
    SELECT coalesce(pg_partition_root(oid), oid), sum(pg_total_relation_size(oid))
    FROM held GROUP BY 1
),
written (age) AS (
    SELECT age(xmin) FROM pg_class WHERE oid = %(table)s
    UNION ALL SELECT age(xmin) FROM pg_attribute WHERE attrelid = %(table)s
    UNION ALL SELECT age(xmin) FROM pg_constraint WHERE conrelid = %(table)s
    UNION ALL SELECT age(xmin) FROM pg_rewrite WHERE ev_class = %(table)s
    UNION ALL SELECT age(e.xmin) FROM pg_enum e JOIN pg_attribute a ON a.atttypid = e.enumtypid
              WHERE a.attrelid = %(table)s
),
clean (age) AS (SELECT age(%(seen_at)s::xid8::xid))
SELECT (SELECT coalesce(sum(bytes), 0)::bigint FROM sized),
       ARRAY(SELECT root::regclass::text FROM sized WHERE bytes > 0 ORDER BY bytes DESC, 1),
       ARRAY(SELECT DISTINCT p.pubname::text
             FROM pg_publication_tables p
             JOIN pg_namespace n ON n.nspname = p.schemaname
             JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, p.tablename)
             WHERE c.oid IN (SELECT oid FROM member)),
       ARRAY(SELECT ARRAY[n.nspname::text, c.relname::text]
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.relname = ANY (%(ledgers)s) AND c.relkind = 'r'),
       CASE WHEN clean.age IS NULL THEN (SELECT min(age) FROM written WHERE age >= 0)
            ELSE coalesce((SELECT max(age) FROM written WHERE age BETWEEN 0 AND clean.age),
                          clean.age) END
FROM clean
