-- The NOT VALID constraints on a table's rows. Each has the tables that it binds, and a condition
-- that is true of a row of `t` that breaks it. A key whose parent may not be read counts as broken.
WITH member AS {tree}
SELECT k.conname::text,
       -- A key binds no inheritance child, and a check may not either.
       CASE WHEN c.relkind = 'r' AND k.connoinherit THEN 'ONLY ' ELSE '' END || c.oid::regclass,
       CASE k.contype
           WHEN 'c' THEN format('(%s) IS FALSE', pg_get_expr(k.conbin, k.conrelid))
           ELSE (SELECT format('ROW(%s) IS NOT NULL', string_agg(format('t.%I', own.attname), ', '))
                     || CASE WHEN has_table_privilege(k.confrelid, 'SELECT') THEN format(
                            ' AND NOT EXISTS (SELECT FROM %s AS parent WHERE %s)',
                            k.confrelid::regclass,
                            string_agg(format('parent.%I = t.%I', theirs.attname, own.attname), ' AND '))
                        ELSE '' END
                 FROM unnest(k.conkey, k.confkey) AS pair (child, parent)
                 JOIN pg_attribute own ON (own.attrelid, own.attnum) = (k.conrelid, pair.child)
                 JOIN pg_attribute theirs ON (theirs.attrelid, theirs.attnum) = (k.confrelid, pair.parent))
       END
FROM pg_constraint k
JOIN pg_class c ON c.oid = k.conrelid
WHERE k.conrelid IN (SELECT oid FROM member) AND k.contype IN ('c', 'f') AND NOT k.convalidated
  AND k.conislocal AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'  -- New in 18.
ORDER BY 1, 2
