CREATE SCHEMA IF NOT EXISTS backstay_audit;
CREATE TABLE IF NOT EXISTS backstay_audit.ddl_log (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    transaction text NOT NULL DEFAULT pg_current_xact_id()::xid::text,
    role text NOT NULL DEFAULT session_user,
    acting_role text DEFAULT nullif(current_setting('role'), 'none'),
    application text NOT NULL DEFAULT current_setting('application_name'),
    command text NOT NULL,
    schema_name text,
    object_name text,
    object_oid oid,
    statement text
);
