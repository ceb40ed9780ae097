-- The tables and views of a name, in any letter case, with their columns and keys.
WITH RECURSIVE found AS (
    SELECT c.oid, n.nspname, c.relname, c.relkind
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
      AND lower(n.nspname || '.' || c.relname) = ANY (SELECT lower(unnest(%(names)s::text[])))
),
typed AS (
    SELECT a.attrelid, a.attnum, a.attname, t.typname, a.atttypid AS type, a.atttypmod AS modifier,
           NOT a.attnotnull AS nullable, a.atthasdef OR a.attidentity <> '' AS has_default,
           a.attgenerated <> '' AS is_generated
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid IN (SELECT oid FROM found) AND a.attnum > 0 AND NOT a.attisdropped
      -- An online repair's new column is no part of the table until the switch.
      AND NOT starts_with(a.attname, 'backstay_spare_')
    UNION ALL
    SELECT attrelid, attnum, attname, typed.typname, t.typbasetype, t.typtypmod, nullable, has_default,
           is_generated
    FROM typed JOIN pg_type t ON t.oid = typed.type AND t.typtype = 'd'
),
keys AS (
    SELECT i.indrelid, i.indisprimary,
           ARRAY(SELECT attname FROM pg_attribute
                 WHERE attrelid = i.indrelid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
                 ORDER BY attnum) AS columns,
           -- An index on an inheritance parent does not cover its children.
           c.relkind = 'p' OR NOT c.relhassubclass AS covers_all
    FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid
    WHERE i.indrelid IN (SELECT oid FROM found)
      AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
)
SELECT json_build_object(
    'name', json_build_object('schema', nspname, 'name', relname),
    'fields', ARRAY(SELECT json_build_object('name', attname, 'type', format_type(type, modifier),
                                             'own_type', typed.typname, 'category', t.typcategory,
                                             'nullable', nullable, 'has_default', has_default,
                                             'number', attnum, 'is_generated', is_generated)
                    FROM typed JOIN pg_type t ON t.oid = typed.type AND t.typtype <> 'd'
                    WHERE attrelid = found.oid ORDER BY attnum),
    'identity', found.oid::text,
    'is_table', relkind IN ('r', 'p'),
    'primary_key', coalesce((SELECT columns FROM keys
                             WHERE indrelid = found.oid AND indisprimary), '{}'),
    'unique', ARRAY(SELECT to_json(columns) FROM keys WHERE indrelid = found.oid AND covers_all)
)::text
FROM found
