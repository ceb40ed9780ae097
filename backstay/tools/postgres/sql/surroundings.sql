-- A table's size, its publications, the migration ledgers in its database, and how many
-- transactions ago its definition first changed after it was last seen clean.
WITH member AS (
    SELECT %(table)s::oid AS oid UNION SELECT relid::oid FROM pg_partition_tree(%(table)s::oid)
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
SELECT (SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::bigint FROM member),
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
