"""Cast a retyped column back, rebuilding the views on it from their pre-drift definitions."""

from collections.abc import Iterator, Sequence

from psycopg import sql

from backstay.checks.declared import UNKNOWN_TYPE
from backstay.checks.type_names import is_type_name, is_zoned, unlimited
from backstay.domain.evidence import DependentView
from backstay.domain.finding import Finding, Kind, Severity
from backstay.domain.plan import Action, Hazard, HazardKind, Plan, Scope, ScopedView
from backstay.domain.schema import Column, Relation
from backstay.playbooks.playbook import (
    RUN_IT,
    SET_LOCK_TIMEOUT,
    Playbook,
    Situation,
    column_type,
    quoted,
    render,
    set_default,
)

NAME = "restore_type"

Retyped = tuple[Finding, Column, Column]


def retyped_columns(
    findings: Sequence[Finding], pinned: Relation, live: Relation | None
) -> list[Retyped]:
    """Each finding that a cast could undo, with its column as pinned and as it is now."""
    renamed = {finding.column for finding in findings if finding.kind is Kind.COLUMN_RENAMED}
    return [
        (finding, old, new)
        for finding in findings
        if finding.kind is Kind.TYPE_CHANGED and finding.severity is not Severity.LOW
        if finding.column and finding.column not in renamed and live and live.name == pinned.name
        if (old := pinned.column(finding.column)) and (new := live.column(finding.column))
        if old.type not in (UNKNOWN_TYPE, new.type) and is_type_name(old.type)
    ]


def obstacles(situation: Situation) -> list[str]:
    views = [view.name for view in situation.dependents.views]
    in_the_way = list(situation.dependents.obstacles)
    in_the_way += [
        f"view {name}, whose definition from before the drift is not known or no longer fits"
        for name in views
        if name not in situation.pinned_views
    ]
    return in_the_way


def plan(situation: Situation) -> Plan | None:
    retyped = retyped_columns(situation.findings, situation.pinned, situation.live)
    if not retyped or obstacles(situation):
        return None
    views = situation.dependents.views
    table = quoted(situation.table)
    statements = [SET_LOCK_TIMEOUT]
    # A view's current definition may hold casts that would keep the drift's wrong results.
    statements += [render(__name__, "drop_view", view=quoted(v.name)) for v in reversed(views)]
    for _, old, new in retyped:
        names = {"table": table, "column": sql.Identifier(old.name)}
        if new.default:
            statements.append(render(__name__, "drop_default", **names))
        # No length in the cast: `::varchar(3)` cuts a long value short, the column refuses it.
        cast = sql.SQL(unlimited(old.type))
        statements.append(render(__name__, "retype", type=column_type(old), cast=cast, **names))
        statements += set_default(situation.table, old)
    for view in views:
        statements += _rebuild(view, situation.pinned_views[view.name])
    # A change of type discards the column's statistics.
    statements.append(render(__name__, "analyze", table=table))

    casts = ", ".join(f"{old.name} back to {old.type}" for _, old, _ in retyped)
    rebuilds = f", and rebuild {len(views)} dependent view{'s' * (len(views) > 1)}" if views else ""
    return Plan(
        playbooks=(NAME,),
        summary=f"Cast {casts}{rebuilds}.",
        scope=Scope(
            situation.table,
            (
                Action.SET_TIMEOUT,
                Action.RETYPE_COLUMN,
                Action.SET_DEFAULT,
                Action.REBUILD_VIEW,
                Action.ANALYZE,
            ),
            tuple(ScopedView(view.name, situation.pinned_views[view.name]) for view in views),
            tuple(old.default.text for _, old, _ in retyped if old.default),
        ),
        findings=tuple(finding.id for finding, _, _ in retyped),
        statements=tuple(statements),
        steps=(
            "Ask whoever made the change whether writers now depend on the new type. If it is to "
            f"stay, adapt the models and run: {situation.accept_command()}",
            f"{RUN_IT} It rewrites the table and blocks readers meanwhile.",
        ),
        hazards=tuple(
            Hazard(
                HazardKind.TIME_ZONE_ASSUMED,
                f"The cast reads {old.name} in the time zone of the session that runs it.",
            )
            for _, old, new in retyped
            if is_zoned(old.type) != is_zoned(new.type)
        ),
    )


def _rebuild(view: DependentView, definition: str) -> Iterator[str]:
    """Dropping a view loses its options, owner, grants and comments, so each is restated."""
    name = quoted(view.name)
    pairs = (option.split("=", 1) for option in view.options)
    options = sql.SQL(", ").join(sql.SQL("{} = {}").format(sql.Identifier(k), v) for k, v in pairs)
    yield render(
        __name__,
        "create_view",
        view=name,
        options=sql.SQL(" WITH ({})").format(options) if view.options else sql.SQL(""),
        definition=sql.SQL(definition.strip().removesuffix(";")),
    )
    yield render(__name__, "own_view", view=name, owner=sql.Identifier(view.owner))
    for grant in view.grants:
        privilege: sql.Composable = sql.SQL(grant.privilege)
        if grant.column:
            privilege += sql.SQL(" ({})").format(sql.Identifier(grant.column))
        grantee: sql.Composable = sql.Identifier(grant.grantee or "public")
        if grant.grantable:
            grantee += sql.SQL(" WITH GRANT OPTION")
        yield render(__name__, "grant", privilege=privilege, view=name, grantee=grantee)
    for comment in view.comments:
        target = sql.SQL("VIEW {}").format(name)
        if comment.column:
            target = sql.SQL("COLUMN {}.{}").format(name, sql.Identifier(comment.column))
        yield render(__name__, "comment", object=target, text=sql.Literal(comment.text))


PLAYBOOK = Playbook(NAME, "cast the column back to its old type, keeping the data", plan)
