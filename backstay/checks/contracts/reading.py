"""An ODCS v3 file as a contract: its rules, and a note on each clause that gives no rule."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import PurePath

from backstay.checks.contracts import quality
from backstay.checks.contracts.document import Value, read_document
from backstay.checks.contracts.goals import read_goals, read_handling
from backstay.checks.contracts.options import SEVERITIES, Options, blanks_in, misplaced, near_misses
from backstay.checks.contracts.references import ContractElements
from backstay.checks.contracts.standard import mistakes_in
from backstay.checks.contracts.timing import timing_of
from backstay.checks.contracts.yaml_file import MAX_CHARACTERS, MistakeError
from backstay.domain.contract import (
    AllowedValues,
    ColumnExists,
    Contract,
    ContractTable,
    Limit,
    NotBlank,
    Note,
    OfType,
    Query,
    References,
    RowCount,
    Rule,
    Server,
    TeamMember,
    Test,
    Unique,
)
from backstay.domain.finding import Severity, stable_id
from backstay.domain.kind import Kind
from backstay.domain.repair import Tier
from backstay.domain.shape import Engine

MAX_RULES = 50_000

_NO_ROWS = Limit()


def read_contract(file: str, text: str) -> Contract:
    """Never raises. A contract with a mistake among its notes must not be enforced."""
    reader, contract = _Reader(), Contract(file)
    try:
        root = read_document(file, text)
        reader.notes += [mistake.note for mistake in mistakes_in(root)]
        if not reader.notes:
            contract = reader.contract(root)
    except MistakeError as error:
        reader.notes.append(error.note)
    notes = sorted(dict.fromkeys(reader.notes), key=lambda note: note.clause.line)
    return replace(contract, notes=tuple(notes))


class _TooLargeError(MistakeError):
    """No further clause is read."""


class _Reader:
    def __init__(self) -> None:
        self.notes: list[Note] = []
        self._rules: dict[str, list[Rule]] = defaultdict(list)
        self._count = 0

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Records a problem in one clause as a note, so that the other clauses are still read."""
        try:
            yield
        except _TooLargeError:
            raise
        except MistakeError as error:
            self.notes.append(error.note)

    def contract(self, root: Value) -> Contract:
        self._elements = elements = ContractElements(root)
        options, review, members = self._options(Options(), root), None, []
        with self.noting():
            if date := options.given.get("reviewDate"):
                review = date.moment.date(), date.clause
        team = root["team"]
        for member in team if team.is_list else team["members"]:
            with self.noting():
                members.append(_member(member))
        _require_few_inherited(root, len(elements.tables))
        inner = {name: self._options(options, table) for name, table in elements.tables.items()}
        for name, table in elements.tables.items():
            self._table(name, table, inner[name])
        for level in root["slaProperties"]:
            with self.noting():
                self._service_level(level, level["element"] or root["slaDefaultElement"], inner)
        tables = []
        for name in elements.tables:
            given = inner[name].given.get("tier")
            tier = given.one_of({each.value: each for each in Tier}) if given else None
            rules = _with_unique_names(self._rules[name])
            governed = ContractTable(name, rules, elements.keys[name], tier)
            with self.noting():
                governed = replace(governed, handling=read_handling(inner[name], elements, name))
                goals = read_goals(inner[name], elements, name, governed.keys, self.noting)
                governed = replace(governed, goals=goals)
            tables.append(governed)
        return Contract(
            root.file,
            root["name"].text or PurePath(root.file).name.partition(".")[0],
            root["id"].text,
            root["status"].text.lower() or "active",
            tuple(tables),
            tuple(map(_server, root["servers"])),
            tuple(members),
            review,
        )

    def _options(self, outer: Options, element: Value) -> Options:
        for entry, name in near_misses(element):
            message = f"Backstay does not read this property; did you mean {name}?"
            self.notes.append(entry.unenforced(message).note)
        options = outer.within(element)
        if element["criticalDataElement"].flag and not options.severity:
            return replace(options, is_critical=True)
        return options

    def _add(
        self,
        table: str,
        columns: tuple[str, ...],
        clause: Value,
        options: Options,
        test: Test,
        limit: Limit = _NO_ROWS,
    ) -> None:
        is_entry = clause.key in ("quality", "slaProperties", "relationships")
        own = (clause[key].text for key in ("id", "name", "metric", "rule", "property") if is_entry)
        # By its text, so that a new query is a new rule wherever it stands.
        unnamed = (
            f"query {stable_id(test.sql.split())[:6]}" if isinstance(test, Query) else clause.key
        )
        stated = SEVERITIES.get(clause["severity"].text.lower()) if is_entry else None
        if is_entry and clause["severity"].text and not stated:
            message = f"this severity is not read; write one of {', '.join(SEVERITIES)}"
            self.notes.append(clause["severity"].unenforced(message).note)
        has_blanks = test.kind is not Kind.NULL_VALUES and len(columns) == 1
        blanks = options.blanks if has_blanks else frozenset()
        missing = clause["arguments"]["missingValues"]
        if test.kind is Kind.BLANK_VALUES and missing.listed:
            blanks |= blanks_in(missing, missing.listed)
        rule = Rule(
            test.kind,
            next(filter(None, own), unnamed),
            clause.clause,
            test,
            columns,
            limit,
            blanks,
            options.move_for(test),
            stated or options.severity or (Severity.CRITICAL if options.is_critical else None),
        )
        self._rules[table].append(rule)
        self._count += 1
        if self._count > MAX_RULES:
            problem = f"the contract has more than {MAX_RULES:,} rules; split it into several files"
            raise _TooLargeError(clause.clause, problem)

    def _table(self, name: str, table: Value, options: Options) -> None:
        for column in table["properties"]:
            self._column(name, column, self._options(options, column))
        if keys := self._elements.keys[name]:
            first = self._elements.column(name, keys[0])
            own = self._options(options, first) if len(keys) == 1 else options
            self._add(name, keys, first["primaryKey"], own, Unique())
        self._entries(name, (), table, options)

    def _column(self, table: str, column: Value, options: Options) -> None:
        def add(clause: Value, test: Test) -> None:
            self._add(table, names, clause, options, test)

        for given in misplaced(column):
            message = f"{given.key} belongs on the table, and is not read on a column"
            self.notes.append(given.unenforced(message).note)
        names = (ContractElements.name_of(column),)
        add(column["name"], ColumnExists())
        logical, physical = column["logicalType"], column["physicalType"]
        if logical or physical:
            add(physical or logical, OfType(logical.text.lower() or None, physical.text or None))
        required = column["required"] if column["required"].flag else column["primaryKey"]
        if required.flag:
            add(required, NotBlank(Kind.BLANK_VALUES if options.blanks else Kind.NULL_VALUES))
        if column["unique"].flag and names != self._elements.keys[table]:
            add(column["unique"], Unique())
        if column["enum"]:
            values = (value for entry in column["enum"] for value in entry["value"].as_typed)
            add(column["enum"], AllowedValues(frozenset(values)))
        for option in filter(None, column["logicalTypeOptions"].entries.values()):
            with self.noting():
                if test := quality.option_test(option, column):
                    add(option, test)
        for nested in filter(None, (column[key] for key in ("properties", "items", "map"))):
            message = "there is no check for what is nested within a column"
            self.notes.append(nested.unenforced(message).note)
        self._entries(table, names, column, options)

    def _entries(self, table: str, columns: tuple[str, ...], of: Value, outer: Options) -> None:
        for entry in of["quality"]:
            with self.noting():
                self._quality(table, columns, entry, self._options(outer, entry))
        for entry in of["relationships"]:
            with self.noting():
                own = columns or self._elements.columns_of(table, entry["from"])
                target, theirs = self._elements.target(entry["to"])
                if len(own) != len(theirs):
                    raise entry.mistake("`from` and `to` must name the same number of columns")
                self._add(
                    table, own, entry, self._options(outer, entry), References(target, theirs)
                )

    def _quality(self, table: str, columns: tuple[str, ...], rule: Value, options: Options) -> None:
        sort, metric = rule["type"].text.lower(), (rule["metric"] or rule["rule"]).text
        if sort == "custom":
            raise rule.unenforced(f"it is written for {rule['engine'].text}")
        if sort == "text" or not (metric or sort == "sql"):
            raise rule.ambiguous("it is given only in words; write it as a metric or as SQL")
        kind = Kind.SQL_RULE if sort == "sql" else quality.METRICS.get(metric)
        if kind is None:
            raise rule.unenforced(f"there is no check called {metric}")
        self.notes += quality.unread_arguments(rule, kind)
        test: Test = NotBlank(kind)
        if kind is Kind.SQL_RULE:
            test = Query(rule["query"].text)
            with self.noting():  # It stays a rule, so that each run says that it was not checked.
                quality.require_runnable(rule, has_column=bool(columns))
        elif kind is Kind.ROW_COUNT:
            test, columns = RowCount(), ()
        elif kind is Kind.DUPLICATE_KEYS:
            listed = self._elements.columns_of(table, rule["arguments"]["properties"])
            test, columns = Unique(), listed or columns
        elif kind is Kind.INVALID_VALUES:
            test = quality.allowed_by(rule)
        if not (columns or kind in (Kind.SQL_RULE, Kind.ROW_COUNT)):
            raise rule.ambiguous("it does not say which column it is about")
        if kind is Kind.BLANK_VALUES and not (options.blanks or rule["arguments"]["missingValues"]):
            raise rule.ambiguous("it does not say which values count as missing")
        self._add(table, columns, rule, options, test, quality.limit_of(rule, kind))

    def _service_level(self, level: Value, element: Value, inner: dict[str, Options]) -> None:
        places = self._elements.of_service_level(element)
        for table, column in chain([next(places, ("", ""))], places):
            outer = inner.get(table) or next(iter(inner.values()), Options())
            options = self._options(outer, level)
            test = timing_of(level, options)
            if test is None:
                raise level.unenforced(f"there is no check for {level['property'].text}")
            if not table:
                raise level.ambiguous("its element must be a TABLE.COLUMN of this contract")
            self._add(table, (column,), level, options, test)


