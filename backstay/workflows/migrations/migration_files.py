"""Find the migrations that a user names, and those of them that have yet to run."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from backstay.checks.migration_files import (
    Ledger,
    Migration,
    SkipReason,
    Tool,
    Version,
    in_order,
    read_migration,
    version_of,
)
from backstay.domain.errors import InputError
from backstay.settings.files import read_text
from backstay.workflows.migrations.sqitch_projects import as_planned

MAX_MIGRATION_BYTES = 10_000_000
MAX_TOTAL_BYTES = 100_000_000
STANDARD_INPUT = "stdin"

_DOWN_FOLDERS = {"down", "revert", "rollback", "rollbacks", "undo"}
_DOWN_ENDING = re.compile(r"(.*[-_])(?:down|rollback|undo)(\.sql)", re.IGNORECASE)


@dataclass(frozen=True)
class Proposal:
    migrations: tuple[Migration, ...]
    # A file that is named runs, whatever a ledger says. These came with their folder.
    found_in_folders: frozenset[str] = frozenset()
    after: Ledger | None = None
    # Its models are built after the migrations have run.
    dbt_project: Path | None = None

    def pending(self, ledgers: Mapping[Tool, Ledger]) -> tuple[list[Migration], list[str]]:
        """The migrations that have yet to run, and notes on those that are left out."""
        pending, notes, left_out = [], [], dict[str, list[str]]()
        for each in self.migrations:
            is_found = each.file in self.found_in_folders
            ledger = self.after or (ledgers.get(each.tool) if each.tool and is_found else None)
            if each.skip:
                left_out.setdefault(each.skip, []).append(each.file)
            elif ledger and ledger.holds(each):
                left_out.setdefault(f"as applied, according to {ledger.name}", []).append(each.file)
            else:
                pending.append(each)
                is_repeatable = (each.tool, each.version) == (Tool.FLYWAY, None)
                if is_repeatable and is_found and (self.after or not ledger):
                    notes.append(
                        f"{each.file} was run, though Flyway does so only if it has changed."
                    )
        for why, files in left_out.items():
            more = f" and {len(files) - 1:,} more" if files[1:] else ""
            notes.append(f"Left out {why}: {files[-1]}{more}.")
        return pending, notes


def read_proposal(
    paths: Sequence[Path], placeholders: Mapping[str, str], after: str | None = None
) -> Proposal:
    """`-` is standard input."""
    migrations, found, size = [], set(), 0
    projects = [path for path in dict.fromkeys(paths) if (path / "dbt_project.yml").is_file()]
    if projects[1:]:
        raise InputError("Give one dbt project at a time.")
    for path in (each for each in dict.fromkeys(paths) if each not in projects):
        if str(path) == "-":
            migrations.append(read_migration(STANDARD_INPUT, _standard_input(), placeholders))
            continue
        read = []
        for file in _files_in(path) if path.is_dir() else [path]:
            each = read_migration(str(file), read_text(file, MAX_MIGRATION_BYTES), placeholders)
            if (size := size + len(each.script)) > MAX_TOTAL_BYTES:
                raise InputError(
                    f"The migrations are past the limit of {MAX_TOTAL_BYTES:,} bytes in all. "
                    "Name only the new files."
                )
            read.append(replace(each, skip=SkipReason.NOT_FORWARD) if _undoes(file, path) else each)
        found |= {each.file for each in read if path.is_dir()}
        migrations += in_order(as_planned(read))
    migrations = list({each.file: each for each in migrations}.values())
    # A shell and git both list V10 before V2.
    if all(e.version is not None or e.tool is Tool.FLYWAY or e.skip for e in migrations):
        migrations = in_order(migrations)
    ledger = None if after is None else Ledger("--after", up_to=_version(after, migrations))
    in_folders = frozenset(found - set(map(str, paths)))
    return Proposal(tuple(migrations), in_folders, ledger, next(iter(projects), None))


def _version(after: str, migrations: Sequence[Migration]) -> Version | None:
    for each in migrations:
        if each.change and each.change.is_called(after.strip()):
            return each.version
    if any(each.change for each in migrations):
        raise InputError(f"--after takes a change or a @tag of Sqitch's plan, not {after!r}.")
    if not re.fullmatch(r"[Vv]?\d+([._-]\d+)*", after.strip()):
        raise InputError(f"--after takes a version, such as 12 or 1.4, not {after!r}.")
    return version_of(after)


def _undoes(file: Path, given: Path) -> bool:
    """Whether it is a rollback, going by its folder or a matching forward file.

    `scale_down.sql` alone is an ordinary migration.
    """
    folders = [file.parent.name] if file == given else file.relative_to(given).parts[:-1]
    if _DOWN_FOLDERS & {name.lower() for name in folders}:
        return True
    found = _DOWN_ENDING.fullmatch(file.name)
    twins = (f"{found[1]}up{found[2]}", found[1][:-1] + found[2]) if found else ()
    return any(file.with_name(twin).is_file() for twin in twins)


def _files_in(folder: Path) -> list[Path]:
    files = [path for path in folder.rglob("*") if path.suffix.lower() == ".sql" and path.is_file()]
    if not files:
        raise InputError(
            f"{folder} holds no .sql file. For Alembic, pipe in `alembic upgrade FROM:head --sql`, "
            "and for Django, `manage.py sqlmigrate`; then give - as the file."
        )
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(30), str(path)))


def _standard_input() -> str:
    with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stream:
        try:
            text = stream.read(MAX_MIGRATION_BYTES + 1)
        except UnicodeDecodeError:
            raise InputError("Standard input is not UTF-8 text. Send it as UTF-8.") from None
    if len(text) > MAX_MIGRATION_BYTES:
        raise InputError(f"Standard input is past the limit of {MAX_MIGRATION_BYTES:,} bytes.")
    if not text.strip():
        # Without pipefail, a generator that crashed would otherwise pass the check.
        raise InputError("Standard input is empty. Check the command that is piped in.")
    return text
