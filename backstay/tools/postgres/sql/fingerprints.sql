-- One row for each relation asked for, by name or by oid, or for all when none is named.
-- The hash moves whenever anything that relations.sql or dependents.sql reads may have moved.
-- Nothing here takes a lock on a user's table, so a running migration cannot block it.
WITH RECURSIVE relation AS MATERIALIZED (
    SELECT c.oid, n.nspname, c.relname, c.relkind, c.relfilenode, c.relpages, c.relrowsecurity,
           c.relforcerowsecurity, c.relispartition
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
      AND c.relpersistence <> 't'
      AND CASE WHEN %(everything)s
          THEN NOT c.relispartition
               AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'backstay_audit')
               AND c.oid NOT IN (SELECT objid FROM pg_depend
                                 WHERE classid = 'pg_class'::regclass AND deptype = 'e')
          ELSE c.oid IN (SELECT unnest(%(oids)s::oid[]))
               OR (n.nspname::text, c.relname::text)
                  IN (SELECT * FROM unnest(%(schemas)s::text[], %(names)s::text[]))
          END
),
-- Types that users made, each with the types that it is built on.
type_part (type, part) AS (
    SELECT t.oid, t.oid
    FROM pg_type t
    WHERE t.oid >= 16384
      AND t.oid IN (SELECT atttypid FROM pg_attribute WHERE atttypid >= 16384)
    UNION
    SELECT p.type, greatest(t.typbasetype, t.typelem)
    FROM type_part p
    JOIN pg_type t ON t.oid = p.part
    WHERE greatest(t.typbasetype, t.typelem) >= 16384
),
own_type AS MATERIALIZED (
    SELECT p.type, md5(string_agg(concat_ws(' ', t.oid, t.xmin,
        (SELECT string_agg(e.oid || ' ' || e.xmin::text, ',' ORDER BY e.oid)
         FROM pg_enum e WHERE e.enumtypid = t.oid),
        (SELECT string_agg(k.oid || ' ' || k.xmin::text, ',' ORDER BY k.oid)
         FROM pg_constraint k WHERE k.contypid = t.oid),
        (SELECT string_agg(a.xmin::text, ',' ORDER BY a.attnum)
         FROM pg_attribute a WHERE a.attrelid = t.typrelid AND a.attnum > 0)
    ), ',' ORDER BY t.oid)) AS hash
    FROM type_part p
    JOIN pg_type t ON t.oid = p.part
    GROUP BY p.type
),
view_input (input, view) AS MATERIALIZED (
    SELECT DISTINCT d.refobjid, w.ev_class
    FROM pg_rewrite w
    JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid
    WHERE w.oid >= 16384 AND d.refclassid = 'pg_class'::regclass
),
-- Each view with the relations that it reads, at any depth, and with itself.
reader (relation, view) AS (
    SELECT input, view FROM view_input WHERE input IN (SELECT oid FROM relation)
    UNION
    SELECT r.relation, v.view FROM reader r JOIN view_input v ON v.input = r.view
),
-- Every change to a catalog row gives it a new xmin, so the xmin stands for the whole row.
part (relation, text) AS (
    SELECT a.attrelid, a.attnum || ' ' || t.hash
    FROM pg_attribute a
    JOIN own_type t ON t.type = a.atttypid
    UNION ALL
    SELECT adrelid, 'd' || oid || ' ' || xmin::text FROM pg_attrdef
    UNION ALL
    SELECT conrelid, 'k' || oid || ' ' || xmin::text FROM pg_constraint
    UNION ALL
    -- Index builds update validity in place, without a new xmin.
    SELECT indrelid, 'i' || indexrelid || indisvalid FROM pg_index WHERE indisunique
    UNION ALL
    SELECT indrelid, indexrelid::regclass::text FROM pg_index
    WHERE indrelid >= 16384 AND NOT indisunique
    UNION ALL
    SELECT tgrelid, 't' || oid || ' ' || xmin::text FROM pg_trigger
    UNION ALL
    SELECT r.relation, concat_ws(' ', c.oid::regclass, c.relowner, c.relacl, c.reloptions, w.xmin)
    FROM reader r
    JOIN pg_class c ON c.oid = r.view
    JOIN pg_rewrite w ON w.ev_class = r.view
    UNION ALL
    -- Also with no option, so that a baseline which lacks the options is read again and gets them.
    SELECT oid, concat('o', reloptions) FROM pg_class WHERE relkind IN ('v', 'm') AND oid >= 16384
    UNION ALL
    SELECT f.ftrelid, concat_ws(' ', 's', f.xmin, s.xmin)
    FROM pg_foreign_table f
    JOIN pg_foreign_server s ON s.oid = f.ftserver
    UNION ALL
    SELECT polrelid, 'p' || oid || ' ' || xmin::text FROM pg_policy
    UNION ALL
    SELECT ev_class, 'v' || oid || ' ' || xmin::text FROM pg_rewrite WHERE rulename = '_RETURN'
    UNION ALL
    -- The names that a view or a foreign key prints, though they belong to other tables.
    SELECT coalesce(w.ev_class, k.conrelid), concat_ws(' ', d.refobjid::regclass, a.attname)
    FROM pg_depend d
    LEFT JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
    LEFT JOIN pg_constraint k ON d.classid = 'pg_constraint'::regclass AND k.oid = d.objid
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE d.classid IN ('pg_rewrite'::regclass, 'pg_constraint'::regclass)
      AND d.refclassid = 'pg_class'::regclass
      AND d.objid >= 16384
      AND (w.oid IS NOT NULL OR k.contype = 'f')
    UNION ALL
    SELECT i.inhparent, 'f' || c.oid || ' ' || c.relfilenode
    FROM pg_inherits i
    JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
),
parts AS (
    SELECT relation, string_agg(text, ',' ORDER BY text COLLATE "C") AS text
    FROM part
    GROUP BY relation
)
SELECT convert_to(r.nspname, e.name), convert_to(r.relname, e.name), r.oid,
       -- A restore or a major upgrade changes one of these, and renumbers everything else.
       (SELECT s.system_identifier || '/' || d.oid
        FROM pg_control_system() s, pg_database d WHERE d.datname = current_database()),
       md5(concat_ws('|', r.oid, r.nspname, r.relname, r.relkind, r.relrowsecurity,
           r.relforcerowsecurity, CASE WHEN r.relkind = 'r' THEN r.relfilenode END,
           r.relpages > 0 AND NOT %(before_analyze)s,
           ARRAY(SELECT a.xmin FROM pg_attribute a
                 WHERE a.attrelid = r.oid AND a.attnum > 0 ORDER BY a.attnum),
           p.text))
FROM relation r
-- As bytes, or one name that is not UTF-8 would fail the query for all.
CROSS JOIN (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END) e (name)
LEFT JOIN parts p ON p.relation = r.oid
