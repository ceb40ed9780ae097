-- Whoever owns the schema could swap the table for one that runs code as the function's owner.
ALTER SCHEMA backstay_audit OWNER TO CURRENT_USER;

CREATE INDEX IF NOT EXISTS ddl_log_object ON backstay_audit.ddl_log (object_name, id);
CREATE INDEX IF NOT EXISTS ddl_log_oid ON backstay_audit.ddl_log (object_oid, id);
CREATE INDEX IF NOT EXISTS ddl_log_at ON backstay_audit.ddl_log (at);

-- The lock timeout and the exception block keep a locked, full or missing log from failing or
-- stalling the user's DDL.
CREATE OR REPLACE FUNCTION backstay_audit.record_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET lock_timeout = '100ms'
SET standard_conforming_strings = on
SET jit = off
AS $function$
DECLARE
    keep_days constant integer := {keep_days};
    redacted text;
    written bigint;
BEGIN
    -- The query is the client's whole message, which may hold passwords and rows. Quoted names
    -- stay; strings are emptied and comments go. A block comment or a dollar quote is taken to
    -- the last possible end, so that nesting can only remove too much. A message that is cut
    -- short gets an end for the dollar quote that the cut may have left open.
    redacted := left(regexp_replace(
        left(current_query(), 50000) || CASE WHEN length(current_query()) > 50000 THEN ' $$' ELSE '' END,
        $pattern$("[^"]*")|--[^\n]*|/\*.*(?:\*/|$)|\m[eE](')(?:[^'\\]|\\.|'')*(?:'|$)|(')[^']*(?:'|$)|(?<![\w$])(\$)\w*\$.*\$\w*[$]$pattern$,
        '\1\2\2\3\3\4\4\4\4', 'g'), 10000);

    IF tg_event = 'table_rewrite' THEN
        -- Reason 4: a column's values are computed anew.
        INSERT INTO backstay_audit.ddl_log (command, object_oid)
        SELECT 'REWRITE', pg_event_trigger_table_rewrite_oid()
        WHERE pg_event_trigger_table_rewrite_reason() & 4 <> 0;
    ELSIF tg_event = 'sql_drop' THEN
        INSERT INTO backstay_audit.ddl_log (command, schema_name, object_name, object_oid, statement)
        SELECT tg_tag, schema_name, object_name, objid, redacted
        FROM pg_event_trigger_dropped_objects()
        WHERE object_type IN ('table', 'view', 'materialized view') AND NOT is_temporary;
    ELSE
        -- A change to an index or a policy is filed under its table.
        INSERT INTO backstay_audit.ddl_log (command, schema_name, object_name, object_oid, statement)
        SELECT DISTINCT tg_tag, n.nspname, c.relname, c.oid, redacted
        FROM pg_event_trigger_ddl_commands() e
        JOIN pg_class c ON c.oid = ANY (CASE e.classid
            WHEN 'pg_class'::regclass
                THEN ARRAY(SELECT indrelid FROM pg_index WHERE indexrelid = e.objid) || e.objid
            WHEN 'pg_policy'::regclass THEN ARRAY(SELECT polrelid FROM pg_policy WHERE oid = e.objid)
            WHEN 'pg_type'::regclass
                THEN ARRAY(SELECT refobj.objid FROM pg_depend refobj
                           WHERE refobj.refclassid = e.classid AND refobj.refobjid = e.objid
                             AND refobj.classid = 'pg_class'::regclass)
        END)
        JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't'
          AND tg_tag NOT IN ('COMMENT', 'REFRESH MATERIALIZED VIEW');
    END IF;
    GET DIAGNOSTICS written = ROW_COUNT;

    -- Once in a hundred entries, a bounded piece of pruning that waits for no one. At a stricter
    -- isolation level, reading the log could fail the user's commit.
    IF written > 0 AND keep_days > 0
       AND current_setting('transaction_isolation') = 'read committed' THEN
        BEGIN
            IF currval(pg_get_serial_sequence('backstay_audit.ddl_log', 'id')) % 100 < written THEN
                DELETE FROM backstay_audit.ddl_log WHERE id = ANY (ARRAY(
                    SELECT id FROM backstay_audit.ddl_log AS entry
                    WHERE at < now() - make_interval(days => keep_days)
                      -- A scan grades a column's change by the entries of its last transaction.
                      AND NOT (command IN ('ALTER TABLE', 'REWRITE') AND EXISTS (
                          SELECT FROM pg_attribute a
                          WHERE a.attrelid = entry.object_oid AND a.xmin::text = entry.transaction))
                    ORDER BY at LIMIT 1000 + written
                    FOR UPDATE SKIP LOCKED));
            END IF;
        EXCEPTION WHEN OTHERS THEN
            RAISE LOG 'backstay_audit could not prune its log: %', sqlerrm;
        END;
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE LOG 'backstay_audit could not record DDL: %', sqlerrm;
END
$function$;

REVOKE ALL ON FUNCTION backstay_audit.record_ddl() FROM PUBLIC;

DROP EVENT TRIGGER IF EXISTS backstay_audit_ddl;
DROP EVENT TRIGGER IF EXISTS backstay_audit_drop;
DROP EVENT TRIGGER IF EXISTS backstay_audit_rewrite;
CREATE EVENT TRIGGER backstay_audit_ddl ON ddl_command_end
    EXECUTE FUNCTION backstay_audit.record_ddl();
CREATE EVENT TRIGGER backstay_audit_drop ON sql_drop
    EXECUTE FUNCTION backstay_audit.record_ddl();
CREATE EVENT TRIGGER backstay_audit_rewrite ON table_rewrite
    EXECUTE FUNCTION backstay_audit.record_ddl();

-- Otherwise session_replication_role = replica would skip them.
ALTER EVENT TRIGGER backstay_audit_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER backstay_audit_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER backstay_audit_rewrite ENABLE ALWAYS;