def _require_few_inherited(root: Value, tables: int) -> None:
    """Each table reads the contract's goals and the like for itself, as if they were an alias."""
    for given in misplaced(root):
        if tables * len(str(given.plain(lambda _: True))) > MAX_CHARACTERS:
            problem = f"written out for each table, {given.key} has more than {MAX_CHARACTERS:,}"
            raise given.mistake(f"{problem} characters; split the contract into several files")


def _with_unique_names(rules: list[Rule]) -> tuple[Rule, ...]:
    seen, named = Counter[object](), []
    for rule in rules:
        seen[key := (rule.kind, rule.columns, rule.name)] += 1
        named.append(replace(rule, name=f"{rule.name} {seen[key]}") if seen[key] > 1 else rule)
    return tuple(named)


_ENGINES = dict.fromkeys(("postgres", "postgresql"), Engine.POSTGRES)
_ENGINES |= {"trino": Engine.TRINO, "mysql": Engine.MYSQL}


def _server(server: Value) -> Server:
    return Server(
        server["server"].text,
        _ENGINES.get(server["type"].text.lower()),
        (server["database"] or server["catalog"]).text or None,
        (server["schema"] or server["namespace"]).text or None,
        server["environment"].text or None,
    )


def _member(member: Value) -> TeamMember:
    names = tuple(filter(None, (member["username"].text, member["name"].text)))
    dates = member["dateIn"], member["dateOut"]
    joins, leaves = (each.moment.date() if each else None for each in dates)
    words = member["role"].text.lower().split()
    role = "backup" if "backup" in words else "owner" if "owner" in words else ""
    return TeamMember(names, role, joins, leaves)
