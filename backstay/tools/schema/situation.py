"""Gather the facts from which the playbooks make a plan."""

from contextlib import suppress
from dataclasses import replace

import psycopg
from psycopg import sql

from backstay.checks.retypes import Using
from backstay.checks.sql_names import identifier, type_sql
from backstay.checks.type_names import is_text
from backstay.checks.wrappings import BYTES, VALUE, Wrapping, wrapping_between
from backstay.domain.adaptation import Correction, DebtState
from backstay.domain.case import Case
from backstay.domain.errors import QueryError, UnavailableError
from backstay.domain.finding import Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import ColumnUse, Dependent, ObjectKind, Relation, TableName
from backstay.playbooks.playbook import Situation
from backstay.playbooks.restore_type import retyped
from backstay.tools.postgres import audit
from backstay.tools.postgres.source import Source, read_sql
from backstay.tools.schema.correction import renewed
from backstay.tools.schema.outcome import Inspection
from backstay.tools.schema.readers import readers_of
from backstay.tools.store import Store


def situation_of(case: Case, source: Source, store: Store, inspection: Inspection) -> Situation:
    pair = inspection.pairs.get(case.table)
    if pair is None or pair.pinned is None:
        raise UnavailableError(f"{case.table} changed again meanwhile")
    spent = [repair for repair in store.repairs.of_case(case.id) if not repair.is_open]
    version = store.baselines.markers(source.name)[case.table].version
    sides = (pair.pinned, pair.live)
    views = {d.on for side in sides if side for d in side.dependents or () if d.kind.is_view}
    protection = store.protection_map()
    situation = Situation(
        case.findings,
        pair.pinned,
        pair.live,
        suppressed=tuple(f for item in case.suppressed for f in item.findings),
        occasion=f"{case.id} {version} {len(spent)}",
        owners=case.dataset.owners if case.dataset else (),
        protected=pair.table,
        downstream=tuple(protection.downstream(source.name, case.table) if protection else ()),
        drifted_downstream=frozenset(finding.table for finding in inspection.scan.findings),
        pinned_views=_pinned_views(store, source, views),
        retyped_elsewhere=frozenset(
            ColumnUse(finding.table, finding.column)
            for finding in inspection.scan.findings
            if finding.kind is Kind.TYPE_CHANGED and finding.severity is not Severity.LOW
            if finding.table != case.table
        ),
        default_grantees=_default_grantees(source) if views else (),
        time_zone=source.settings.time_zone,
    )
    types = {(old.type, new.type) for old, new in retyped(situation)}
    types |= {(new, old) for old, new in types}
    usings = _usings(source, situation) if types else {}
    with source.reading() as connection:
        readers = readers_of(situation, source, connection, protection)
    followed = store.repairs.followed(source.name)
    adaptations = tuple(
        each for each in followed if (own := each.plan.adaptation) and own.table == case.table
    )
    corrections = {
        r.id: c for r in followed if (own := r.plan.adaptation) and (c := own.correction)
    }
    outdated = [r for r in adaptations if r.debt and r.debt.state is DebtState.OUTDATED]
    built = {table.name for table in situation.downstream} | readers.built_by_dbt.keys()
    return replace(
        situation,
        readers=replace(readers, adaptations=adaptations),
        renewed=_renewed(source, corrections[outdated[-1].id], pair.live) if outdated else None,
        row_values=tuple(value for each in corrections.values() for value in each.row_values),
        pinned_readers=store.baselines.relations(source.name, views | built),
        casts=_direct_casts(source, types),
        usings=usings,
        wrappings=_wrappings(source, situation, usings),
        child_defaults=_child_defaults(source, situation),
        plain_indexes=_plain_indexes(source, situation),
    )


def _renewed(source: Source, correction: Correction, table: Relation | None) -> Correction | None:
    try:
        return renewed(source, correction, table) if table else None
    except QueryError as error:
        raise UnavailableError(str(error)) from None


def _usings(source: Source, situation: Situation) -> dict[str, Using]:
    live, since = situation.live, situation.pinned.seen_at
    if not (live and since and live.database == situation.pinned.database):
        return {}
    with source.reading() as connection:
        found = audit.retypes_since(connection, live.name, since)
    return {
        old.name: using
        for old, new in retyped(situation)
        if (using := found.get(new.name) or found.get(old.name))
    }


