-- The views that read the given columns, and the views on top of those, lowest first, as JSON in
-- the shape of backstay.domain.evidence.DependentView.
WITH RECURSIVE dependent (oid, depth) AS (
    SELECT w.ev_class, 1
    FROM pg_depend d
    JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
    WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = %(table)s
      AND d.refobjsubid = ANY (%(columns)s) AND w.rulename = '_RETURN'
    UNION
    SELECT w.ev_class, p.depth + 1
    FROM dependent p
    JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = p.oid
    JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
    WHERE w.ev_class <> p.oid AND w.rulename = '_RETURN' AND p.depth < 100
)
SELECT c.oid, json_build_object(
    'name', json_build_object('schema', n.nspname, 'name', c.relname),
    'owner', pg_get_userbyid(c.relowner),
    'options', coalesce(c.reloptions, '{}'),
    'grants', ARRAY(
        SELECT json_build_object('privilege', g.privilege_type, 'grantable', g.is_grantable,
            'grantee', CASE WHEN g.grantee <> 0 THEN pg_get_userbyid(g.grantee) END,
            'column', acl.name)
        FROM (SELECT NULL::name, c.relacl
              UNION ALL
              SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid) AS acl (name, list),
             aclexplode(acl.list) g
        WHERE g.grantee <> c.relowner),
    'comments', ARRAY(
        SELECT json_build_object('text', d.description, 'column', a.attname)
        FROM pg_description d
        LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.objoid, d.objsubid)
        WHERE d.classoid = 'pg_class'::regclass AND d.objoid = c.oid
        ORDER BY d.objsubid)
)::text
FROM (SELECT oid, max(depth) AS depth FROM dependent GROUP BY oid) p
JOIN pg_class c ON c.oid = p.oid
JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY p.depth, n.nspname, c.relname
