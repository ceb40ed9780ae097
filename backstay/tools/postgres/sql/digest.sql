-- One hash of every catalog row that fingerprints.sql reads, for the whole database. It is cheaper
-- than the fingerprints because it neither joins nor sorts. While it holds, they all hold.
SELECT md5(
    array_send(ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0))
    || array_send(ARRAY(
        SELECT xmin FROM pg_class
        UNION ALL SELECT xmin FROM pg_namespace
        UNION ALL SELECT xmin FROM pg_type
        UNION ALL SELECT xmin FROM pg_enum
        UNION ALL SELECT xmin FROM pg_attrdef
        UNION ALL SELECT xmin FROM pg_constraint
        UNION ALL SELECT xmin FROM pg_policy
        UNION ALL SELECT xmin FROM pg_foreign_table
        UNION ALL SELECT xmin FROM pg_foreign_server
        UNION ALL SELECT xmin FROM pg_rewrite
        UNION ALL SELECT xmin FROM pg_trigger
        UNION ALL SELECT xmin FROM pg_inherits))
    -- These are updated in place, without a new xmin.
    || array_send(ARRAY(SELECT relpages > 0 FROM pg_class
                        UNION ALL SELECT indisvalid FROM pg_index))
) || s.system_identifier || '/' || d.oid
FROM pg_control_system() s, pg_database d
WHERE d.datname = current_database()