def _wrappings(
    source: Source, situation: Situation, usings: dict[str, Using]
) -> dict[str, Wrapping]:
    """Text can also be read as JSON, bytes or an array. The audit trail or the rows say which."""
    found = {}
    for old, new in retyped(situation):
        if not (situation.live and (wrapping := wrapping_between(old, new))):
            continue
        using = usings.get(old.name)
        if using is Using.CASTS and wrapping is not BYTES and is_text(old.base_type):
            continue
        is_known = using is Using.WRAPS or not is_text(old.base_type)
        if is_known or _looks_wrapped(source, situation.live.name, new.name, wrapping):
            found[old.name] = wrapping
    return found


def _looks_wrapped(source: Source, table: TableName, column: str, wrapping: Wrapping) -> bool:
    name, is_wrapped = sql.Identifier(column), sql.SQL(wrapping.is_wrapped.replace(VALUE, "value"))
    query = sql.SQL(
        "SELECT coalesce(avg((({}) IS TRUE)::int), 1) >= 0.5 "
        "FROM (SELECT {} AS value FROM {} WHERE {} IS NOT NULL LIMIT 1000) AS first_rows"
    ).format(is_wrapped, name, identifier(table), name)
    with source.reading() as connection:
        try:
            with connection.transaction():
                ((most,),) = connection.execute(query)
        except psycopg.DataError:
            return False
        except psycopg.errors.InsufficientPrivilege:
            return True  # The count of the hazards will say that the rows cannot be read.
    return bool(most)


def _child_defaults(source: Source, situation: Situation) -> dict[str, dict[TableName, str | None]]:
    columns = [new.name for _, _, new in situation.columns(Kind.DEFAULT_CHANGED)]
    found: dict[str, dict[TableName, str | None]] = {column: {} for column in columns}
    if columns and situation.live:
        with source.reading() as connection:
            parameters = {"table": situation.live.oid, "columns": columns}
            rows = connection.execute(read_sql("child_defaults"), parameters)
            for column, schema, name, default in rows:
                found[column][TableName(schema, name)] = default
    return found


def _plain_indexes(source: Source, situation: Situation) -> dict[str, Dependent]:
    live, dropped = situation.live, situation.to_reverse(Kind.CONSTRAINT_DROPPED)
    keys = {
        key.name: {situation.renames.get(name, name) for name in key.columns}
        for finding in dropped
        if (key := situation.pinned.constraint(finding.constraint)) and key.is_key
    }
    if not (live and keys):
        return {}
    with source.reading() as connection:
        parameters = {"table": live.oid, "names": list(keys)}
        return {
            # ON ONLY would leave a partitioned table's index invalid.
            name: Dependent(ObjectKind.INDEX, live.name, name, text.replace(" ON ONLY ", " ON ", 1))
            for name, text, columns in connection.execute(read_sql("plain_indexes"), parameters)
            if keys[name].issuperset(columns)
        }


def _pinned_views(
    store: Store, source: Source, views: set[TableName]
) -> dict[TableName, Dependent]:
    """A table's record of its views has a gap if a scan ran while a migration had dropped them."""
    markers = store.baselines.markers(source.name)
    pinned = store.baselines.relations(source.name, views & markers.keys())
    return {
        name: item
        for name, view in pinned.items()
        for item in view.dependents or ()
        if item.kind.is_view and item.on == name
    }


def _default_grantees(source: Source) -> tuple[str, ...]:
    with source.reading() as connection:
        grantees = connection.execute(
            "SELECT DISTINCT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END "
            "FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclobjtype = 'r' ORDER BY 1"
        )
        return tuple(name for (name,) in grantees)


def _direct_casts(source: Source, pairs: set[tuple[str, str]]) -> frozenset[tuple[str, str]]:
    found = set()
    if pairs:
        with source.reading() as connection:
            for pair in pairs:
                probe = sql.SQL("EXPLAIN SELECT CAST(CAST(NULL AS {}) AS {})")
                with suppress(psycopg.ProgrammingError), connection.transaction():
                    connection.execute(probe.format(*map(type_sql, pair)))
                    found.add(pair)
    return frozenset(found)
