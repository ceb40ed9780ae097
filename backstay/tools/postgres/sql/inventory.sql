-- Every table and view, with its columns and the relations that a view reads. It needs no grant,
-- and takes no lock on a user's table. Each row is JSON, sent as bytes, or one name that is not
-- UTF-8 would fail the query for all.
SELECT convert_to(json_build_array(n.nspname, c.relname, c.relkind IN ('v', 'm'), c.relispartition,
       (SELECT coalesce(json_agg(json_build_array(
                   a.attname, format_type(a.atttypid, a.atttypmod), NOT a.attnotnull
               ) ORDER BY a.attnum), '[]')
        FROM pg_attribute a
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
       (SELECT coalesce(jsonb_agg(DISTINCT jsonb_build_array(s.nspname, r.relname)), '[]')
        FROM pg_rewrite w
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid
        JOIN pg_class r ON d.refclassid = 'pg_class'::regclass AND r.oid = d.refobjid
        JOIN pg_namespace s ON s.oid = r.relnamespace
        WHERE w.ev_class = c.oid AND w.rulename = '_RETURN' AND r.oid <> c.oid)
    )::text, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END)
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'backstay_audit')
