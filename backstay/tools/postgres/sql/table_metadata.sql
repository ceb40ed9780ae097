-- What the statistics say about a table, its partitions and its children. No row is read.
WITH RECURSIVE member (oid) AS (
    SELECT %(table)s::oid UNION SELECT i.inhrelid FROM pg_inherits i JOIN member m ON m.oid = i.inhparent
),
totals AS (
    SELECT concat_ws(' ', sum(n_tup_ins), sum(n_tup_upd), sum(n_tup_del),
                     -- TRUNCATE counts as none of those, but gives the table a new file.
                     sum(pg_relation_filenode(relid)::bigint)) AS position,
           sum(n_live_tup) AS rows,
           -- The last VACUUM or ANALYZE left this in the catalog, which a replica has too.
           sum(reltuples::bigint) FILTER (WHERE reltuples >= 0 AND relkind <> 'p') AS estimate,
           NOT pg_is_in_recovery() AND current_setting('track_counts')::boolean AS is_counting,
           -- Not after a reset or a crash, and never for a view or a foreign table.
           sum(n_tup_ins + n_tup_upd + n_tup_del) > 0 AS has_counted
    FROM pg_stat_all_tables JOIN pg_class c ON c.oid = relid WHERE relid IN (SELECT oid FROM member)
),
counted AS (
    SELECT CASE WHEN is_counting AND has_counted THEN position END AS position,
           CASE WHEN NOT is_counting THEN estimate WHEN has_counted THEN rows END AS rows
    FROM totals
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
