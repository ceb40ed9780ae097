-- The relations that a shadow of the given ones needs: what their views, keys, defaults and
-- policies name, also through functions, their parents and their partitions. Also the roles and the extensions.
WITH RECURSIVE edge (relation, needs) AS MATERIALIZED (
    SELECT coalesce(w.ev_class, k.conrelid, f.adrelid, p.polrelid, d.objid), d.refobjid
    FROM pg_depend d
    LEFT JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
    LEFT JOIN pg_constraint k ON d.classid = 'pg_constraint'::regclass AND k.oid = d.objid
    LEFT JOIN pg_attrdef f ON d.classid = 'pg_attrdef'::regclass AND f.oid = d.objid
    LEFT JOIN pg_policy p ON d.classid = 'pg_policy'::regclass AND p.oid = d.objid
    WHERE d.refclassid IN ('pg_class'::regclass, 'pg_proc'::regclass)
      AND d.refobjid >= 16384 AND d.deptype = 'n'
    UNION
    SELECT inhparent, inhrelid FROM pg_inherits
    UNION
    SELECT inhrelid, inhparent FROM pg_inherits
    UNION
    SELECT d.refobjid, d.objid
    FROM pg_depend d
    JOIN pg_class s ON d.classid = 'pg_class'::regclass AND s.oid = d.objid AND s.relkind = 'S'
),
needed (oid) AS (
    SELECT c.oid
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE (n.nspname::text, c.relname::text)
          IN (SELECT * FROM unnest(%(schemas)s::text[], %(names)s::text[]))
    UNION
    SELECT e.needs FROM needed n JOIN edge e ON e.relation = n.oid
)
SELECT ARRAY(SELECT c.oid::regclass::text FROM needed JOIN pg_class c USING (oid)
             WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S')),
       ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_'),
       ARRAY(SELECT ARRAY[e.extname::text, n.nspname::text]
             FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace ORDER BY e.oid)
