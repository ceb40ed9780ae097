-- What the statistics say about a table and its partitions. No row is read.
WITH member AS (
    SELECT %(table)s::oid AS oid UNION SELECT relid::oid FROM pg_partition_tree(%(table)s::oid)
),
counted AS (
    SELECT concat_ws(' ', sum(n_tup_ins), sum(n_tup_upd), sum(n_tup_del),
                     -- TRUNCATE counts as none of those, but gives the table a new file.
                     sum(pg_relation_filenode(relid)::bigint)) AS position,
           sum(n_live_tup) AS rows
    FROM pg_stat_all_tables WHERE relid IN (SELECT oid FROM member)
),
described AS (
    SELECT DISTINCT ON (a.attnum) a.attnum, json_build_object(
        'name', a.attname,
        'type', format_type(a.atttypid, a.atttypmod),
        'null_share', s.null_frac,
        'magnitude', CASE WHEN a.atttypid = ANY ('{int2,int4,int8,float4,float8,numeric}'::regtype[])
                     THEN (SELECT max(abs(bound)) FILTER (WHERE abs(bound) < 1e300)
                           FROM unnest(s.histogram_bounds::text::numeric[]) AS bound) END
    ) AS figures
    FROM pg_attribute a
    JOIN pg_class c ON c.oid = a.attrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_stats s ON (s.schemaname, s.tablename, s.attname) = (n.nspname, c.relname, a.attname)
    WHERE a.attrelid = %(table)s::oid AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum, s.inherited DESC
)
SELECT json_build_object(
    'position', position,
    'rows', rows,
    'columns', (SELECT coalesce(json_object_agg(attnum, figures), '{}') FROM described)
)::text
FROM counted
