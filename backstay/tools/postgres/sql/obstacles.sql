-- What would make a change of type on the given columns fail, or be lost with the given views.
WITH RECURSIVE family (oid) AS (
    SELECT %(table)s::oid
    UNION
    SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
),
retyped AS (
    SELECT a.attrelid, a.attnum, a.attinhcount, a.attgenerated, a.attidentity, a.attname
    FROM pg_attribute a
    JOIN pg_attribute own ON own.attrelid = %(table)s AND own.attnum = ANY (%(columns)s)
    WHERE a.attrelid IN (SELECT oid FROM family) AND a.attname = own.attname
)
SELECT pg_describe_object(d.classid, d.objid, d.objsubid)
FROM pg_depend d
JOIN retyped r ON d.refclassid = 'pg_class'::regclass
              AND (d.refobjid, d.refobjsubid) = (r.attrelid, r.attnum)
-- PostgreSQL itself rebuilds keys, and indexes on bare columns with the default operator class.
WHERE NOT CASE d.classid
    WHEN 'pg_rewrite'::regclass THEN EXISTS (
        SELECT FROM pg_rewrite WHERE oid = d.objid AND ev_class = ANY (%(views)s::oid[]))
    WHEN 'pg_attrdef'::regclass THEN EXISTS (
        SELECT FROM pg_attrdef WHERE oid = d.objid AND adnum = r.attnum)
    WHEN 'pg_constraint'::regclass THEN EXISTS (
        SELECT FROM pg_constraint WHERE oid = d.objid AND contype IN ('p', 'u', 'n'))
    WHEN 'pg_class'::regclass THEN d.objsubid = 0 AND NOT EXISTS (
        SELECT FROM pg_index i
        WHERE i.indexrelid = d.objid
          AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL OR EXISTS (
              SELECT FROM pg_opclass WHERE oid = ANY (i.indclass) AND NOT opcdefault)))
    ELSE d.classid = 'pg_statistic_ext'::regclass
END
UNION
SELECT 'the partition key'
FROM pg_depend d
JOIN retyped r ON d.classid = 'pg_class'::regclass AND (d.objid, d.objsubid) = (r.attrelid, r.attnum)
WHERE d.deptype = 'i'
UNION
SELECT format('column %%I, which is inherited or generated', attname)
FROM retyped
WHERE attrelid = %(table)s AND (attinhcount > 0 OR attgenerated <> '')
UNION
SELECT pg_describe_object('pg_class'::regclass, oid, 0)
FROM pg_class
WHERE oid = ANY (%(views)s::oid[]) AND relkind = 'm'
UNION
-- Triggers, rules, defaults and functions on a view; columns of a row type.
SELECT pg_describe_object(d.classid, d.objid, d.objsubid)
FROM pg_depend d
JOIN pg_class c ON c.oid = ANY (%(views)s::oid[]) OR c.oid = %(table)s
WHERE d.deptype <> 'i'
  AND ((d.refclassid, d.refobjid) = ('pg_type'::regclass, c.reltype)
       OR (d.refclassid, d.refobjid) = ('pg_class'::regclass, c.oid) AND c.relkind = 'v')
  AND NOT EXISTS (SELECT FROM pg_rewrite w
                  WHERE d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
                    AND w.rulename = '_RETURN' AND w.ev_class = ANY (%(views)s::oid[]))
ORDER BY 1
