"""The store's tables. Columns exist to find rows; the domain object is the JSON `document`."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, Table, Text

# The migration that these tables match.
REVISION = "0004"

metadata = MetaData()


# One row, which counts the changes to anything that a page shows.
generation = Table("generation", metadata, Column("number", BigInteger, nullable=False))

protection_map = Table(
    "protection_map",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("document", Text, nullable=False),
)

links = Table(
    "links",
    metadata,
    Column("model", Text, primary_key=True),
    Column("dataset", Text, primary_key=True),
)

allowed_models = Table(
    "allowed_models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

baselines = Table(
    "baselines",
    metadata,
    Column("source", Text, primary_key=True),
    Column("schema_name", Text, primary_key=True),
    Column("table_name", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("by_hand", Boolean, nullable=False),
    Column("database", Text),
    Column("oid", BigInteger),
    Column("clean_fingerprint", Text),
    Column("clean_at", Text),
    Column("document", Text),
)

baseline_versions = Table(
    "baseline_versions",
    metadata,
    Column("source", Text, primary_key=True),
    Column("schema_name", Text, primary_key=True),
    Column("table_name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("document", Text, nullable=False),
)

cases = Table(
    "cases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("schema_name", Text, nullable=False),
    Column("table_name", Text, nullable=False),
    Column("found_by", Text, nullable=False),
    Column("about", Text, nullable=False),
    Column("opened_at", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("is_current", Boolean, nullable=False),
    Column("incident_pending", Boolean, nullable=False),
    Column("incident_state", Text),
    Column("has_setback", Boolean, nullable=False),
    Column("severity", Integer, nullable=False),
    Column("reach", Integer, nullable=False),
    Column("moved_at", Text, nullable=False),
    # The entries in its history, and how many of them notifications have dealt with.
    Column("entries", Integer, nullable=False),
    Column("told", Integer, nullable=False),
    Column("title", Text, nullable=False),
    Column("words", Text, nullable=False),
    Column("document", Text, nullable=False),
    # The migrations make the indexes. A condition is only noted here, since giving it as
    # `postgresql_where` would import that whole dialect for a SQLite store.
    Index(
        "one_current_case_per_table",
        "source",
        "schema_name",
        "table_name",
        "found_by",
        "about",
        unique=True,
        info={"where": "is_current"},
    ),
    Index("cases_by_status", "status", "severity", "reach"),
    Index("cases_by_age", "opened_at"),
    Index("cases_with_pending_incident", "id", info={"where": "incident_pending"}),
    Index("cases_untold", "id", info={"where": "told < entries"}),
)

# Of the cases that are open, or whose drift is still there.
case_models = Table(
    "case_models",
    metadata,
    Column("case_id", Text, primary_key=True),
    Column("model", Text, primary_key=True),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("case_id", Text, nullable=False, index=True),
    Column("document", Text, nullable=False),
)

repairs = Table(
    "repairs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("case_id", Text, nullable=False, index=True),
    Column("source", Text, nullable=False),
    Column("schema_name", Text, nullable=False),
    Column("table_name", Text, nullable=False),
    Column("stage", Text, nullable=False, index=True),
    Column("has_thread", Boolean, nullable=False),
    Column("run_at", Text),
    Column("document", Text, nullable=False),
)

tagged_models = Table(
    "tagged_models",
    metadata,
    Column("model", Text, primary_key=True),
    Column("tag", Text, primary_key=True),
)

schema_edits = Table(
    "schema_edits",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("document", Text, nullable=False),
)

scans = Table(
    "scans",
    metadata,
    Column("source", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

# Those of the last hour, for the service's budget.
model_calls = Table(
    "model_calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Text, nullable=False),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("case_id", Text, nullable=False, index=True),
    # Null once it has been sent.
    Column("due_at", Text, index=True),
    Column("document", Text, nullable=False),
)

reports = Table(
    "reports",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Text, nullable=False, index=True),
    Column("is_scheduled", Boolean, nullable=False),
    Column("exit_code", Integer, nullable=False),
    Column("is_stopped", Boolean, nullable=False),
    Column("headline", Text, nullable=False),
    Column("document", Text, nullable=False),
)

# The violations and contract problems that stood when their contract was last checked.
streaks = Table(
    "streaks",
    metadata,
    Column("contract", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("document", Text, nullable=False),
)

assertions = Table(
    "assertions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("contract", Text, nullable=False, index=True),
    # The report whose result has yet to reach DataHub.
    Column("pending", Text, index=True),
    Column("document", Text, nullable=False),
)

batches = Table(
    "batches",
    metadata,
    Column("pipeline", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("first_at", Text, nullable=False, index=True),
    Column("is_sound", Boolean, nullable=False),
    Column("document", Text, nullable=False),
)

goals = Table(
    "goals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("document", Text, nullable=False),
    # Apart, since it is large and only a profile needs it.
    Column("series", Text),
)

quarantined_rows = Table(
    "holdings",
    metadata,
    Column("id", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("schema_name", Text, nullable=False),
    Column("table_name", Text, nullable=False),
    Column("at", Text, nullable=False, index=True),
    Column("state", Text, nullable=False, index=True),
    Column("document", Text, nullable=False),
)

escapes = Table(
    "escapes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Text, nullable=False),
    Column("document", Text, nullable=False),
)
