-- What a dump of the structure leaves out: the roles, the tables that have rows, and where
-- unqualified names lead. Names are sent as bytes, which in a SQL_ASCII database may be any.
SELECT ARRAY(SELECT convert_to(rolname, e.name) FROM pg_roles WHERE rolname !~ '^pg_'),
       ARRAY(SELECT ARRAY[convert_to(n.nspname, e.name), convert_to(c.relname, e.name)]
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE c.oid >= 16384
               AND CASE WHEN c.relkind = 'r' AND c.relpersistence <> 't'
                        THEN pg_relation_size(c.oid) > 0 END),
       (SELECT replace(reset_val, '"$user"', quote_ident(current_user))
        FROM pg_settings WHERE name = 'search_path')
FROM (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END) e (name)
