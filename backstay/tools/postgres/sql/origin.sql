-- What a dump of the structure leaves out: the roles, the tables that have rows, and where
-- unqualified names lead.
SELECT ARRAY(SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_'),
       ARRAY(SELECT ARRAY[n.nspname::text, c.relname::text]
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.oid >= 16384
               AND CASE WHEN c.relkind = 'r' AND c.relpersistence <> 't'
                        THEN pg_relation_size(c.oid) > 0 END),
       (SELECT replace(reset_val, '"$user"', quote_ident(current_user))
        FROM pg_settings WHERE name = 'search_path')
