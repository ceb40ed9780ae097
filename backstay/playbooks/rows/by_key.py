"""The playbooks that leave one row of each key."""

from backstay.domain.quarantine import SortKey
from backstay.playbooks.rows.playbook import (
    PickedRows,
    RepeatedKeys,
    RowPlaybook,
    RowSituation,
    column,
)

_SURPLUS = """\
SELECT part, place, reason FROM (
  SELECT {columns}, {ranking} OVER (PARTITION BY {keys} ORDER BY {order}) AS standing
  FROM {table} WHERE {is_left} AND ({keys}) IN ({repeated})
) AS ranked WHERE standing > 1"""
_LEFT = "the repeated keys (where rows tie, `keep` in the contract says which one stays)"
_REPEATED = (
    "SELECT {keys} FROM {table} WHERE {has_key} AND {is_left} GROUP BY {keys} "
    "HAVING count(*) > 1 AND bool_or({is_suspect})"
)


def _duplicates(situation: RowSituation) -> list[PickedRows]:
    """Of rows that are equal in the declared order, the one that was written first stays."""
    if not situation.keep:
        return []
    order = ", ".join([*map(_sorted_by, situation.keep), *situation.shape.engine.row_id])
    names = ", ".join(each.column + " descending" * each.is_descending for each in situation.keep)
    return [
        _surplus(situation, keys, "row_number()", order, "duplicates", f"the first by {names}")
        for keys in situation.repeated
    ]


def _superseded(situation: RowSituation) -> list[PickedRows]:
    """Rows that tie for the latest all stay, since neither is known to correct the other."""
    if not (latest := situation.superseded_by):
        return []
    order, kept = _sorted_by(SortKey(latest, is_descending=True)), f"the latest by {latest}"
    return [
        _surplus(situation, keys, "rank()", order, "superseded versions", kept)
        for keys in situation.repeated
    ]


def _surplus(
    situation: RowSituation, found: RepeatedKeys, ranking: str, order: str, what: str, kept: str
) -> PickedRows:
    parts = {"table": situation.table, "keys": found.key}
    reason = f"{what} of {', '.join(found.keys)}"

    def repeated(is_left: str) -> str:
        return _REPEATED.format(
            has_key=found.has_key, is_left=is_left, is_suspect=found.is_suspect, **parts
        )

    def query(is_left: str) -> str:
        return _SURPLUS.format(
            columns=situation.naming(reason),
            ranking=ranking,
            order=order,
            is_left=is_left,
            repeated=repeated(is_left),
            **parts,
        )

    check = f"SELECT count(*) FROM ({repeated(situation.within)}) AS repeated"
    return PickedRows((found.finding,), f"the {reason}, keeping {kept}", query, check, _LEFT)


def _sorted_by(order: SortKey) -> str:
    return f"{column(order.column)}{' DESC' * order.is_descending} NULLS LAST"


DUPLICATES = RowPlaybook(
    "quarantine_duplicates", "keep one row of each key, and set its duplicates aside", _duplicates
)
CORRECTIONS = RowPlaybook(
    "supersede_corrections",
    "keep each key's latest version, and set aside the ones that it corrects",
    _superseded,
)
