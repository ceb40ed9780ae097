"""The part of PostgreSQL's SQL that a user's rule may use on Trino and MySQL.

sqlglot would translate much more, but often into SQL that runs and gives another answer. All that
is allowed here is compared with PostgreSQL in tests/engines/test_same_findings.py.
"""

from collections.abc import Callable
from enum import Enum, auto

from sqlglot import exp

from backstay.checks.type_names import is_integer, is_moment
from backstay.domain.errors import QueryError
from backstay.domain.shape import Field

Type = exp.DataType.Type
Node = exp.Expr

_ALWAYS = (
    *(exp.Select, exp.From, exp.Where, exp.Group, exp.Having, exp.Order, exp.Ordered, exp.Limit),
    *(exp.With, exp.CTE, exp.Subquery, exp.Union, exp.Exists, exp.Table, exp.TableAlias),
    *(exp.Alias, exp.Identifier, exp.Column, exp.Star, exp.Paren, exp.Var, exp.DataType),
    *(exp.DataTypeParam, exp.Null, exp.Boolean, exp.Literal, exp.And, exp.Or, exp.Not, exp.In),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.Case, exp.If, exp.Coalesce, exp.Nullif, exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max),
    *(exp.Abs, exp.Neg, exp.Lower, exp.Upper, exp.Length, exp.RegexpLike, exp.RowNumber),
    *(exp.CurrentDate, exp.CurrentTimestamp),
)
_AGGREGATES = exp.Count | exp.Sum | exp.Avg | exp.Min | exp.Max
_UNITS = ("second", "minute", "hour", "day", "month", "year")
_SHOWN_CHARACTERS = 80


class _Kind(Enum):
    INTEGER = auto()
    NUMBER = auto()
    TEXT = auto()
    BOOLEAN = auto()
    MOMENT = auto()


_NUMBERS = {_Kind.INTEGER, _Kind.NUMBER}


