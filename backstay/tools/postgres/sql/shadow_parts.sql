-- The relations that a shadow of the given ones needs: what their views, keys, defaults and
-- policies name, also through functions, their parents and their partitions. Also the roles, the
-- extensions, and statements for what pg_dump leaves out of a dump of single tables: extended
-- statistics and invalid indexes. Last, the connected role.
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
given (oid) AS (
    SELECT c.oid
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE (n.nspname::text, c.relname::text)
          IN (SELECT * FROM unnest(%(schemas)s::text[], %(names)s::text[]))
),
reached (oid) AS (
    SELECT oid FROM given
    UNION
    SELECT e.needs FROM reached r JOIN edge e ON e.relation = r.oid
),
-- Attaching partitions takes quadratic time. So after the first hundred, a partition is left out if
-- an earlier one has the same catalog rows and dependents, apart from its name and its files.
partition AS (
    SELECT c.oid, row_number() OVER (PARTITION BY i.inhparent ORDER BY c.oid) AS number,
           row_number() OVER (PARTITION BY i.inhparent, likeness ORDER BY c.oid) AS among_its_like
    FROM reached r
    JOIN pg_class c ON c.oid = r.oid AND c.relispartition AND c.relkind = 'r'
    JOIN pg_inherits i ON i.inhrelid = c.oid,
    LATERAL (
        SELECT string_agg(fact, '' ORDER BY fact)
        FROM (SELECT c.oid UNION ALL SELECT c.reltoastrelid
              UNION ALL SELECT indexrelid FROM pg_index WHERE indrelid = c.oid) AS part (oid),
        LATERAL (
            SELECT concat_ws('|', relowner, relacl, reloptions, relam, relpersistence, relreplident,
                             relrowsecurity, relforcerowsecurity)
            FROM pg_class WHERE oid = part.oid
            UNION ALL
            SELECT (to_jsonb(a) - 'attrelid' - 'attnum')::text
            FROM pg_attribute a WHERE attrelid = part.oid AND attnum > 0 AND NOT attisdropped
            UNION ALL
            SELECT description FROM pg_description WHERE objoid = part.oid
            UNION ALL
            SELECT replace(replace(pg_describe_object(classid, objid, objsubid), c.relname, ''),
                           c.oid::text, '')
            FROM pg_depend
            WHERE (refclassid, refobjid) = ('pg_class'::regclass, part.oid) AND deptype <> 'i'
        ) AS facts (fact)
    ) AS it (likeness)
),
needed (oid) AS (
    SELECT oid FROM reached
    EXCEPT
    (SELECT oid FROM partition WHERE number > 100 AND among_its_like > 1
     EXCEPT SELECT oid FROM given
     EXCEPT SELECT refobjid FROM pg_depend WHERE deptype = 'n' AND classid = 'pg_rewrite'::regclass)
)
SELECT ARRAY(SELECT c.oid::regclass::text FROM needed JOIN pg_class c USING (oid)
             WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f', 'S')),
       ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_'),
       ARRAY(SELECT ARRAY[e.extname::text, n.nspname::text]
             FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace ORDER BY e.oid),
       ARRAY(SELECT statement
             FROM pg_statistic_ext s
             JOIN needed ON needed.oid = s.stxrelid,
             LATERAL (SELECT format('STATISTICS %%s.%%I', s.stxnamespace::regnamespace, s.stxname))
                 AS it (name),
             unnest(ARRAY[
                 pg_get_statisticsobjdef(s.oid),
                 format('ALTER %%s OWNER TO %%s', it.name, s.stxowner::regrole),
                 'ALTER ' || it.name || ' SET STATISTICS ' || nullif(s.stxstattarget, -1),
                 'COMMENT ON ' || it.name || ' IS '
                     || quote_literal(obj_description(s.oid, 'pg_statistic_ext'))
             ]) WITH ORDINALITY AS step (statement, number)
             WHERE statement IS NOT NULL
             ORDER BY s.oid, number)
       || ARRAY(SELECT pg_get_indexdef(i.indexrelid)
                FROM pg_index i
                JOIN needed ON needed.oid = i.indrelid
                JOIN pg_class x ON x.oid = i.indexrelid AND x.relkind = 'i'
                WHERE NOT i.indisvalid),
       quote_ident(current_user)
