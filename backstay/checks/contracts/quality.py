"""The clauses of a property, and the entries of `quality`, as tests."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time
from decimal import Decimal

from backstay.checks.contracts.document import Value
from backstay.checks.contracts.standard import nearest
from backstay.checks.contracts.timing import time_of_day
from backstay.checks.contracts.zones import zone_named
from backstay.checks.user_sql import filled_in
from backstay.domain.contract import (
    AllowedValues,
    Limit,
    MultipleOf,
    Note,
    Operator,
    Test,
    WithinBound,
)
from backstay.domain.errors import QueryError
from backstay.domain.kind import Kind

_OPERATORS = {
    "mustBe": Operator.EQUAL,
    "mustNotBe": Operator.NOT_EQUAL,
    "mustBeGreaterThan": Operator.ABOVE,
    "mustBeGreaterOrEqualTo": Operator.AT_LEAST,
    "mustBeLessThan": Operator.BELOW,
    "mustBeLessOrEqualTo": Operator.AT_MOST,
    "mustBeBetween": Operator.BETWEEN,
    "mustNotBeBetween": Operator.OUTSIDE,
}
_BOUNDS = {
    "minimum": Operator.AT_LEAST,
    "maximum": Operator.AT_MOST,
    "exclusiveMinimum": Operator.ABOVE,
    "exclusiveMaximum": Operator.BELOW,
}
_LENGTHS = dict.fromkeys(("minLength", "minItems"), Operator.AT_LEAST)
_LENGTHS |= dict.fromkeys(("maxLength", "maxItems"), Operator.AT_MOST)
# With the names that version 3.0 gave them.
METRICS = {
    **dict.fromkeys(("nullValues", "nullCheck", "nullCount"), Kind.NULL_VALUES),
    "missingValues": Kind.BLANK_VALUES,
    **dict.fromkeys(("invalidValues", "validValues"), Kind.INVALID_VALUES),
    **dict.fromkeys(("duplicateValues", "duplicateCount"), Kind.DUPLICATE_KEYS),
    "rowCount": Kind.ROW_COUNT,
}
_ARGUMENTS = {
    Kind.BLANK_VALUES: ("missingValues",),
    Kind.INVALID_VALUES: ("validValues", "pattern"),
    Kind.DUPLICATE_KEYS: ("properties",),
}


def option_test(option: Value, column: Value) -> Test | None:
    """The test for an entry of `logicalTypeOptions`, or None if it only modifies the others."""
    name, options = option.key, column["logicalTypeOptions"]
    if name in _LENGTHS:
        return WithinBound(_LENGTHS[name], option.number, on_length=True)
    if name in _BOUNDS:
        if all(options[key] for key in ("minimum", "maximum")):
            low, high = _bound(options["minimum"], column), _bound(options["maximum"], column)
            if type(low) is not type(high):
                raise options.mistake("the minimum and the maximum are of different types")
            if low > high:  # type: ignore[operator]
                raise options.ambiguous("the minimum is above the maximum")
        return WithinBound(_BOUNDS[name], _bound(option, column))
    if name == "pattern":
        return AllowedValues(pattern=option.raw)
    if name == "multipleOf":
        return MultipleOf(option.number)
    if name == "defaultTimezone":
        return None
    raise option.unenforced(f"there is no check for the option {name}")


def limit_of(rule: Value, kind: Kind) -> Limit:
    given = [key for key in _OPERATORS if rule[key]]
    if not given and rule["rule"] and kind is not Kind.ROW_COUNT:
        return Limit()
    if len(given) != 1:
        raise rule.ambiguous("give exactly one operator, such as mustBe")
    bounds = tuple(
        Decimal(each.flag) if each.text.lower() in ("true", "false") else each.number
        for each in rule[given[0]]
    )
    if len(bounds) != 1 + given[0].endswith("Between"):
        raise rule[given[0]].mistake(f"{given[0]} has the wrong number of values")
    if bounds[0] > bounds[-1]:
        raise rule.ambiguous("the band's lower end is above its upper end")
    if kind is Kind.SQL_RULE:
        return Limit(_OPERATORS[given[0]], bounds)
    unit = rule["unit"].text.lower() or "rows"
    in_percent = unit in ("percent", "%")
    if unit not in ("row", "rows") and (kind is Kind.ROW_COUNT or not in_percent):
        raise rule.ambiguous(f"it is unclear what the unit {unit} counts here")
    for each in () if in_percent else rule[given[0]]:
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", each.text):
            whole = each.text.replace(".", "")
            raise each.mistake(f"{each.text} is not a count of rows; did you mean {whole}?")
    return Limit(_OPERATORS[given[0]], bounds, in_percent)


def unread_arguments(rule: Value, kind: Kind) -> Iterator[Note]:
    """ODCS allows any key under `arguments`, so its schema does not catch a misspelt one."""
    known = _ARGUMENTS.get(kind, ())
    for name, given in rule["arguments"].entries.items():
        if name not in known:
            message = f"this rule does not read the argument {name:.60}{nearest(name, known)}"
            yield given.unenforced(message).note


def allowed_by(rule: Value) -> AllowedValues:
    values = rule["arguments"]["validValues"] or rule["validValues"]
    pattern = rule["arguments"]["pattern"]
    if not (values or pattern):
        raise rule.ambiguous("it gives neither validValues nor a pattern")
    if values and not values.is_list:
        raise values.mistake("validValues takes a list, as in [EUR, USD]")
    return AllowedValues(values.listed if values else None, pattern.raw or None)


def require_runnable(rule: Value, *, has_column: bool) -> None:
    placeholders = ["object", "table", *(("property", "column") if has_column else ())]
    try:
        filled_in(rule["query"].text, dict.fromkeys(placeholders, "x"))
    except QueryError as error:
        raise rule.unenforced(str(error)) from None


def _bound(option: Value, column: Value) -> Decimal | datetime | time:
    logical = column["logicalType"].text.lower()
    if logical == "time":
        found = time_of_day(option.text)
        if not found or found[1]:
            raise option.ambiguous("write the time as HH:MM:SS, with no zone")
        return found[0]
    if logical not in ("date", "timestamp") and (logical or "-" not in option.text[4:5]):
        return option.number
    default = column["logicalTypeOptions"]["defaultTimezone"]
    if default and not zone_named(default.text):
        raise default.ambiguous("name the zone in full, as in Europe/Oslo")
    moment = option.moment
    return moment if moment.tzinfo else moment.replace(tzinfo=zone_named(default.text) or UTC)
