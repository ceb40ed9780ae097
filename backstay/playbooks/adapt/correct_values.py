"""A table with a known change of its values taken back, in just the rows that have it."""

from datetime import datetime

from backstay.checks.type_names import is_integer, is_number, is_text
from backstay.domain.adaptation import Adaptation, Correction
from backstay.domain.origin import Inverse
from backstay.domain.plan import HazardKind, RowRule
from backstay.domain.schema import Column
from backstay.playbooks.adapt.old_shape import OldShape
from backstay.playbooks.adapt.safe_casts import fitted
from backstay.playbooks.playbook import Remedy, Situation
from backstay.playbooks.row_rules import row_key
from backstay.playbooks.statements import quoted

_SPELLINGS = {"upper": "upper case", "lower": "lower case", "initcap": "capitalised words"}


def corrected_shape(situation: Situation, correction: Correction) -> tuple[OldShape | None, Remedy]:
    """With no shape, the remedy says why."""
    live, inverse = situation.live, correction.inverse
    assert live
    column, other = live.column(correction.column), live.column(inverse.swapped_with or "")
    effect = effect_of(correction.column, inverse, correction.start)
    result = Remedy(list(situation.findings), [effect], accepts=True)
    if not (column and (restored := inverted(column, other, inverse))):
        result.obstacles.append(f"the inverse does not fit the type of {correction.column}")
        return None, result
    table = quoted(live.name)
    # A backfill turns the correction off in the same instant, so no row is corrected twice.
    applies = f"{correction.rows} AND EXISTS (SELECT FROM {table} WHERE {correction.witness})"
    values = {each.name: quoted(each.name) for each in live.columns}
    for each in filter(None, (column, other)):
        either = f"CASE WHEN {applies} THEN {restored[each.name]} ELSE {quoted(each.name)} END"
        values[each.name] = f"({either})::{each.type}"
    shape = OldShape(live.name, live.name, values, frozenset(restored), key=live.primary_key)
    message = "The inverse, the rows and their start are inferred from the data. Check all three."
    # The expression is in the query, so that the count also runs it on every such row.
    is_changed = f"{values[column.name]} IS DISTINCT FROM {quoted(column.name)}"
    query = f"SELECT {row_key(live)} FROM {table} WHERE {correction.rows} AND {is_changed}"
    result.rules.append(RowRule(HazardKind.INFERRED_CORRECTION, message, query))
    if not correction.until:
        result.warnings.append(
            "If the producer writes the old values again, new rows are corrected twice until a "
            "scan sees that and the adaptation is ended. Ask them to tell you first."
        )
    result.adaptation = Adaptation(shape.mark, live.name, (*restored,), correction=correction)
    return shape, result


def effect_of(name: str, inverse: Inverse, start: datetime) -> str:
    if inverse.swapped_with:
        effect = f"{name} and {inverse.swapped_with} swapped back"
    elif inverse.spelling:
        case = _SPELLINGS.get(inverse.spelling)
        effect = f"{name} without padding" + (f", in {case}" if case else "")
    else:
        steps = [f"{'less' if inverse.offset > 0 else 'plus'} {abs(inverse.offset):,.7g}"]
        factor = f"divided by {inverse.factor:,.7g}"
        if abs(inverse.factor) < 1:
            factor = f"times {1 / inverse.factor:,.7g}"
        steps = steps * bool(inverse.offset) + [factor] * (inverse.factor != 1)
        effect = f"{name} {', '.join(steps)}"
    return f"{effect}, in the changed rows from {start:%Y-%m-%d %H:%M} UTC on"


def inverted(column: Column, other: Column | None, inverse: Inverse) -> dict[str, str]:
    """By column. Empty if the types do not allow it."""
    value = quoted(column.name)
    if inverse.swapped_with:
        if not other or other.type != column.type:
            return {}
        return {column.name: quoted(other.name), other.name: value}
    if inverse.spelling:
        trimmed = f"btrim({value})"
        spelled = f"{inverse.spelling}({trimmed})" if inverse.spelling in _SPELLINGS else trimmed
        return {column.name: spelled} if is_text(column.type) else {}
    if not is_number(column.type):
        return {}
    number = f"{value}::numeric"
    if inverse.offset:
        number = f"({number} - ({inverse.offset:.15g}))"
    if abs(inverse.factor) < 1:
        number = f"({number} * ({1 / inverse.factor:.13g}))"
    elif inverse.factor != 1:
        number = f"({number} / ({inverse.factor:.15g}))"
    decimals = 0 if is_integer(column.type) else inverse.decimals
    if decimals is not None:
        number = f"round({number}, {decimals:d})"
    return {column.name: fitted(number, column.type)}
