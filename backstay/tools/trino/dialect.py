"""What Trino needs otherwise than sqlglot would write it."""

import math
from datetime import datetime

from sqlglot import exp

from backstay.checks.type_names import is_text, is_zoned, without_modifier
from backstay.tools.live.dialect import Dialect, Node, Type


class Trino(Dialect):
    name = "trino"

    def as_text(self, node: Node) -> str:
        value, field = self.sql(node), self.field_of(node)
        if field is None:
            return f"CAST({value} AS VARCHAR)"
        if self.is_float(node):  # A cast would give 1.5E0.
            plain = f"regexp_replace(format('%s', {value}), '\\.0$')"
            return f"IF({value} IS NOT NULL, {plain})"
        if without_modifier(field.type) == "character":
            return f"rtrim(CAST({value} AS VARCHAR))"
        if field.type == "bytea":
            return f"'\\x' || lower(to_hex({value}))"
        if field.type == "json" or field.category in "AC":
            return f"json_format(CAST({value} AS JSON))"
        return value if is_text(field.type) else f"CAST({value} AS VARCHAR)"

    def as_timestamp(self, value: str) -> str:
        return f"CAST({value} AS TIMESTAMP(6))"

    def timestamp(self, moment: datetime) -> str:
        text = moment.replace(tzinfo=None).isoformat(" ", "microseconds")
        return f"TIMESTAMP '{text}{' UTC' * bool(moment.tzinfo)}'"

    def from_local(self, value: str, zone: str) -> str:
        return f"with_timezone({value}, {self.string(zone)})"

    def to_local(self, value: str, zone: str) -> str:
        return self.as_timestamp(f"at_timezone({value}, {self.string(zone)})")

    def epoch(self, node: Node) -> str:
        return f"to_unixtime(CAST({self.sql(node)} AS TIMESTAMP(6) WITH TIME ZONE))"

    def matches(self, value: str, pattern: str) -> str:
        return f"regexp_like({value}, {pattern})"

    def is_nan(self, value: str) -> str:
        return f"is_nan({value})"

    def float_literal(self, number: float, is_single: bool) -> str | None:
        if math.isnan(number):
            return None
        return f"{'REAL' if is_single else 'DOUBLE'} '{str(number).replace('inf', 'Infinity')}'"

    def own_rule(self, node: Node) -> str | None:
        match node:
            case exp.Anonymous() if node.name.lower() == "cardinality":
                return f"cardinality({self.sql(node.expressions[0])})"
            case exp.Filter() if isinstance(node.this, exp.Count) and node.this.this.is_star:
                return f"count_if({self.sql(node.expression.this)})"
            case exp.TimestampTrunc() if node.text("unit").lower() == "day":
                return self._local_day(node.this)
            case exp.Avg():  # That of a decimal would be rounded to the decimal's own scale.
                return f"avg(CAST({self.sql(node.this)} AS DOUBLE))"
            case exp.TryCast() if not node.to.expressions:  # A bare one has only milliseconds.
                zone = {Type.TIMESTAMP: "", Type.TIMESTAMPTZ: " WITH TIME ZONE"}.get(node.to.this)
                if zone is not None:
                    return f"TRY_CAST({self.sql(node.this)} AS TIMESTAMP(6){zone})"
        return None

    def _local_day(self, node: Node) -> str | None:
        """On a large table, this takes a quarter less time than date_trunc."""
        field = self.field_of(node.this) if isinstance(node, exp.AtTimeZone) else None
        if not (field and is_zoned(field.type)):
            return None
        local = f"at_timezone({self.sql(node.this)}, {self.sql(node.args['zone'])})"
        return self.as_timestamp(f"CAST({local} AS DATE)")

    @staticmethod
    def folded(name: exp.Identifier) -> str:
        return name.name.lower()
