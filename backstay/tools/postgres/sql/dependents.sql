-- What hangs on the given relations, directly or through views: their oids, and JSON in the
-- shape of backstay.domain.schema.Dependent. A view lists itself too. Left out is what PostgreSQL
-- rebuilds correctly by itself: keys, plain indexes, statistics, and copies on partitions. A key
-- that has more to it than its definition is listed as using nothing, so that it can be restored.
WITH RECURSIVE family (root, oid) AS (
    SELECT oid, oid FROM unnest(%(oids)s::oid[]) AS oid
    UNION
    SELECT f.root, i.inhrelid FROM family f JOIN pg_inherits i ON i.inhparent = f.oid
),
reader (root, oid, in_family) AS (
    SELECT root, oid, true FROM family
    UNION
    SELECT r.root, w.ev_class, false
    FROM reader r
    JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_class'::regclass, r.oid)
    JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
    WHERE w.rulename = '_RETURN' AND w.ev_class <> r.oid
),
link AS (
    SELECT r.root, d.classid, d.objid, d.objsubid, c.relkind IN ('v', 'm') AS on_view,
           CASE WHEN r.in_family THEN r.root ELSE r.oid END AS used, a.attname::text AS attname
    FROM reader r
    JOIN pg_class c ON c.oid = r.oid
    JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_class'::regclass, r.oid)
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (r.oid, d.refobjsubid)
    WHERE (d.deptype <> 'i' OR d.classid = 'pg_rewrite'::regclass)
      AND (c.relkind IN ('v', 'm') OR d.refobjsubid > 0 AND NOT CASE d.classid
          WHEN 'pg_attrdef'::regclass THEN EXISTS (
              SELECT FROM pg_attrdef f
              WHERE f.oid = d.objid AND (f.adrelid, f.adnum) = (r.oid, a.attnum)
                -- A change through the parent would overwrite a partition's own default.
                AND (r.oid = r.root OR pg_get_expr(f.adbin, f.adrelid) IN (
                    SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
                    WHERE adrelid = r.root AND attname = a.attname)))
          WHEN 'pg_constraint'::regclass THEN EXISTS (
              SELECT FROM pg_constraint WHERE oid = d.objid
              AND (contype NOT IN ('c', 'f', 'x') OR NOT conislocal OR conparentid <> 0))
          WHEN 'pg_trigger'::regclass THEN EXISTS (
              SELECT FROM pg_trigger WHERE oid = d.objid AND (tgisinternal OR tgparentid <> 0))
          WHEN 'pg_class'::regclass THEN d.objsubid = 0 AND NOT EXISTS (
              SELECT FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
              WHERE i.indexrelid = d.objid AND NOT x.relispartition AND NOT i.indisexclusion
                AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL OR EXISTS (
                    SELECT FROM pg_opclass WHERE oid = ANY (i.indclass) AND NOT opcdefault)))
          ELSE d.classid = 'pg_statistic_ext'::regclass
      END)
    UNION ALL
    -- What uses a row type uses every column.
    SELECT r.root, d.classid, d.objid, d.objsubid, false, r.oid, NULL
    FROM reader r
    JOIN pg_class c ON c.oid = r.oid
    JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_type'::regclass, c.reltype)
    WHERE d.deptype <> 'i' AND (c.relkind IN ('v', 'm') OR d.classid = 'pg_class'::regclass)
),
named AS NOT MATERIALIZED (
    SELECT c.oid, jsonb_build_object('schema', n.nspname, 'name', c.relname) AS name
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
),
hanging AS (
    SELECT l.root, l.classid, l.objid, l.objsubid, bool_or(l.on_view) AS on_view,
           jsonb_agg(DISTINCT jsonb_build_object('table', n.name, 'column', l.attname)) AS uses
    FROM link l
    JOIN named n ON n.oid = l.used
    GROUP BY 1, 2, 3, 4
    UNION ALL
    SELECT i.indrelid, known.classid, known.objid, 0, false, '[]'
    FROM pg_index i
    LEFT JOIN pg_constraint k
           ON (k.conrelid, k.conindid) = (i.indrelid, i.indexrelid) AND k.contype IN ('p', 'u'),
    LATERAL (SELECT CASE WHEN k.oid IS NULL THEN 'pg_class' ELSE 'pg_constraint' END::regclass::oid,
                    coalesce(k.oid, i.indexrelid)) known (classid, objid)
    WHERE i.indrelid = ANY (%(oids)s::oid[]) AND i.indisunique
      AND (i.indisreplident OR i.indisclustered OR EXISTS (
          SELECT FROM pg_description WHERE (classoid, objoid) = (known.classid, known.objid)))
      AND (known.classid, known.objid) NOT IN (SELECT classid, objid FROM link)
),
-- Described once, though each view in a chain has all those above it as its dependents.
object AS (
    SELECT array_agg(root) AS roots, min(root::bigint)::oid AS root, classid, objid, objsubid,
           on_view, uses
    FROM hanging h
    -- What Backstay cannot rebuild is listed as lying on the root itself.
    GROUP BY classid, objid, objsubid, on_view, uses, CASE WHEN NOT EXISTS (
        SELECT FROM pg_rewrite w JOIN pg_class c ON c.oid = w.ev_class AND c.relkind = 'v'
        WHERE h.classid = 'pg_rewrite'::regclass AND w.oid = h.objid AND w.rulename = '_RETURN')
        THEN root END
),
index_role (oid, statements) AS NOT MATERIALIZED (
    SELECT i.indexrelid, ARRAY[
        CASE WHEN i.indisreplident THEN format('ALTER TABLE %%s REPLICA IDENTITY USING INDEX %%I',
                                               i.indrelid::regclass, x.relname) END,
        CASE WHEN i.indisclustered THEN format('ALTER TABLE %%s CLUSTER ON %%I',
                                               i.indrelid::regclass, x.relname) END]
    FROM pg_index i
    JOIN pg_class x ON x.oid = i.indexrelid
)
SELECT o.roots, json_build_object(
    'kind', coalesce(known.kind, 'other'),
    'on', (SELECT name FROM named WHERE oid = coalesce(known.relation, o.root)),
    'name', coalesce(known.name, pg_describe_object(o.classid, o.objid, o.objsubid)),
    'uses', o.uses,
    'owner', (SELECT pg_get_userbyid(relowner) FROM pg_class
              WHERE oid = known.relation AND o.classid = 'pg_rewrite'::regclass),
    'definition', CASE WHEN known.kind IS NULL THEN '' ELSE known.definition END,
    'trimmings', array_remove(known.trimmings || ARRAY(
        SELECT format('COMMENT ON %%s IS %%L', known.label, description)
        FROM pg_description
        WHERE (classoid, objoid) = (o.classid, o.objid) AND known.label IS NOT NULL), NULL)
)::text
FROM object o
LEFT JOIN LATERAL (
    SELECT lower(k.word), c.oid, '',
        format('CREATE %%s %%s AS %%s', k.word, c.oid::regclass, trim(pg_get_viewdef(c.oid), ' ;'))
            || CASE c.relkind WHEN 'm' THEN ' WITH NO DATA' ELSE '' END,
        NULL,
        ARRAY[
            (SELECT format('ALTER %%s %%s SET (', k.word, c.oid::regclass)
                    || string_agg(format('%%I = %%L', option_name, option_value), ', ') || ')'
             FROM pg_options_to_table(c.reloptions)),
            format('ALTER %%s %%s OWNER TO %%s', k.word, c.oid::regclass, c.relowner::regrole)]
        || ARRAY(
            SELECT format('GRANT %%s ON %%s TO %%s%%s',
                string_agg(g.privilege_type || coalesce(' (' || quote_ident(acl.name) || ')', ''),
                           ', ' ORDER BY acl.name NULLS FIRST, g.privilege_type),
                c.oid::regclass,
                CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END,
                CASE WHEN g.is_grantable THEN ' WITH GRANT OPTION' END)
            FROM (SELECT NULL::name, c.relacl
                  UNION ALL
                  SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid) acl (name, list),
                 aclexplode(acl.list) WITH ORDINALITY g
            WHERE g.grantee <> c.relowner
            GROUP BY g.grantee, g.is_grantable
            ORDER BY min(g.ordinality), 1)
        || ARRAY(
            SELECT format('COMMENT ON %%s IS %%L', coalesce(
                'COLUMN ' || c.oid::regclass || '.' || quote_ident(a.attname),
                k.word || ' ' || c.oid::regclass), d.description)
            FROM pg_description d
            LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.objoid, d.objsubid)
            WHERE (d.classoid, d.objoid) = ('pg_class'::regclass, c.oid)
            ORDER BY d.objsubid)
        || CASE WHEN c.relkind = 'm' AND c.relispopulated
                THEN 'REFRESH MATERIALIZED VIEW ' || c.oid::regclass END
    FROM pg_rewrite w
    JOIN pg_class c ON c.oid = w.ev_class AND c.reltablespace = 0,
    LATERAL (SELECT CASE c.relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END) k (word)
    WHERE o.classid = 'pg_rewrite'::regclass AND w.oid = o.objid AND w.rulename = '_RETURN'
      -- A rehearsal could not show that a security label is lost.
      AND NOT EXISTS (SELECT FROM pg_seclabel
                      WHERE (classoid, objoid) = ('pg_class'::regclass, c.oid))
    UNION ALL
    -- ON ONLY would leave a partitioned table's index invalid.
    SELECT 'index', i.indrelid, x.relname::text,
        replace(pg_get_indexdef(x.oid), quote_ident(x.relname) || ' ON ONLY ',
                quote_ident(x.relname) || ' ON '),
        'INDEX ' || x.oid::regclass, (SELECT statements FROM index_role WHERE oid = x.oid)
    FROM pg_index i
    JOIN pg_class x ON x.oid = i.indexrelid
    WHERE o.classid = 'pg_class'::regclass AND x.oid = o.objid
      AND x.reltablespace = 0
    UNION ALL
    SELECT 'constraint', conrelid, conname::text,
        format('ALTER TABLE %%s ADD CONSTRAINT %%I ', conrelid::regclass, conname)
            || pg_get_constraintdef(oid),
        format('CONSTRAINT %%I ON %%s', conname, conrelid::regclass),
        coalesce((SELECT statements FROM index_role r WHERE r.oid = conindid AND contype <> 'f'),
                 '{}')
    FROM pg_constraint
    WHERE o.classid = 'pg_constraint'::regclass AND oid = o.objid AND conrelid <> 0
    UNION ALL
    SELECT 'policy', polrelid, polname::text,
        format('CREATE POLICY %%I ON %%s AS %%s FOR %%s TO %%s%%s%%s', polname, polrelid::regclass,
            CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                        WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
            (SELECT string_agg(CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END, ', ')
             FROM unnest(polroles) AS role),
            ' USING (' || pg_get_expr(polqual, polrelid) || ')',
            ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
        format('POLICY %%I ON %%s', polname, polrelid::regclass), '{}'
    FROM pg_policy
    WHERE o.classid = 'pg_policy'::regclass AND oid = o.objid
    UNION ALL
    SELECT 'trigger', tgrelid, tgname::text, pg_get_triggerdef(oid),
        format('TRIGGER %%I ON %%s', tgname, tgrelid::regclass),
        ARRAY['ALTER TABLE ' || tgrelid::regclass || CASE tgenabled WHEN 'D' THEN ' DISABLE'
              WHEN 'R' THEN ' ENABLE REPLICA' WHEN 'A' THEN ' ENABLE ALWAYS' END
              || ' TRIGGER ' || quote_ident(tgname)]
    FROM pg_trigger
    WHERE o.classid = 'pg_trigger'::regclass AND oid = o.objid
    UNION ALL
    SELECT 'default', d.adrelid, a.attname::text,
        format('ALTER VIEW %%s ALTER COLUMN %%I SET DEFAULT ', d.adrelid::regclass, a.attname)
            || pg_get_expr(d.adbin, d.adrelid),
        NULL, '{}'
    FROM pg_attrdef d
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
    WHERE o.classid = 'pg_attrdef'::regclass AND d.oid = o.objid AND o.on_view
) known (kind, relation, name, definition, label, trimmings) ON true
ORDER BY known.kind, known.relation::regclass::text, known.name, o.objid, o.objsubid
