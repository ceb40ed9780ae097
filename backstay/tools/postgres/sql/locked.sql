-- Which of the given relations cannot be described right now. Printing a definition opens the
-- relation, and for a view the relations that it reads; an exclusive lock that is only waiting
-- blocks that as surely as one that is held.
WITH locked AS MATERIALIZED (
    SELECT l.relation
    FROM pg_locks l
    WHERE l.locktype = 'relation'
      AND l.mode = 'AccessExclusiveLock'
      AND l.pid IS DISTINCT FROM pg_backend_pid()
      AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
),
blocked (relation) AS (
    SELECT relation FROM locked
    UNION
    SELECT indrelid FROM pg_index WHERE indexrelid IN (SELECT relation FROM locked)
    UNION
    SELECT pg_partition_ancestors(relation) FROM locked
    UNION
    SELECT coalesce(w.ev_class, p.polrelid)
    FROM pg_depend d
    LEFT JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
    LEFT JOIN pg_policy p ON d.classid = 'pg_policy'::regclass AND p.oid = d.objid
    WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid IN (SELECT relation FROM locked)
)
SELECT relation::oid FROM blocked WHERE relation = ANY (%(oids)s::oid[])
