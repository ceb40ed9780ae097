"""How to make a change without breaking those who read the table."""

from backstay.checks.drift.views import VIEW_DROPPED
from backstay.domain.finding import Finding, Kind, Severity

_NEW_COLUMN = (
    "Add a new column{as_}, backfill it from {column} and write to both, switch the models to it, "
    "then drop {column} in a later migration."
)
_ASK_FIRST = "Have the models' owners adapt first, since {why}."
_WAYS = {
    Kind.TYPE_CHANGED: _NEW_COLUMN.replace("{as_}", " of type {after}"),
    Kind.COLUMN_RENAMED: _NEW_COLUMN.replace("{as_}", " called {after}"),
    Kind.COLUMN_REWRITTEN: _NEW_COLUMN.replace("{as_}", " for the new values"),
    Kind.COLUMN_REPLACED: _NEW_COLUMN.replace("{as_}", " under another name"),
    Kind.COLLATION_CHANGED: _NEW_COLUMN.replace("{as_}", " with the collation {after}"),
    Kind.GENERATION_CHANGED: _NEW_COLUMN.replace("{as_}", " with the new definition"),
    Kind.COLUMN_DROPPED: (
        "Add and backfill whatever replaces {column}, switch the models to that, then drop "
        "{column} in a later migration."
    ),
    Kind.ENUM_CHANGED: (
        "Add new labels and keep the old ones, teach the models both, then backfill the rows."
    ),
    Kind.TABLE_DROPPED: (
        "Add and backfill whatever replaces {table}, switch the models to that, then drop {table} "
        "in a later migration."
    ),
    Kind.TABLE_RENAMED: (
        "Add a view called {after} over {table}, switch the models to it, then put the table in "
        "its place in a later migration."
    ),
    Kind.TABLE_REPLACED: (
        "Add the new table under another name, backfill it from {table}, switch the models to it, "
        "then drop {table} in a later migration."
    ),
    Kind.VIEW_CHANGED: (
        "Add the new definition as a second view, switch the models to it, then drop {table} in a "
        "later migration."
    ),
    Kind.CONSTRAINT_DROPPED: (
        "Add what replaces the constraint first, or have the models' owners stop relying on it."
    ),
}
_REASONS = {
    Kind.NULLABILITY_CHANGED: "{column} may now be null",
    Kind.DEFAULT_CHANGED: "new rows will differ from those that the models were trained on",
    Kind.IDENTITY_CHANGED: "{column} will no longer be numbered by itself",
    Kind.DOMAIN_CHANGED: "other values will be let into {column}",
    Kind.CONSTRAINT_CHANGED: "other rows will be let in",
    Kind.PARTITIONING_CHANGED: "queries that name a partition will read other rows",
    Kind.ROW_SECURITY_CHANGED: "their roles may get fewer rows, with no error",
    Kind.FOREIGN_TARGET_CHANGED: "they will read other data under the same name",
}


def safer_way(finding: Finding) -> str | None:
    """None for a change that is harmless as it is."""
    if finding.severity is Severity.LOW:
        return None
    if finding.kind in _WAYS:
        advice = _WAYS[finding.kind]
    else:
        advice = _ASK_FIRST.format(why=_REASONS.get(finding.kind, "they may rely on how it is now"))
    advice = advice.format(table=finding.table, column=finding.column, after=finding.after)
    lost = [str(effect.table) for effect in finding.effects if effect.change == VIEW_DROPPED]
    return advice + (f" Keep {', '.join(lost)}, which this drops." if lost else "")
