-- Each given relation as JSON in the shape of backstay.domain.schema.Relation. It reads
-- pg_catalog, which needs no grant; information_schema would hide ungranted columns.
WITH RECURSIVE wanted AS MATERIALIZED (
    SELECT c.*, c.xmin AS written_by FROM pg_class c WHERE c.oid IN (SELECT unnest(%(oids)s::oid[]))
),
named AS NOT MATERIALIZED (
    SELECT c.oid, json_build_object('schema', n.nspname, 'name', c.relname) AS name
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
),
-- A type that users made, then its element or base type, and so on down.
type_part (type, part, depth) AS (
    SELECT DISTINCT a.atttypid, a.atttypid, 0
    FROM pg_attribute a
    WHERE a.attrelid IN (SELECT oid FROM wanted) AND a.atttypid >= 16384
    UNION ALL
    SELECT p.type, greatest(t.typbasetype, t.typelem), p.depth + 1
    FROM type_part p
    JOIN pg_type t ON t.oid = p.part
    WHERE greatest(t.typbasetype, t.typelem) >= 16384
),
own_type AS MATERIALIZED (
    SELECT p.type,
        (array_agg((SELECT coalesce(json_agg(e.enumlabel ORDER BY e.enumsortorder), '[]')
                    FROM pg_enum e WHERE e.enumtypid = t.oid))
         FILTER (WHERE t.typtype = 'e'))[1] AS labels,
        (array_agg((SELECT json_agg(a.attname || ' ' || format_type(a.atttypid, a.atttypmod)
                                    ORDER BY a.attnum)
                    FROM pg_attribute a
                    WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped))
         FILTER (WHERE t.typtype = 'c'))[1] AS fields,
        CASE WHEN bool_or(t.typtype = 'd') THEN json_build_object(
            'base_type', (array_agg(format_type(t.typbasetype, t.typtypmod) ORDER BY p.depth DESC)
                          FILTER (WHERE t.typtype = 'd'))[1],
            'not_null', bool_or(t.typnotnull),
            'default', (array_agg(pg_get_expr(t.typdefaultbin, 0) ORDER BY p.depth)
                        FILTER (WHERE t.typtype = 'd'))[1],
            'checks', ARRAY(SELECT pg_get_constraintdef(k.oid)
                            FROM pg_constraint k
                            JOIN type_part q ON q.part = k.contypid
                            WHERE q.type = p.type AND k.contype = 'c'
                            ORDER BY 1)
        ) END AS domain
    FROM type_part p
    JOIN pg_type t ON t.oid = p.part
    GROUP BY p.type
),
-- The tables that hold a relation's rows: itself, or its partitions at any depth.
leaf (relation, oid) AS (
    SELECT oid, oid FROM wanted WHERE relkind IN ('r', 'p')
    UNION ALL
    SELECT l.relation, i.inhrelid
    FROM leaf l
    JOIN pg_inherits i ON i.inhparent = l.oid
    JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
),
storage AS MATERIALIZED (
    SELECT l.relation,
        bool_or(pg_relation_size(c.oid) > 0) AS has_rows,
        array_agg(c.oid || ':' || c.relfilenode ORDER BY c.oid) AS files,
        -- A rewrite leaves its transaction on all of these; later DDL overwrites only some.
        array_agg(c.xmin::text) || array_agg(c.relfrozenxid::text) || array_agg(toast.xmin::text)
            || array_agg((SELECT x.xmin::text FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
                          WHERE i.indrelid = c.oid ORDER BY i.indexrelid LIMIT 1)) AS writers
    FROM leaf l
    JOIN pg_class c ON c.oid = l.oid AND c.relkind = 'r'
    LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
    GROUP BY l.relation
),
ancestor (relation, oid, depth) AS (
    SELECT inhrelid, inhparent, 1 FROM pg_inherits WHERE inhrelid IN (SELECT oid FROM wanted)
    UNION ALL
    SELECT a.relation, i.inhparent, a.depth + 1
    FROM ancestor a
    JOIN pg_inherits i ON i.inhrelid = a.oid
),
-- The options of a foreign table (0), its server (-1) and its columns (their numbers). Any wrapper
-- may keep a secret in any of them, so only plain values of well-known ones leave the server.
foreign_option AS MATERIALIZED (
    SELECT f.ftrelid AS relation, part.number, array_agg(o.option_name || '=' || CASE
        WHEN o.option_name ~* ('^(host(addr)?|port|service|dbname|database|(schema|table|column)'
                               '(_name)?|filename|format|header|delimiter|null|encoding)$')
             AND o.option_value !~ '[@=?]' THEN o.option_value
        ELSE '(hidden, ' || left(md5(regexp_replace(o.option_value,
            '://[^/]*@|(password|pwd|secret|token|key)=[^\s;&]*', '', 'gi')), 6) || ')'
        END ORDER BY o.option_name) AS options
    FROM pg_foreign_table f
    JOIN pg_foreign_server s ON s.oid = f.ftserver,
    LATERAL (SELECT 0, f.ftoptions
             UNION ALL SELECT -1, s.srvoptions
             UNION ALL SELECT attnum, attfdwoptions FROM pg_attribute
                       WHERE attrelid = f.ftrelid AND attnum > 0) part (number, options),
    pg_options_to_table(part.options) o
    WHERE f.ftrelid IN (SELECT oid FROM wanted)
      -- Credentials are rotated and connections are tuned, and the rows stay the same.
      AND o.option_name !~* ('pass(word|wd|file|phrase)|pwd|secret|token|credential|(api|access|private)_?key'
          '|^(ssl|gss|keep|tcp_|fdw_|parallel_|user(name)?$)|timeout$|application_name$'
          '|^(fetch_size|batch_size|use_remote_estimate|analyze_sampling|async_capable|extensions'
          '|updatable|truncatable)$')
    GROUP BY 1, 2
)
SELECT json_strip_nulls(json_build_object(
    'name', (SELECT name FROM named WHERE oid = c.oid),
    'oid', c.oid::bigint,
    'database', %(database)s::text,
    'seen_at', pg_snapshot_xmin(pg_current_snapshot())::text,
    'has_rows', s.has_rows,
    'files', s.files,
    'file_writers', array_remove(s.writers, NULL),
    'columns', (
        SELECT json_agg(json_build_object(
            'name', a.attname,
            'type', format_type(a.atttypid, a.atttypmod),
            'nullable', NOT a.attnotnull,
            'collation', CASE WHEN a.attcollation <> t.typcollation
                              THEN a.attcollation::regcollation::text END,
            CASE a.attgenerated WHEN '' THEN 'default' ELSE 'generated' END,
            (SELECT json_build_object('text', pg_get_expr(d.adbin, d.adrelid),
                                      'stamp', md5(d.adbin::text))
             FROM pg_attrdef d WHERE a.atthasdef AND (d.adrelid, d.adnum) = (a.attrelid, a.attnum)),
            'identity', CASE a.attidentity WHEN 'a' THEN 'always' WHEN 'd' THEN 'by default' END,
            'labels', o.labels,
            'domain', o.domain,
            'fields', o.fields,
            'foreign_options', CASE WHEN a.attfdwoptions IS NOT NULL THEN (
                SELECT options FROM foreign_option WHERE (relation, number) = (c.oid, a.attnum)) END,
            'number', a.attnum,
            'type_oid', o.type::bigint,
            'written_by', a.xmin::text,
            'default_written_by', (SELECT d.xmin::text FROM pg_attrdef d
                WHERE a.atthasdef AND (d.adrelid, d.adnum) = (a.attrelid, a.attnum)),
            'has_missing_value', nullif(a.atthasmissing, false),
            'has_own_storage', nullif(a.attstorage <> t.typstorage OR a.attcompression <> '', false),
            -- All else that can touch a column's row.
            'settings', left(md5(concat_ws('|', a.attname, a.attnotnull, a.atthasdef,
                a.attacl, a.attstattarget, a.attoptions, a.attidentity,
                a.attgenerated, a.attinhcount)), 8)
        ) ORDER BY a.attnum)
        FROM pg_attribute a
        JOIN pg_type t ON t.oid = a.atttypid
        LEFT JOIN own_type o ON o.type = a.atttypid
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    ),
    'constraints', (
        SELECT json_agg(json_build_object(
            'name', k.name,
            'kind', k.kind,
            'definition', json_build_object('text', k.text, 'stamp', md5(k.stamp)),
            'columns', ARRAY(SELECT attname FROM pg_attribute
                             WHERE attrelid = c.oid AND attnum = ANY (k.columns) ORDER BY attnum),
            'valid', k.valid,
            'references', (SELECT name FROM named WHERE oid = k.target)
        ) ORDER BY k.name)
        FROM (
            -- NOT NULL, listed here from version 18, is a property of the column. So is the copy
            -- of a foreign key that each referenced partition gets.
            SELECT k.conname AS name,
                CASE k.contype WHEN 'p' THEN 'primary key' WHEN 'u' THEN 'unique'
                    WHEN 'c' THEN 'check' WHEN 'f' THEN 'foreign key' ELSE 'exclusion' END AS kind,
                pg_get_constraintdef(k.oid) AS text,
                concat_ws('|', k.contype, k.conkey, k.conbin, k.confrelid, k.confkey, k.confupdtype,
                    k.confdeltype, k.confmatchtype, k.condeferrable, k.condeferred, k.connoinherit,
                    CASE WHEN k.contype <> 'c' THEN k.oid END) AS stamp,
                k.conkey || ARRAY(SELECT d.refobjsubid::smallint FROM pg_depend d
                                  WHERE k.contype = 'x' AND d.classid = 'pg_class'::regclass
                                    AND d.objid = k.conindid AND d.refobjid = c.oid) AS columns,
                k.convalidated AS valid,
                k.confrelid AS target
            FROM pg_constraint k
            WHERE k.conrelid = c.oid AND k.contype IN ('p', 'u', 'c', 'f', 'x')
              AND NOT EXISTS (SELECT FROM pg_constraint p
                              WHERE p.oid = k.conparentid AND p.conrelid = c.oid)
            UNION ALL
            SELECT x.relname, 'unique', pg_get_indexdef(i.indexrelid), i.indexrelid::text,
                (i.indkey::smallint[])[0:i.indnkeyatts - 1] || ARRAY(
                    SELECT d.refobjsubid::smallint FROM pg_depend d
                    WHERE (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL)
                      AND d.classid = 'pg_class'::regclass
                      AND d.objid = i.indexrelid AND d.refobjid = c.oid),
                i.indisvalid, 0
            FROM pg_index i
            JOIN pg_class x ON x.oid = i.indexrelid
            WHERE i.indrelid = c.oid AND i.indisunique AND c.relkind <> 'm'
              AND NOT EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = c.oid
                              AND k.conindid = i.indexrelid AND k.contype IN ('p', 'u'))
        ) k
    ),
    'partitioning', (
        SELECT json_build_object('text', pg_get_partkeydef(c.oid),
            'stamp', md5(concat_ws('|', p.partstrat, p.partattrs, p.partexprs)))
        FROM pg_partitioned_table p WHERE p.partrelid = c.oid
    ),
    'row_security', CASE WHEN NOT c.relrowsecurity THEN 'off'
                         WHEN c.relforcerowsecurity THEN 'forced' ELSE 'on' END,
    -- Only the policies that decide which rows a reader gets.
    'policies', (
        SELECT json_agg(json_build_object(
            'applies_to', CASE WHEN NOT p.polpermissive THEN 'restrictive for ' ELSE '' END
                || (SELECT string_agg(name, ', ' ORDER BY name)
                    FROM (SELECT CASE role WHEN 0 THEN 'public' ELSE role::regrole::text END AS name
                          FROM unnest(p.polroles) AS role) roles),
            'condition', json_build_object('text', pg_get_expr(p.polqual, p.polrelid),
                                           'stamp', md5(p.polqual::text))
        ) ORDER BY p.polname)
        FROM pg_policy p
        WHERE p.polrelid = c.oid AND p.polcmd IN ('r', '*') AND p.polqual IS NOT NULL
    ),
    'parents', (
        SELECT json_agg(n.name ORDER BY a.depth)
        FROM ancestor a JOIN named n ON n.oid = a.oid WHERE a.relation = c.oid
    ),
    'view', (
        SELECT json_build_object('text', pg_get_viewdef(c.oid), 'stamp', md5(w.ev_action::text
            || ARRAY(SELECT attname FROM pg_attribute
                     WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum)::text))
        FROM pg_rewrite w WHERE w.ev_class = c.oid AND w.rulename = '_RETURN'
    ),
    'view_options', CASE WHEN c.relkind IN ('v', 'm') THEN ARRAY(
        SELECT option_name FROM pg_options_to_table(c.reloptions)
        WHERE CASE WHEN option_name IN ('security_barrier', 'security_invoker')
                   THEN option_value::boolean END
        ORDER BY 1) END,
    'foreign', (
        SELECT json_build_object(
            'server', v.srvname,
            'server_oid', v.oid::bigint,
            'server_options', (SELECT options FROM foreign_option
                               WHERE (relation, number) = (c.oid, -1)),
            'options', (SELECT options FROM foreign_option WHERE (relation, number) = (c.oid, 0)))
        FROM pg_foreign_table f
        JOIN pg_foreign_server v ON v.oid = f.ftserver
        WHERE f.ftrelid = c.oid
    ),
    'reads', (
        SELECT json_agg(n.name ORDER BY n.oid)
        FROM named n
        WHERE c.relkind IN ('v', 'm') AND n.oid <> c.oid AND n.oid IN (
            SELECT d.refobjid
            FROM pg_rewrite w
            JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid
            WHERE w.ev_class = c.oid AND w.rulename = '_RETURN'
              AND d.refclassid = 'pg_class'::regclass)
    )
))::text
FROM wanted c
LEFT JOIN storage s ON s.relation = c.oid
