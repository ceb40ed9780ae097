"""Gather the facts from which the playbooks make a plan."""

from dataclasses import replace

import psycopg
from psycopg import sql

from backstay.checks.sql_names import type_sql
from backstay.domain.case import Case
from backstay.domain.errors import UnavailableError
from backstay.domain.finding import Kind, Severity
from backstay.domain.schema import Dependent, TableName, Use
from backstay.playbooks.playbook import Situation
from backstay.playbooks.restore_type import retyped
from backstay.tools.postgres.source import Source
from backstay.tools.schema_watch import Inspection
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
            Use(finding.table, finding.column)
            for finding in inspection.scan.findings
            if finding.kind is Kind.TYPE_CHANGED and finding.severity is not Severity.LOW
            if finding.table != case.table
        ),
        default_grantees=_default_grantees(source) if views else (),
        time_zone=source.settings.time_zone,
    )
    types = {(old.type, new.type) for old, new in retyped(situation)}
    types |= {(new, old) for old, new in types}
    return replace(situation, casts=_direct_casts(source, types))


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
    if not pairs:
        return frozenset()
    found = set()
    with source.reading() as connection:
        for pair in pairs:
            probe = sql.SQL("EXPLAIN SELECT CAST(CAST(NULL AS {}) AS {})").format(
                *map(type_sql, pair)
            )
            try:
                with connection.transaction():
                    connection.execute(probe)
            except psycopg.ProgrammingError:
                continue
            found.add(pair)
    return frozenset(found)
