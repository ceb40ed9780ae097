-- The foreign keys that point at a table, its partitions or its inheritance children. Each has its
-- pairs of columns and, unless partitions are involved, the one table that it points at.
WITH member AS {tree},
above (oid) AS (SELECT relid::oid FROM pg_partition_ancestors({table}::oid))
SELECT n.nspname::text, c.relname::text, k.conrelid IN (SELECT oid FROM member),
       ARRAY(SELECT ARRAY[own.attname::text, theirs.attname::text]
             FROM unnest(k.conkey, k.confkey) AS pair (child, parent)
             JOIN pg_attribute own ON (own.attrelid, own.attnum) = (k.conrelid, pair.child)
             JOIN pg_attribute theirs ON (theirs.attrelid, theirs.attnum) = (k.confrelid, pair.parent)),
       (SELECT 'ONLY ' || oid::regclass FROM pg_class
        WHERE oid = k.confrelid AND relkind = 'r' AND NOT relispartition)
FROM pg_constraint k
JOIN pg_class c ON c.oid = k.conrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE k.contype = 'f' AND k.conparentid = 0
  AND k.confrelid IN (SELECT oid FROM member UNION SELECT oid FROM above)
ORDER BY 1, 2, k.conname
