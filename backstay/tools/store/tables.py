"""The store's tables. Columns exist to find rows; the domain object is the JSON `document`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
)

# The migration that these tables match.
REVISION = "0006"

metadata = MetaData()
# Which of the user's tables a row is about.
_PLACE = ("source", "schema_name", "table_name")


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def _required(name: str, kind: Any = Text, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _documents(name: str, *columns: Column[Any]) -> Table:
    """A table with these columns, and then the document."""
    return Table(name, metadata, *columns, _required("document"))


# One row, which counts the changes to anything that a page shows.
generation = Table("generation", metadata, _required("number", BigInteger))

protection_map = _documents("protection_map", _key("id", Integer))

links = Table("links", metadata, _key("model"), _key("dataset"))

allowed_models = _documents("allowed_models", _key("name"))

baselines = Table(
    "baselines",
    metadata,
    *map(_key, _PLACE),
    _required("version", Integer),
    _required("by_hand", Boolean),
    Column("database", Text),
    Column("oid", BigInteger),
    Column("clean_fingerprint", Text),
    Column("clean_at", Text),
    Column("document", Text),
)

baseline_versions = _documents("baseline_versions", *map(_key, _PLACE), _key("version", Integer))

cases = Table(
    "cases",
    metadata,
    _key("id"),
    *map(_required, _PLACE),
    _required("found_by"),
    _required("about"),
    _required("opened_at"),
    _required("status"),
    _required("is_current", Boolean),
    _required("incident_pending", Boolean),
    Column("incident_state", Text),
    _required("has_setback", Boolean),
    _required("severity", Integer),
    _required("reach", Integer),
    _required("moved_at"),
    # The entries in its history, and how many of them notifications have dealt with.
    _required("entries", Integer),
    _required("told", Integer),
    _required("title"),
    _required("words"),
    _required("document"),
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
    Index("cases_by_table", *_PLACE),
    Index("cases_by_age", "opened_at"),
    Index("cases_with_pending_incident", "id", info={"where": "incident_pending"}),
    Index("cases_untold", "id", info={"where": "told < entries"}),
)

# Of the cases that are open, or whose drift is still there.
case_models = Table("case_models", metadata, _key("case_id"), _key("model"))

# For every case, by the name of each model that it affects. `changed` is null if not measured.
case_damages = Table(
    "case_damages",
    metadata,
    _key("model"),
    Column("case_id", Text, primary_key=True, index=True),
    Column("changed", Float),
)

# The entries of a case's history that are decisions of people.
case_decisions = Table(
    "case_decisions", metadata, _key("case_id"), _key("entry", Integer), _required("at")
)

events = _documents("events", _key("id", Integer), _required("case_id", index=True))

repairs = _documents(
    "repairs",
    _key("number", Integer),
    _required("id", unique=True),
    _required("case_id", index=True),
    *map(_required, _PLACE),
    _required("stage", index=True),
    _required("has_thread", Boolean),
    Column("run_at", Text),
    Column("is_followed", Boolean, nullable=False, server_default=false(), index=True),
)

# The plans that were rejected, or that ran and moved no rows.
plan_outcomes = Table(
    "plan_outcomes",
    metadata,
    _key("plan_id"),
    _required("case_id"),
    *map(_required, _PLACE),
    _required("playbooks"),
    _required("is_upheld", Boolean),
    _required("is_unasked", Boolean),
)

tagged_models = Table("tagged_models", metadata, _key("model"), _key("tag"))

schema_edits = _documents("schema_edits", _key("id", Integer))

scans = _documents("scans", _key("source"))

# Those of the last hour, for the service's budget.
model_calls = Table("model_calls", metadata, _key("id"), _required("at"))

deliveries = _documents(
    "deliveries",
    _key("id", Integer),
    _required("case_id", index=True),
    # Null once it has been sent.
    Column("due_at", Text, index=True),
)

reports = _documents(
    "reports",
    _key("id"),
    _required("at", index=True),
    _required("is_scheduled", Boolean),
    _required("exit_code", Integer),
    _required("is_stopped", Boolean),
    _required("headline"),
)

# The violations and contract problems that stood when their contract was last checked.
streaks = _documents("streaks", _key("contract"), _key("id"))

assertions = _documents(
    "assertions",
    _key("id"),
    _required("contract", index=True),
    # The report whose result has yet to reach DataHub.
    Column("pending", Text, index=True),
)

batches = _documents(
    "batches",
    _key("pipeline"),
    _key("id"),
    _required("first_at", index=True),
    _required("is_sound", Boolean),
)

goals = Table(
    "goals",
    metadata,
    _key("id"),
    _required("document"),
    # Apart, since it is large and only a profile needs it.
    Column("series", Text),
    # To sort by: the tables that miss a goal first, and then by name. Null if it has no goals.
    Column("standing", Text),
)

backtests = _documents("backtests", _key("id"))

quarantined_rows = _documents(
    "holdings",
    _key("id"),
    *map(_required, _PLACE),
    _required("at", index=True),
    _required("state", index=True),
)

escapes = _documents("escapes", _key("id", Integer), _required("at"))
