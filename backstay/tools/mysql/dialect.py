"""What MySQL needs otherwise than sqlglot would write it."""

import math
from datetime import datetime

from sqlglot import exp

from backstay.checks.literals import NUMBER
from backstay.checks.type_names import is_moment, is_number
from backstay.domain.shape import Field
from backstay.tools.live.dialect import Dialect, Node, Type

# The connection's. It tells apart letter case, accents and trailing spaces, as a model does.
COLLATION = "utf8mb4_0900_bin"

_FINITE_NUMBER = "^" + NUMBER.pattern.replace("|inf|infinity|nan", "") + r"\z"
_PERIODS = {"day": "%Y-%m-%d", "hour": "%Y-%m-%d %H:00:00"}
_PERIODS |= {"month": "%Y-%m-01", "year": "%Y-01-01"}
_INTEGER_BITS = {Type.SMALLINT: 16, Type.INT: 32, Type.BIGINT: 64}


class MySql(Dialect):
    name = "mysql"

    def as_text(self, node: Node) -> str:
        field = self.field_of(node)
        if field and field.type == "bytea":
            return f"CONCAT({self.string(chr(92) + 'x')}, LOWER(HEX({self.sql(node)})))"
        if field and field.category in "SE":
            return self._column(node.unnest(), field) or self.sql(node)
        return f"CAST({self.sql(node)} AS CHAR)"

    def as_timestamp(self, value: str) -> str:
        return f"CAST({value} AS DATETIME(6))"

    def timestamp(self, moment: datetime) -> str:
        """Backstay's session is in UTC, but a patch is read in sessions of any zone."""
        if moment.tzinfo and 0 < moment.timestamp() < 2**31:
            return f"FROM_UNIXTIME({moment.timestamp():.6f})"
        return f"TIMESTAMP '{moment.replace(tzinfo=None).isoformat(' ', 'microseconds')}'"

    def from_local(self, value: str, zone: str) -> str:
        return value if zone == "UTC" else f"CONVERT_TZ({value}, {self.string(zone)}, '+00:00')"

    def to_local(self, value: str, zone: str) -> str:
        return value if zone == "UTC" else f"CONVERT_TZ({value}, '+00:00', {self.string(zone)})"

    def epoch(self, node: Node) -> str:
        return f"(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {self.sql(node)}) / 1e6)"

    def matches(self, value: str, pattern: str) -> str:
        return f"REGEXP_LIKE({value}, {pattern}, 'c')"

    def is_nan(self, value: str) -> str:
        return f"({value} IS NULL AND NULL)"

    def float_literal(self, number: float, is_single: bool) -> str | None:
        if not math.isfinite(number):
            return None
        return f"CAST({number!r} AS {'FLOAT' if is_single else 'DOUBLE'})"

    def own_rule(self, node: Node) -> str | None:
        match node:
            case exp.Column() if field := self.field_of(node):
                return None if _is_safe_bare(node, field) else self._column(node, field)
            case exp.Filter():
                return self._aggregate(node.this, self.sql(node.expression.this))
            case exp.Count() if isinstance(node.this, exp.Distinct):
                return self._aggregate(node, None)
            case exp.TimestampTrunc() if form := _PERIODS.get(node.text("unit").lower()):
                return f"CAST(DATE_FORMAT({self.sql(node.this)}, '{form}') AS DATETIME)"
            case exp.TryCast():
                return self._try_cast(node)
            case exp.Cast() if node.to.is_type(Type.FLOAT):
                return f"CAST({self.sql(node.this)} AS FLOAT)"
        return None

    def _column(self, node: Node, field: Field) -> str | None:
        value = self._plain(node)
        if field.category in "SE":
            return f"(CAST({value} AS CHAR CHARACTER SET utf8mb4) COLLATE {COLLATION})"
        if is_moment(field.type):  # A zero date, or one with a zero month or day, is no date.
            return f"IF(MONTH({value}) > 0 AND DAY({value}) > 0, {value}, NULL)"
        if "zerofill" in field.own_type or field.own_type.startswith(("bit", "year")):
            return f"({value} + 0)"
        return None

    def _aggregate(self, call: Node, condition: str | None) -> str:
        """MySQL has no FILTER, and its COUNT(DISTINCT a, b) leaves out rows with a null."""
        is_distinct = isinstance(call.this, exp.Distinct)
        argument = (call.this.expressions[0] if is_distinct else call.this).unnest()
        value = "1" if argument.is_star else self.sql(argument)
        if isinstance(argument, exp.Tuple):
            listed = ", ".join(map(self._in_a_key, argument.expressions))
            value = f"CAST(JSON_ARRAY({listed}) AS BINARY)"
        if condition:
            value = f"IF({condition}, {value}, NULL)"
        assert isinstance(call, exp.Func)
        return f"{call.sql_name()}({'DISTINCT ' * is_distinct}{value})"

    def _in_a_key(self, node: Node) -> str:
        """Adding zero makes -0 equal to 0."""
        return self.sql(node) + " + 0" * self.is_float(node)

    def _try_cast(self, node: exp.TryCast) -> str:
        """A cast would read the text N/A as 0, and a number that is too large as the largest."""
        value, field = self.sql(node.this), self.field_of(node.this)
        if node.to.is_type(Type.TIMESTAMP, Type.TIMESTAMPTZ):
            return self.as_timestamp(value)
        if not node.to.is_type(*exp.DataType.NUMERIC_TYPES):
            return self._plain(exp.cast(exp.Var(this=value), node.to))
        cast = f"CAST({value} AS {self._plain(node.to)})"
        if node.to.is_type(Type.DECIMAL) and len(node.to.expressions) == 2:
            digits, scale = (int(each.name) for each in node.to.expressions)
            rounded = f"ROUND(CAST({value} AS DECIMAL(65, 20)), {scale})"
            cast = f"IF(ABS({rounded}) < {10 ** (digits - scale)}, {cast}, NULL)"
        elif bits := _INTEGER_BITS.get(node.to.this):
            rounded, most = f"ROUND(CAST({value} AS DECIMAL(65, 20)))", 2 ** (bits - 1) - 1
            cast = f"IF({rounded} BETWEEN {-most - 1} AND {most}, CAST({rounded} AS SIGNED), NULL)"
        if field and is_number(field.type):
            return cast
        is_number_text = f"REGEXP_LIKE({self.sql(node.this)}, {self.string(_FINITE_NUMBER)}, 'i')"
        return f"IF({is_number_text}, {cast}, NULL)"


def _is_safe_bare(column: Node, field: Field) -> bool:
    """Where an index can be used. A zero date is below every bound, so it is left out too."""
    return is_moment(field.type) and isinstance(column.parent, exp.GTE) and column.arg_key == "this"
