"""What migration tools say through a file's name and comments: order, direction, transactions."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum
from functools import cached_property
from pathlib import PurePath

from backstay.checks.sqitch import SqitchChange
from backstay.checks.sql_text import line_of, stray_lookalike
from backstay.checks.statements import Statement, only_sql, statements_of
from backstay.domain.migration import Failure, Place

Version = tuple[int, ...]

_FLYWAY = re.compile(r"(?:([VUB])(\d+(?:[._]\d+)*)|R)(?:__.*)?\.sql", re.IGNORECASE)
_NUMBERED = re.compile(r"\d+")
_DATED = re.compile(r"\d+(?:[._-]\d+)*(?![^\W_])")
_DIRECTION = re.compile(r"(?:^|\.)(up|down)\.sql$", re.IGNORECASE)
# dbmate's, and those of goose and sql-migrate, whose down sections would otherwise undo the up.
_SECTION = re.compile(r"\s*--\s*(?:migrate:\s*|\+goose\s+|\+migrate\s+)(up|down)\b", re.IGNORECASE)
# Where the rollback section begins for node-pg-migrate, Play, MyBatis and tern.
_DOWN_MARK = re.compile(
    r"\s*(?:--[\s-]*down migration[\s-]*$|(?:#\s*)?---?\s*!downs|--\s*//\s*@undo"
    r"|-+ create above / drop below)",
    re.IGNORECASE,
)
_UP_MARK = re.compile(r"\s*(?:--[\s-]*up migration[\s-]*$|(?:#\s*)?---?\s*!ups)", re.IGNORECASE)
# Postgrator's and yoyo's.
_UNDO_NAME = re.compile(r"^\d+\.undo\.|\.(?:undo|rollback)\.sql$", re.IGNORECASE)
_NO_TRANSACTION = re.compile(r"\s*--.*(transaction:\s*false|no ?transaction)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$\{([^{}\n]+)\}")


class Tool(StrEnum):
    FLYWAY = "Flyway"
    GOLANG_MIGRATE = "golang-migrate"
    DBMATE = "dbmate"
    SQITCH = "Sqitch"


class SkipReason(StrEnum):
    """Why a file is not run. Each value completes a note that starts with "Left out"."""

    # An undo file, a test, or Flyway's baseline for a new database.
    NOT_FORWARD = "as not a forward migration"
    UNPLANNED = "as not in Sqitch's plan"


class Transaction(Enum):
    """Whether the file's tool puts a transaction around it."""

    NEVER = "never"
    IF_POSSIBLE = "if possible"
    ALWAYS = "always"


@dataclass(frozen=True)
class Ledger:
    """The versions that a tool has applied."""

    name: str
    applied: frozenset[Version] = frozenset()
    up_to: Version | None = None
    # Flyway's repeatable files, each with its checksum when it last ran.
    repeated: frozenset[tuple[str, int]] = frozenset()
    # Sqitch's, each as its project, name and turn.
    changes: frozenset[tuple[str, str, int]] = frozenset()

    def holds(self, migration: "Migration") -> bool:
        change = migration.change
        if change and (change.project, change.name, change.turn) in self.changes:
            return True
        if (version := migration.version) is None:
            return (PurePath(migration.file).name, migration.checksum) in self.repeated
        return version in self.applied or (self.up_to is not None and version <= self.up_to)


@dataclass(frozen=True)
class Migration:
    file: str
    # The forward part of the file. Other lines are blank, so each line keeps its number.
    script: str
    tool: Tool | None = None
    version: Version | None = None
    transaction: Transaction = Transaction.NEVER
    skip: SkipReason | None = None
    # For Sqitch, whose `version` is the change's position in the plan.
    change: SqitchChange | None = None

    @property
    def checksum(self) -> int:
        """Flyway's checksum: a signed CRC-32 of the lines, without their line breaks."""
        return (zlib.crc32(self.script.replace("\n", "").encode()) + 2**31) % 2**32 - 2**31

    @cached_property
    def statements(self) -> tuple[Statement, ...] | Failure:
        script = only_sql(self.script)
        if found := stray_lookalike(script):
            offset, description = found
            place = Place(self.file, line_of(script, offset))
            return Failure(place, f"the line has {description}")
        return statements_of(self.file, script)


def read_migration(file: str, text: str, placeholders: Mapping[str, str]) -> Migration:
    values = {name.lower(): value for name, value in placeholders.items()}
    text = _PLACEHOLDER.sub(lambda found: values.get(found[1].lower(), found[0]), text)
    path, lines = PurePath(file), re.split(r"\r\n?|\n", text)
    name, text = path.name, "\n".join(lines)
    number = _NUMBERED.match(name)
    # Some tools give each migration a numbered folder.
    dated = _DATED.match(name if number else path.parent.name)
    version = version_of(found[0]) if (found := number or dated) else None
    if any(map(_SECTION.match, lines)):
        script, transaction = _up_sections(lines)
        return Migration(file, script, Tool.DBMATE, version, transaction)
    if direction := _DIRECTION.search(name):
        skip = SkipReason.NOT_FORWARD if direction[1].lower() == "down" else None
        return Migration(file, text, Tool.GOLANG_MIGRATE, version, Transaction.IF_POSSIBLE, skip)
    # A name as short as b1.sql is too little to leave a file unchecked for.
    if (flyway := _FLYWAY.fullmatch(name)) and (name[0] not in "ub" or "__" in name):
        version = version_of(flyway[2]) if flyway[2] else None
        skip = SkipReason.NOT_FORWARD if (flyway[1] or "V").upper() != "V" else None
        return Migration(file, text, Tool.FLYWAY, version, Transaction.IF_POSSIBLE, skip)
    return Migration(
        file,
        _without_down_part(lines),
        version=version_of(dated[0]) if dated else version,
        skip=SkipReason.NOT_FORWARD if _UNDO_NAME.search(name) else None,
    )


def version_of(text: str) -> Version:
    """Trailing zeros are dropped, since Flyway treats 1.0 and 1 as the same version."""
    parts = list(map(int, _NUMBERED.findall(text)))
    while parts and not parts[-1]:
        parts.pop()
    return tuple(parts)


def in_order(migrations: list[Migration]) -> list[Migration]:
    """Sorts by version. Migrations without a version come last."""
    return sorted(migrations, key=lambda each: (each.version is None, each.version or ()))


def _without_down_part(lines: list[str]) -> str:
    kept, is_up = [], True
    for line in lines:
        opens_up = bool(_UP_MARK.match(line))
        is_up = opens_up or (is_up and not _DOWN_MARK.match(line))
        kept.append(line if is_up and not opens_up else "")
    return "\n".join(kept)


def _up_sections(lines: list[str]) -> tuple[str, Transaction]:
    kept, is_up, transaction = [], True, Transaction.ALWAYS
    for line in lines:
        if section := _SECTION.match(line):
            is_up = section[1].lower() == "up"
        if is_up and _NO_TRANSACTION.match(line):
            transaction = Transaction.NEVER
        kept.append(line if is_up else "")
    return "\n".join(kept), transaction
