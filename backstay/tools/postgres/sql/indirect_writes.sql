-- Gives a row if one of the functions may write, or if a write to one of the tables may go on to
-- others. PostgreSQL's own functions change no table's rows, and only a volatile one can.
SELECT FROM pg_catalog.pg_proc
WHERE proname = ANY (%(functions)s::name[]) AND oid >= 16384 AND provolatile = 'v'
UNION ALL
SELECT FROM pg_catalog.unnest(%(tables)s::text[]) written (name)
JOIN pg_catalog.pg_class c ON c.oid = pg_catalog.to_regclass(written.name)
WHERE c.relhasrules
   OR EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
