"""Seeded random DDL on a real database, against this test's own record of what it did.

TEST_SEEDS=500 runs more sequences.
"""

import copy
import itertools
import os
import random
from collections import Counter
from dataclasses import dataclass, field

import psycopg
import pytest

TYPES = ["integer", "bigint", "numeric(10,2)", "numeric(12,4)", "float8", "text", "varchar(40)"]
COLUMN_NAMES = ["a", "b", "c", "d", "e", "Mixed Case", "select", "x.y"]
STEPS = 30


@dataclass
class Column:
    name: str
    type: str
    not_null: bool = False
    default: int | None = None
    # The name of its unique constraint or index, and the name and the limit of its check.
    unique: tuple[str, str] | None = None
    check: tuple[str, int] | None = None
    replaced: bool = False


@dataclass
class Table:
    name: str
    columns: dict[int, Column] = field(default_factory=dict)
    row_security: bool = False


class Record:
    """Makes one change at a time, and remembers it. Tables and columns go by a serial number."""

    def __init__(self, seed):
        self.random, self.serial = random.Random(seed), itertools.count()
        self.tables = {number: Table(f"t{number}") for number in range(3)}
        self.pinned = {}

    def create(self):
        for table in self.tables.values():
            yield f"create table {table.name} (id int); insert into {table.name} values (1)"
            for change in [self.add_column] * 4 + [self.unique, self.check, self.default] * 2:
                yield change(table, self._any_column(table))
        self.pinned = copy.deepcopy(self.tables)

    def step(self):
        table = self.random.choice(list(self.tables.values()))
        changes = [self.add_column, self.drop_column, self.rename_column, self.retype]
        changes += [self.nullability, self.default, self.unique, self.check, self.harmless] * 2
        changes += [self.whole_table]
        column = self._any_column(table)
        return (self.random.choice(changes) if column else self.add_column)(table, column)

    def add_column(self, table, _):
        if name := self._free_name(table):
            column = Column(name, self.random.choice(TYPES))
            table.columns[next(self.serial)] = column
            return (
                f'alter table {table.name} add "{name}" {column.type}; '
                f"update {table.name} set \"{name}\" = '7'"
            )
        return None

    def drop_column(self, table, column):
        table.columns = {n: other for n, other in table.columns.items() if other is not column}
        return f'alter table {table.name} drop "{column.name}"'

    def rename_column(self, table, column):
        if name := self._free_name(table):
            before, column.name = column.name, name
            return f'alter table {table.name} rename "{before}" to "{name}"'
        return None

    def retype(self, table, column):
        column.type = self.random.choice([name for name in TYPES if name != column.type])
        alter = f'alter "{column.name}"'
        default = f", {alter} set default '{column.default}'" if column.default else ""
        return (
            f"alter table {table.name} {alter} drop default, {alter} type {column.type} "
            f'using "{column.name}"::numeric::{column.type}{default}'
        )

    def nullability(self, table, column):
        column.not_null = not column.not_null
        verb = "set" if column.not_null else "drop"
        return f'alter table {table.name} alter "{column.name}" {verb} not null'

    def default(self, table, column):
        column.default = self.random.choice([None, 1, 2])
        change = f"set default '{column.default}'" if column.default else "drop default"
        return f'alter table {table.name} alter "{column.name}" {change}'

    def unique(self, table, column):
        name = f"k{next(self.serial)}"
        earlier, column.unique = column.unique, None
        if earlier:
            drop = (
                "drop index"
                if earlier[1] == "index"
                else f"alter table {table.name} drop constraint"
            )
            return f"{drop} {earlier[0]}"
        column.unique = (name, self.random.choice(["index", "constraint"]))
        if column.unique[1] == "index":
            return f'create unique index {name} on {table.name} ("{column.name}")'
        return f'alter table {table.name} add constraint {name} unique ("{column.name}")'

    def check(self, table, column):
        name, limit = f"k{next(self.serial)}", self.random.choice([None, 20, 30])
        earlier, column.check = column.check, limit and (name, limit)
        changes = [f"drop constraint {earlier[0]}"] if earlier else []
        if limit:
            changes += [f'add constraint {name} check (length(concat("{column.name}")) < {limit})']
        return changes and f"alter table {table.name} {', '.join(changes)}"

    def whole_table(self, table, _):
        (number,) = (number for number, other in self.tables.items() if other is table)
        choice = self.random.random()
        if choice < 0.15 and len(self.tables) > 1:
            return f"drop table {self.tables.pop(number).name}"
        if choice < 0.6:
            before, table.name = table.name, f"{'u' if table.name[0] == 't' else 't'}{number}"
            return f"alter table {before} rename to {table.name}"
        table.row_security = not table.row_security
        verb = "enable" if table.row_security else "disable"
        return f"alter table {table.name} {verb} row level security"

    def harmless(self, table, column):
        name, quoted = table.name, f'"{column.name}"'
        return self.random.choice(
            [
                f"vacuum full {name}",
                f"vacuum (freeze, analyze) {name}",
                f"reindex table {name}",
                f"create index on {name} ({quoted})",
                f"comment on column {name}.{quoted} is 'x'",
                f"grant select ({quoted}) on {name} to monitor",
                f"revoke all on {name} from monitor",
                f"alter table {name} alter {quoted} set statistics {self.random.randint(1, 500)}",
                f"alter table {name} set (fillfactor = 70)",
                f"alter table {name} owner to etl",
                f"update {name} set id = id + 1",
            ]
        )

    def findings(self):
        """What a scan must report now. It also settles which column took a dropped one's place."""
        found = []
        for number, pinned in self.pinned.items():
            live = self.tables.get(number)
            changes = _differences(pinned, live) if live else [("table_dropped", None)]
            found += [(kind, pinned.name, column) for kind, column in changes]
        return Counter(found)

    def _any_column(self, table):
        return self.random.choice(list(table.columns.values()) or [None])

    def _free_name(self, table):
        taken = {column.name for column in table.columns.values()}
        return self.random.choice([name for name in COLUMN_NAMES if name not in taken] or [None])


