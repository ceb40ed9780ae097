"""From a case about changed values to the table in which they could be corrected for."""

from collections.abc import Callable
from dataclasses import replace

from backstay.domain.case import Case
from backstay.domain.comparison import Pair
from backstay.domain.errors import QueryError
from backstay.domain.origin import Origin
from backstay.playbooks.playbook import Situation
from backstay.tools.postgres.catalog import read_relation
from backstay.tools.postgres.source import Source
from backstay.tools.schema.correction import correction_of
from backstay.tools.schema.outcome import Inspection
from backstay.tools.schema.situation import situation_of
from backstay.tools.store import Store


def invertible_origin(case: Case) -> Origin:
    if origin := next((each for each in case.origins if each.inverse), None):
        return origin
    raise QueryError(
        "the change is not a known one in a raw table, such as a factor, an offset, letter case "
        "or a swap, and missing values are never filled in"
    )


def correcting(
    case: Case, source: Source, store: Store, inspect: Callable[[], Inspection]
) -> Situation:
    """For its most harmful origin that has an inverse. A QueryError says why there is none."""
    origin = invertible_origin(case)
    assert origin.inverse
    table, columns = origin.table, {origin.column, origin.inverse.swapped_with}
    for repair in store.repairs.followed(source.name):
        earlier = repair.plan.adaptation and repair.plan.adaptation.correction
        if earlier and repair.table == table and earlier.column in columns and not earlier.until:
            raise QueryError(f"plan {repair.id} already corrects {table}.{earlier.column}")
    scan, protection = inspect().scan, store.protection_map()
    later = protection.downstream(source.name, table) if protection else ()
    watched = {table, *(each.name for each in later)}
    if drifted := [str(each.table) for each in scan.findings if each.table in watched]:
        raise QueryError(f"{drifted[0]} has drift of its schema, which has to be settled first")
    with source.reading() as connection:
        live = read_relation(connection, table)
    if not (live and (source.name, table) in scan.checked):
        raise QueryError(f"{table} is not watched, or could not be checked")
    findings = tuple(
        each
        for each in case.findings
        if each.origin and each.origin.table == table and each.origin.column in columns
    )
    protected = protection.table(source.name, table) if protection else None
    there = replace(case, table=table, dataset=protected, findings=findings or case.findings)
    inspection = Inspection(scan, {table: Pair(live, live, protected)})
    situation = situation_of(there, source, store, inspection)
    return replace(situation, correction=correction_of(source, origin, live))
