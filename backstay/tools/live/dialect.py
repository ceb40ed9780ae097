"""PostgreSQL's SQL in another engine's dialect, with the meaning that it has in PostgreSQL.

sqlglot translates the syntax. The rules here, and in each engine's subclass, cover what it would
leave with another meaning, and many of them depend on a column's type.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import ClassVar

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope

from backstay.checks.literals import as_boolean, as_moment
from backstay.checks.type_names import FLOAT_DIGITS, is_moment, is_number, is_zoned
from backstay.domain.errors import OutOfTimeError, QueryError
from backstay.domain.schema import TableName
from backstay.domain.shape import Engine, Field, Shape
from backstay.tools.live.portable import PortableQuery

Type = exp.DataType.Type
Node = exp.Expr

_POSTGRES = "postgres"
_FIELD = "field"
_MOST_DIGITS = 38


class Dialect(ABC):
    # As sqlglot calls it.
    name: ClassVar[str]

    def __init__(self, shape_of: Callable[[TableName], Shape]) -> None:
        self._shape_of = shape_of
        self._fields: list[Field] = []
        # The zones that the last query converts between.
        self.zones: set[str] = set()

    def render(self, query: str, *, rule_in: str = "", is_for_people: bool = False) -> str:
        """`rule_in` marks a user's rule, and is the schema of the tables that name none.

        In SQL for people, a bare column stays bare.
        """
        self._fields, self.zones = [], set()
        try:
            tree = sqlglot.parse_one(query, read=_POSTGRES)
            self._note_fields(tree, rule_in, is_for_people)
            if rule_in:
                PortableQuery(tree, self.field_of, Engine(self.name).label).rewrite()
            return self.sql(tree, pretty=is_for_people)
        except SqlglotError as error:
            problem = str(error).splitlines()[0][:200]
            raise QueryError(f"the query cannot be written for {self.name}: {problem}") from None
        except RecursionError:
            raise QueryError("the query is nested too deeply") from None

    def sql(self, node: Node, *, pretty: bool = False) -> str:
        def rewritten(each: Node) -> Node:
            text = self._rule(each)
            if text is None:
                return each
            is_named = isinstance(each, exp.Column) and each.arg_key == "expressions"
            is_named = is_named and isinstance(each.parent, exp.Select)
            return exp.Var(this=f"{text} AS {self._plain(each.this)}" if is_named else text)

        if node.parent and (text := self._rule(node)) is not None:
            return text
        return self._plain(node.transform(rewritten), pretty)

    def field_of(self, node: Node) -> Field | None:
        number = node.unnest().meta.get(_FIELD)
        return None if number is None else self._fields[number]

    def is_float(self, node: Node) -> bool:
        return bool((field := self.field_of(node)) and field.type in FLOAT_DIGITS)

    def string(self, text: str) -> str:
        return self._plain(exp.Literal.string(text))

    def _plain(self, node: Node, pretty: bool = False) -> str:
        return node.sql(
            self.name, comments=False, pretty=pretty, unsupported_level=ErrorLevel.IMMEDIATE
        )

    @abstractmethod
    def as_text(self, node: Node) -> str: ...

    @abstractmethod
    def as_timestamp(self, value: str) -> str:
        """With no zone."""

    @abstractmethod
    def timestamp(self, moment: datetime) -> str:
        """A literal. If it has a zone, that is UTC."""

    @abstractmethod
    def from_local(self, value: str, zone: str) -> str: ...

    @abstractmethod
    def to_local(self, value: str, zone: str) -> str: ...

    @abstractmethod
    def epoch(self, node: Node) -> str:
        """The seconds since 1970, as a double."""

    @abstractmethod
    def matches(self, value: str, pattern: str) -> str: ...

    @abstractmethod
    def is_nan(self, value: str) -> str: ...

    @abstractmethod
    def float_literal(self, number: float, is_single: bool) -> str | None:
        """None if the engine has no such number."""

    @abstractmethod
    def own_rule(self, node: Node) -> str | None:
        """The SQL for a node that this engine needs otherwise than sqlglot would write it."""

    def _rule(self, node: Node) -> str | None:
        if (own := self.own_rule(node)) is not None:
            return own
        match node:
            case exp.ByteString():  # A string with backslashes.
                return self.string(node.name)
            case exp.Cast() if not isinstance(node, exp.TryCast):
                return self._cast(node.this, node.to)
            case exp.AtTimeZone():
                return self._at_time_zone(node.this.unnest(), text_of(node.args["zone"]) or "")
            case exp.Extract() if node.name.lower() == "epoch":
                return self.epoch(node.expression)
            case exp.Anonymous() if node.name.lower() == "isfinite":
                return f"({self.sql(node.expressions[0])} IS NOT NULL)"
            case exp.Anonymous() if node.name.lower() == "regexp_matches":
                return self.matches(*map(self.sql, node.expressions))
            case exp.RegexpLike():
                return self.matches(self.sql(node.this), self.sql(node.expression))
            case exp.Trim():  # Trino's would take tabs and line ends too.
                return f"TRIM(BOTH ' ' FROM {self.sql(node.this)})"
            case exp.In() if node.expressions:
                return self._among(node.this, node.expressions)
            case exp.EQ():
                return self._equal(node.this, node.expression)
            case exp.NEQ() | exp.LT() | exp.LTE() | exp.GT() | exp.GTE():
                return self._compared(node)
        return None

    def _cast(self, value: Node, to: exp.DataType) -> str | None:
        text, field = text_of(value), self.field_of(value)
        if to.is_type(Type.TEXT, Type.JSONB) or (to.is_type(Type.VARCHAR) and not to.expressions):
            return self.as_text(value)
        if to.is_type(Type.TIMESTAMP, Type.TIMESTAMPTZ) and text is not None:
            return self._moment(text, to.is_type(Type.TIMESTAMPTZ))
        if to.is_type(Type.TIMESTAMP):
            return self.as_timestamp(self.sql(value))
        if to.is_type(Type.DECIMAL) and not to.expressions:
            # Elsewhere, a bare numeric has no decimals.
            if field and is_number(field.type) and field.type not in FLOAT_DIGITS:
                return self.sql(value)
            return f"CAST({self.sql(value)} AS DECIMAL(38, 12))"
        return None

    def _moment(self, text: str, has_zone: bool) -> str:
        if not (moment := as_moment(text)):
            raise QueryError("a value is not a date or timestamp")
        if not has_zone:
            return self.timestamp(moment.replace(tzinfo=None))
        return self.timestamp(moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC))

    def _at_time_zone(self, value: Node, zone: str) -> str:
        self.zones.add(zone)
        field = self.field_of(value)
        is_local = isinstance(value, exp.Cast) and value.to.is_type(Type.TIMESTAMP)
        if is_local or (field and not is_zoned(field.type)):
            return self.from_local(self.sql(value), zone)
        return self.to_local(self.sql(value), zone)

    def _equal(self, left: Node, right: Node) -> str | None:
        if isinstance(left, exp.Tuple) and isinstance(right, exp.Tuple):
            # As single conditions, a join on them can use a hash table.
            pairs = zip(left.expressions, right.expressions, strict=True)
            return "({})".format(" AND ".join(f"{self.sql(a)} = {self.sql(b)}" for a, b in pairs))
        if isinstance(right, exp.Any) and (array := right.find(exp.Array)):
            return self._among(left, array.expressions)
        return self._among(left, [right]) if self._needs_type(left, right) else None

    def _compared(self, node: exp.Binary) -> str | None:
        """PostgreSQL puts NaN above every number, and gives a string the type of what it meets."""
        left, right = node.this, node.expression
        is_above = isinstance(node, exp.GT | exp.GTE) and self.is_float(left)
        if not (is_above or self._needs_type(left, right)):
            return None
        other = exp.Var(this=self._literal(right, self.field_of(left)) or "NULL")
        compared = self._plain(type(node)(this=exp.Var(this=self.sql(left)), expression=other))
        return f"({compared} OR {self.is_nan(self.sql(left))})" if is_above else compared

    def _needs_type(self, column: Node, other: Node) -> bool:
        field = self.field_of(column)
        return bool(field and field.category != "S" and text_of(other) is not None)

    def _among(self, left: Node, values: list[Node]) -> str:
        field, own = self.field_of(left), self.sql(left)
        if field and field.category not in "NBD":
            own, field = self.as_text(left), None
        literals = list(filter(None, (self._literal(value, field) for value in values)))
        parts = [f"{own} IN ({', '.join(literals)})"] if literals else []
        if self.is_float(left) and any((text_of(v) or "").strip().lower() == "nan" for v in values):
            parts.append(self.is_nan(own))
        return f"({' OR '.join(parts) or f'{own} IS NULL AND NULL'})"

    def _literal(self, value: Node, field: Field | None) -> str | None:
        """A string as a value of the column's type. None if no value of that type equals it."""
        if field is None or (text := text_of(value)) is None:
            return self.sql(value)
        if field.category == "N":
            return self._number(text, field)
        if field.category == "B":
            return {True: "TRUE", False: "FALSE", None: None}[as_boolean(text)]
        if is_moment(field.type):
            return self._moment(text, is_zoned(field.type))
        return (
            f"CAST({self.string(text)} AS TIME(6))" if field.category == "D" else self.string(text)
        )

    def _number(self, text: str, field: Field) -> str | None:
        try:
            number = Decimal(text)
        except ArithmeticError:
            return None
        if field.type in FLOAT_DIGITS:
            return self.float_literal(float(number), field.type == "real")
        if not number.is_finite() or abs(number.adjusted()) >= _MOST_DIGITS:
            return None
        return f"{number:f}"

    def _note_fields(self, tree: Node, schema: str, is_for_people: bool) -> None:
        """Marks each column that comes straight from a table with its field."""
        for scope in traverse_scope(tree):
            for source in scope.sources.values():
                if isinstance(source, exp.Table) and source.name and schema and not source.db:
                    source.set("db", exp.to_identifier(schema, quoted=True))
            for column in scope.columns:
                is_bare = is_for_people and isinstance(column.parent, exp.Select | exp.Alias)
                if _FIELD in column.meta or is_bare:
                    continue
                if field := self._traced(scope, column.table, column.name):
                    column.meta[_FIELD] = len(self._fields)
                    self._fields.append(field)
        for common in tree.find_all(exp.CTE):
            common.set("materialized", None)

    def _traced(self, scope: Scope, table: str, name: str) -> Field | None:
        sources = {alias: source for alias, (_, source) in scope.selected_sources.items()}
        found = [self._in(each, name) for alias, each in sources.items() if table in ("", alias)]
        return next(filter(None, found), None)

    def _in(self, source: object, name: str) -> Field | None:
        if isinstance(source, exp.Table) and source.db and not source.catalog:
            try:
                return self._shape_of(TableName(source.db, source.name)).field(name)
            except OutOfTimeError:
                raise
            except QueryError:
                return None  # The engine will say what is wrong with the table.
        if isinstance(source, Scope) and isinstance(query := source.expression, exp.Select):
            for each in query.selects:
                if each.is_star:
                    return self._traced(source, "", name)
                if each.alias_or_name == name and isinstance(own := each.unalias(), exp.Column):
                    return self._traced(source, own.table, own.name)
        return None

    @classmethod
    def table_sql(cls, name: TableName) -> str:
        return exp.table_(name.name, name.schema, quoted=True).sql(cls.name)

    @classmethod
    def as_postgres(cls, query: str, database: str, schema: str) -> str | None:
        """A view's or a dbt model's query, good enough to follow its columns but not to run."""
        with suppress(SqlglotError, RecursionError):
            tree = sqlglot.parse_one(query, read=cls.name)
            own = {common.alias.lower() for common in tree.find_all(exp.CTE)}
            for name in tree.find_all(exp.Identifier):
                name.set("this", cls.folded(name))
                name.set("quoted", True)
            for table in tree.find_all(exp.Table):
                if table.catalog not in ("", database):
                    return None  # Its name could be taken for that of a table in this catalog.
                table.set("catalog", None)
                if table.name and not table.db and table.name.lower() not in own:
                    table.set("db", exp.to_identifier(schema, quoted=True))
            for column in tree.find_all(exp.Column):
                column.set("db", None)
                column.set("catalog", None)
            return tree.sql(_POSTGRES, unsupported_level=ErrorLevel.IGNORE)
        return None

    @staticmethod
    def folded(name: exp.Identifier) -> str:
        """As the engine's catalog spells it."""
        return name.name


def text_of(node: Node) -> str | None:
    """The text of a string literal."""
    return node.name if node.is_string or isinstance(node, exp.ByteString) else None