def _differences(pinned, live):
    if live.name != pinned.name:
        yield "table_renamed", None
    if live.row_security != pinned.row_security:
        yield "row_security_changed", None
    added = {c.name: n for n, c in live.columns.items() if n not in pinned.columns}
    for number, old in pinned.columns.items():
        if number not in live.columns and old.name in added:
            live.columns[number] = live.columns.pop(added.pop(old.name))
            live.columns[number].replaced = True
        new = live.columns.get(number)
        if new is None or new.replaced:
            yield "column_replaced" if new else "column_dropped", old.name
            continue
        for kind, attribute in [
            ("column_renamed", "name"),
            ("type_changed", "type"),
            ("nullability_changed", "not_null"),
            ("default_changed", "default"),
        ]:
            if getattr(old, attribute) != getattr(new, attribute):
                yield kind, old.name
        limits = [column.check and column.check[1] for column in (old, new)]
        for before, after in [(bool(old.unique), bool(new.unique)), limits]:
            if (before or None) != (after or None):
                verb = "changed" if before and after else "dropped" if before else "added"
                yield f"constraint_{verb}", None
    yield from (("column_added", name) for name in added)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", "25"))))
def test_findings_match_the_record(seed, database, cli):
    record, done, source = Record(seed), [], ("--source", database.url("monitor"))

    def run(statements):
        with psycopg.connect(database.url(), autocommit=True) as connection:
            for statement in filter(None, statements):
                done.append(statement)
                connection.execute(statement)

    def scan():
        done.append("-- scan")
        found = cli.json("scan", *source)["findings"]
        actual, expected = (
            Counter((f["kind"], f["table"], f["column"]) for f in found),
            record.findings(),
        )
        assert (actual - expected, expected - actual) == ({}, {}), ";\n".join(done)
        return {kind for kind, _, _ in expected}

    run(record.create())
    cli.json("pin", *source, code=0)
    done.append("-- pin")
    for _ in range(STEPS):
        statement = record.step() or ""
        run([statement])
        # A type that changes and changes back unseen is rightly reported as a rewrite.
        if " using " in statement or record.random.random() < 0.2:
            kinds = scan()
            # After a restore only names identify things, so a rename would rightly read as a drop.
            if (
                not any("renamed" in k or "replaced" in k for k in kinds)
                and record.random.random() < 0.15
            ):
                done.append("-- restore")
                database.restore_from_dump()
                scan()
    scan()
