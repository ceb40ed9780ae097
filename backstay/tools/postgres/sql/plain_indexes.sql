-- A table's indexes of the given names that keep nothing unique, with the columns that they use.
SELECT c.relname::text, pg_get_indexdef(i.indexrelid),
       ARRAY(SELECT a.attname::text
             FROM pg_depend d
             JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
             WHERE (d.classid, d.objid) = ('pg_class'::regclass, i.indexrelid)
               AND (d.refclassid, d.refobjid) = ('pg_class'::regclass, i.indrelid))
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
WHERE i.indrelid = %(table)s AND c.relname = ANY (%(names)s)
  AND NOT (i.indisunique OR i.indisexclusion)