class PortableQuery:
    def __init__(self, tree: Node, field_of: Callable[[Node], Field | None], engine: str) -> None:
        self._tree, self._field_of, self._engine = tree, field_of, engine

    def rewrite(self) -> None:
        """Into SQL that means the same, and that translates well. Raises if there is none."""
        nodes = list(self._tree.walk())
        for node in nodes:
            if not self._is_allowed(node):
                raise QueryError(
                    f"{node.sql('postgres')[:_SHOWN_CHARACTERS]} may mean something else on "
                    f"{self._engine} than on PostgreSQL. Write it with the SQL that "
                    "docs/platforms.md lists, or compute it in a view that the rule reads"
                )
        for node in reversed(nodes):
            if new := self._rewritten(node):
                node.replace(exp.paren(new))

    def _is_allowed(self, node: Node) -> bool:
        match node:
            case exp.Join():
                return node.side != "FULL"
            case exp.Distinct():
                is_counted = isinstance(node.parent, exp.Count) and len(node.expressions) == 1
                return is_counted or (
                    isinstance(node.parent, exp.Select) and not node.args.get("on")
                )
            case exp.Tuple():
                return isinstance(node.parent, exp.Distinct)
            case exp.Filter():
                return isinstance(node.this, _AGGREGATES)
            case exp.Window():
                return isinstance(node.this, exp.RowNumber)
            case exp.Is():
                return isinstance(node.expression, exp.Null | exp.Boolean)
            case exp.Between():
                return not node.args.get("symmetric")
            case exp.Like() | exp.ILike() | exp.RegexpILike():
                return node.expression.is_string and not isinstance(node.parent, exp.Escape)
            case exp.Trim():
                return not node.expression and not node.args.get("position")
            case exp.Interval():
                is_whole = node.name.strip().lstrip("-").isdigit() and _unit(node) in _UNITS
                return is_whole and isinstance(node.parent, exp.Add | exp.Sub)
            case exp.Add() | exp.Sub() if isinstance(node.expression, exp.Interval):
                return self._kind(node.this) is _Kind.MOMENT
            case exp.Add() | exp.Sub() | exp.Mul() | exp.Div():
                return self._operands(node) <= _NUMBERS
            case exp.Mod():
                return self._operands(node) == {_Kind.INTEGER}
            case exp.DPipe():
                return self._operands(node) == {_Kind.TEXT}
            case exp.Round():  # With one argument, the engines break a float's ties differently.
                return bool(node.args.get("decimals"))
            case exp.Extract():
                return _unit(node) in _UNITS[1:] and self._kind(node.expression) is _Kind.MOMENT
            case exp.TimestampTrunc():
                return _unit(node) in _UNITS[2:]
            case exp.Cast() if type(node) is exp.Cast:
                return self._can_cast(node.this, node.to)
        return type(node) in _ALWAYS

    def _can_cast(self, value: Node, to: exp.DataType) -> bool:
        kind = self._kind(value)
        if to.is_type(Type.DATE, Type.TIMESTAMP, Type.TIMESTAMPTZ):
            return value.is_string or (kind is _Kind.MOMENT and to.is_type(Type.DATE))
        if to.is_type(Type.INT, Type.BIGINT):
            return kind in (_Kind.INTEGER, _Kind.BOOLEAN)
        if to.is_type(Type.TEXT):
            return kind in (_Kind.INTEGER, _Kind.TEXT)
        is_plain = to.is_type(Type.DOUBLE, Type.DECIMAL) and not to.expressions
        return is_plain and kind in _NUMBERS

    def _rewritten(self, node: Node) -> Node | None:
        match node:
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                value = exp.paren(node.this) if node.expression.this else exp.not_(node.this)
                holds = exp.Coalesce(this=value, expressions=[exp.false()])
                return exp.not_(holds) if node.args.get("negate") else holds
            case exp.Between():
                low, high = node.args["low"], node.args["high"]
                return exp.and_(node.this >= low, node.this <= high)
            case exp.LT() | exp.LTE() | exp.GT() | exp.GTE() if self._is_backwards(node):
                # The dialect knows of types and of NaN where the column comes first.
                mirrored = {exp.LT: exp.GT, exp.LTE: exp.GTE, exp.GT: exp.LT, exp.GTE: exp.LTE}
                return mirrored[type(node)](this=node.expression, expression=node.this)
            case exp.Like() | exp.ILike():  # On Trino, a backslash would be no escape.
                return exp.Escape(this=node.copy(), expression=exp.Literal.string("\\"))
            case exp.RegexpILike():
                pattern = exp.Literal.string(f"(?i){node.expression.name}")
                return exp.RegexpLike(this=node.this, expression=pattern)
            case exp.Div() if self._kind(node) is _Kind.INTEGER:
                rest = exp.Mod(this=exp.paren(node.this), expression=exp.paren(node.expression))
                whole = exp.paren(exp.Sub(this=node.this, expression=rest))
                return exp.cast(_quotient(whole, node.expression), Type.BIGINT)
            case exp.Div():  # A quotient of decimals would keep only their scale.
                return _quotient(exp.cast(node.this, Type.DOUBLE), node.expression)
            case exp.Round():
                exact = exp.cast(node.this, "decimal(38, 12)")
                return exp.Round(this=exact, decimals=node.args["decimals"])
        return None

    def _is_backwards(self, node: exp.Binary) -> bool:
        return bool(self._field_of(node.expression)) and not self._field_of(node.this)

    def _operands(self, node: exp.Binary) -> set[_Kind | None]:
        return {self._kind(node.this), self._kind(node.expression)}

    def _kind(self, node: Node) -> _Kind | None:
        """Of the type that it has in PostgreSQL, if that can be told."""
        if field := self._field_of(node):
            return _kind_of(field)
        match node:
            case exp.Literal():
                return _Kind.TEXT if node.is_string else _number(node.is_int)
            case exp.Column():
                aliases = [a for a in self._tree.find_all(exp.Alias) if a.alias == node.name]
                before = [each for each in aliases if each.parent_select is not node.parent_select]
                return self._common([each.this for each in before])
            case exp.Select():
                return self._common(node.selects)
            case exp.Sum():  # That of bigints is a numeric.
                field = self._field_of(node.this)
                is_wide = isinstance(node.this, exp.Column) and not field
                is_wide = is_wide or bool(field and field.type.startswith("bigint"))
                return _number(self._kind(node.this) is _Kind.INTEGER and not is_wide)
            case exp.Add() | exp.Sub() if isinstance(node.expression, exp.Interval):
                return _Kind.MOMENT
            case exp.Add() | exp.Sub() | exp.Mul() | exp.Div() | exp.Mod() | exp.Nullif():
                return self._common([node.this, node.expression])
            case exp.Coalesce():
                return self._common([node.this, *node.expressions])
            case exp.Case():
                results = [each.args["true"] for each in node.args["ifs"]]
                return self._common([*results, node.args.get("default") or exp.null()])
            case exp.Cast():
                return _kind_of_cast(node.to)
            case exp.Paren() | exp.Subquery() | exp.Alias() | exp.Filter() | exp.Window():
                return self._kind(node.this)
            case exp.Min() | exp.Max() | exp.Abs() | exp.Neg():
                return self._kind(node.this)
            case exp.Count() | exp.Length() | exp.RowNumber():
                return _Kind.INTEGER
            case exp.Avg() | exp.Round() | exp.Extract():
                return _Kind.NUMBER
            case exp.Lower() | exp.Upper() | exp.Trim() | exp.DPipe():
                return _Kind.TEXT
            case exp.CurrentDate() | exp.CurrentTimestamp() | exp.TimestampTrunc():
                return _Kind.MOMENT
            case exp.Predicate() | exp.Connector() | exp.Not() | exp.Boolean():
                return _Kind.BOOLEAN
        return None

    def _common(self, nodes: list[Node]) -> _Kind | None:
        kinds = {self._kind(each) for each in nodes if not isinstance(each, exp.Null)}
        return _Kind.NUMBER if kinds == _NUMBERS else kinds.pop() if len(kinds) == 1 else None


def _quotient(above: Node, below: Node) -> Node:
    return exp.Div(this=above, expression=below.copy(), typed=True)


def _unit(node: Node) -> str:
    return (node.text("unit") or node.name).lower().removesuffix("s")


def _number(is_whole: bool) -> _Kind:
    return _Kind.INTEGER if is_whole else _Kind.NUMBER


def _kind_of(field: Field) -> _Kind | None:
    if field.own_type == "boolean" or field.category == "B":
        return _Kind.BOOLEAN
    if field.category == "N":
        return _number(is_integer(field.type))
    if field.category in "SE":
        return _Kind.TEXT
    return _Kind.MOMENT if is_moment(field.type) else None


def _kind_of_cast(to: exp.DataType) -> _Kind:
    if to.is_type(*exp.DataType.NUMERIC_TYPES):
        return _number(to.is_type(*exp.DataType.INTEGER_TYPES))
    return _Kind.TEXT if to.is_type(Type.TEXT) else _Kind.MOMENT
