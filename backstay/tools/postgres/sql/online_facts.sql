-- What the online form of a repair needs to know of a table and of the columns that it replaces, as
-- JSON in the shape of backstay.playbooks.online.facts.OnlineFacts.
WITH replaced AS (
    SELECT a.attnum, a.attacl, given.pinned
    FROM unnest(%(columns)s::text[], %(pinned)s::text[]) AS given (live, pinned)
    JOIN pg_attribute a ON (a.attrelid, a.attname) = (%(table)s::oid, given.live::name)
),
using_them AS (
    SELECT d.classid, d.objid
    FROM pg_depend d
    WHERE (d.refclassid, d.refobjid) = ('pg_class'::regclass, %(table)s::oid)
      AND d.refobjsubid IN (SELECT attnum FROM replaced)
),
index AS (
    SELECT i.*, x.relname, x.reltablespace, k.oid AS key, k.contype, k.condeferrable
    FROM pg_index i
    JOIN pg_class x ON x.oid = i.indexrelid
    LEFT JOIN pg_constraint k
           ON (k.conrelid, k.conindid) = (i.indrelid, i.indexrelid) AND k.contype IN ('p', 'u')
    WHERE i.indrelid = %(table)s::oid AND NOT starts_with(x.relname, %(spare)s)
      AND (i.indexrelid IN (SELECT objid FROM using_them WHERE classid = 'pg_class'::regclass)
           OR i.indkey::smallint[] && ARRAY(SELECT attnum FROM replaced))
)
SELECT json_build_object(
    'megabytes', (SELECT coalesce(sum(pg_total_relation_size(oid)), 0) / 1e6 FROM pg_class
                  WHERE oid = c.oid OR oid IN (SELECT relid FROM pg_partition_tree(c.oid))),
    'obstacles', ARRAY(
        SELECT 'it has partitions, or parents or children'
        WHERE c.relkind <> 'r' OR EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent))
        UNION ALL
        SELECT 'its row-level security also binds its owner' WHERE c.relforcerowsecurity
        UNION ALL
        SELECT format('its trigger %%s would fire for every row of the backfill', tgname)
        FROM pg_trigger
        -- The bit of 16 stands for UPDATE.
        WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & 16 > 0
          AND tgattr = '' AND position(%(spare)s IN tgname) = 0
        UNION ALL
        SELECT format('its trigger %%s would change rows after the new column is filled', tgname)
        FROM pg_trigger
        -- Triggers fire in the order of their names. The bits of 3 stand for BEFORE each row.
        WHERE tgrelid = c.oid AND tgtype & 3 = 3 AND tgname > ('~' || %(spare)s)::name
          AND position(%(spare)s IN tgname) = 0
        UNION ALL
        SELECT 'the trigger that fills the new column has been switched off for a time'
        FROM pg_trigger
        WHERE tgrelid = c.oid AND position(%(spare)s IN tgname) > 0 AND tgenabled <> 'A'
        UNION ALL
        SELECT format('its key %%s is deferrable, and a new index cannot be', relname)
        FROM index WHERE condeferrable
        UNION ALL
        SELECT format('its rule %%s may act on the backfill', rulename)
        FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '2'
        UNION ALL
        SELECT format('the subscribers of %%s would get a column that they lack', p.pubname)
        FROM pg_publication_tables p
        WHERE (p.schemaname, p.tablename) = (n.nspname, c.relname)
        UNION ALL
        SELECT format('rows that break its NOT VALID check %%s could not be backfilled', conname)
        FROM pg_constraint
        WHERE conrelid = c.oid AND contype = 'c' AND NOT convalidated
          AND NOT starts_with(conname, %(spare)s)
        UNION ALL
        SELECT pg_describe_object(classid, objid, 0) || ' would go with the old column'
        FROM using_them WHERE classid = 'pg_statistic_ext'::regclass
        UNION ALL
        SELECT format('the index %%s is invalid, or in a tablespace of its own', relname)
        FROM index WHERE reltablespace <> 0 OR NOT indisvalid),
    'indexes', ARRAY(
        SELECT json_build_object(
            'name', relname,
            'definition', pg_get_indexdef(indexrelid),
            'key', CASE contype WHEN 'p' THEN 'PRIMARY KEY' WHEN 'u' THEN 'UNIQUE' END,
            'trimmings', array_remove(ARRAY[
                CASE WHEN indisreplident THEN format(
                    'ALTER TABLE %%s REPLICA IDENTITY USING INDEX %%I', c.oid::regclass, relname) END,
                CASE WHEN indisclustered THEN format(
                    'ALTER TABLE %%s CLUSTER ON %%I', c.oid::regclass, relname) END,
                format('COMMENT ON INDEX %%s IS ', indexrelid::regclass)
                    || quote_literal(obj_description(indexrelid, 'pg_class')),
                format('COMMENT ON CONSTRAINT %%I ON %%s IS ', relname, c.oid::regclass)
                    || quote_literal(obj_description(key, 'pg_constraint'))], NULL))
        FROM index ORDER BY relname),
    'trimmings', ARRAY(
        SELECT format('COMMENT ON COLUMN %%s.%%I IS %%L', c.oid::regclass, pinned, comment)
        FROM replaced, col_description(c.oid, attnum) AS comment WHERE comment IS NOT NULL
        UNION ALL
        SELECT format('GRANT %%s (%%I) ON %%s TO %%s%%s', g.privilege_type, pinned, c.oid::regclass,
                      CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END,
                      CASE WHEN g.is_grantable THEN ' WITH GRANT OPTION' END)
        FROM replaced, aclexplode(attacl) g)
)::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = %(table)s::oid
