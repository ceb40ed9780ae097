"""The rows whose original values a cast back may not restore.

A cast back is right only if it inverts the drift. The pairs of types for which that is certain are
listed here. For every other pair, including an extension's types, it is in doubt.
"""

from dataclasses import dataclass, replace

from backstay.checks.retypes import Using
from backstay.checks.type_names import (
    FLOAT_DIGITS,
    cuts_precision,
    is_integer,
    is_moment,
    is_number,
    is_safe_widening,
    is_text,
    length_limit,
    unlimited,
    without_modifier,
)
from backstay.checks.wrappings import ARRAY, VALUE, Wrapping, is_array
from backstay.domain.schema import Column
from backstay.playbooks.casts import base_type

_ALL = f"num_nulls({VALUE}) = 0"
_TEXT = Column("", "text")
_LOSSLESS = {("jsonb", "json"), ("cidr", "inet"), ("money", "numeric")}


@dataclass(frozen=True)
class Loss:
    # Completes a sentence that starts with the column's name.
    why: str
    # SQL on one value.
    where: str = _ALL

    def of(self, value: str) -> "Loss":
        return replace(self, where=self.where.replace(VALUE, value))


def loss_in(
    old: Column, new: Column, wrapping: Wrapping | None, using: Using | None
) -> Loss | None:
    """`using` is None without an audit trail. The usual clauses for the two types are assumed."""
    if using is Using.COMPUTES:
        return Loss(
            "was recomputed by the drift's USING clause, or passed through a third type, which a "
            "cast does not invert"
        )
    if wrapping and _is_textual(old) and using is not Using.WRAPS:
        return Loss(
            f"is taken out of its {new.type}, but the rows cannot show how the drift put it in"
        )
    if wrapping is ARRAY:
        return (loss := _between(old, _element(new), Using.CASTS)) and loss.of(f"{VALUE}[1]")
    if wrapping:
        loss = _between(old, _TEXT, using and Using.CASTS)
        if loss and is_moment(_type(old)):  # JSON itself prints a T before the time.
            return loss.of(f"replace({wrapping.unwrap}, 'T', ' ')")
        return loss and loss.of(wrapping.unwrap)
    return _between(old, new, using)


def _between(old: Column, new: Column, using: Using | None) -> Loss | None:
    if is_array(old) and is_array(new):
        if not (loss := _between(_element(old), _element(new), using)):
            return None
        where = loss.of("backstay_element").where
        return Loss(
            loss.why, f"EXISTS (SELECT FROM unnest({VALUE}) backstay_element WHERE {where})"
        )
    before, after = _type(old), _type(new)
    if before == after or is_safe_widening(before, after):
        return None
    if _is_textual(new):
        return _cut_short(before, after) or _as_text(old, using)
    if _is_textual(old):
        return _parsed(new, using)
    if cuts_precision(before, after) or (before in FLOAT_DIGITS and after.startswith("numeric")):
        return Loss(f"may have lost precision in the change to {new.type}")
    is_certain = (
        (is_number(before) and is_number(after))
        or (is_moment(before) and is_moment(after))
        or (before == "boolean" and is_integer(after))
        or (before, without_modifier(after)) in _LOSSLESS
        or (old.labels is not None and not is_array(old) and new.labels is not None)
    )
    why = f"may have been altered by the change to {new.type}, in a way that no cast inverts"
    return None if is_certain else Loss(why)


def _cut_short(before: str, after: str) -> Loss | None:
    limit, pads = length_limit(after), unlimited(after) == "bpchar"
    if pads and is_text(before) and unlimited(before) != "bpchar":
        return Loss(f"lost any spaces at its end in the change to {after}")
    if limit and limit < (length_limit(before) or limit + 1):
        why = "fills its new limit, so the drift may have cut it short"
        return Loss(why, f"length({VALUE}) = {limit}")
    return None


def _as_text(old: Column, using: Using | None) -> Loss | None:
    """A cast to text keeps everything. `to_char`, `encode` and their like leave other text."""
    before, text = _type(old), f"CAST({VALUE} AS text)"
    has_one_reading = is_number(before) or before in ("boolean", "uuid", "date")
    is_label = old.labels is not None and not is_array(old)
    if using is Using.CASTS or _is_textual(old) or has_one_reading or is_label:
        return None
    why = f"is not written as {old.type} prints it, so the drift may have left a part of it out"
    if is_moment(before):
        where = rf"{text} !~ '\d:\d\d:\d\d|infinity'"
        if "(0)" not in before:
            # No cast prints a T or a Z, and a format that does may have left out the fraction.
            where += rf" OR {text} ~ '\dT\d|\dZ' AND {text} !~ ':\d\d\.\d'"
        return Loss(why, where)
    if before in ("json", "jsonb"):
        why = "is a bare JSON value, which may have been a JSON string before the drift"
        return Loss(why, rf"""{text} !~ '^\s*[[{{"]'""")
    return Loss(why, f"CAST(CAST({text} AS {before}) AS text) <> {text}")


def _parsed(new: Column, using: Using | None) -> Loss | None:
    if new.labels is not None and not is_array(new):
        return None
    if _type(new) == "json":  # It keeps its text as it is.
        why = "is a JSON string, whose quotes the drift may have added"
        return None if using else Loss(why, f"json_typeof({VALUE}) = 'string'")
    return Loss(
        f"comes back as {new.type} prints it. Whatever the drift took from its spelling, such as "
        "leading zeros or spaces, is gone"
    )


def _type(column: Column) -> str:
    return base_type(column) + "[]" * is_array(column)


def _element(column: Column) -> Column:
    return Column(column.name, base_type(column), labels=column.labels)


def _is_textual(column: Column) -> bool:
    return is_text(name := _type(column)) or name.rpartition(".")[2] == "citext"
