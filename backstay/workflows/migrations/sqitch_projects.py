"""Give the scripts of a Sqitch project their places in its plan."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from backstay.checks.migration_files import Migration, SkipReason, Tool
from backstay.checks.sqitch import SqitchChange, read_plan
from backstay.domain.errors import InputError
from backstay.settings.files import read_text

_PLAN = "sqitch.plan"
_DEPLOY = "deploy"
_FOLDERS = (_DEPLOY, "revert", "verify")


def as_planned(migrations: Sequence[Migration]) -> list[Migration]:
    """Migrations outside a Sqitch project are returned unchanged."""
    scripts_of = cache(_scripts)
    placed = []
    for each in migrations:
        path = Path(each.file).absolute()
        folder = next((f for f in path.parents if f.name in _FOLDERS and _is_project(f)), None)
        script = Migration(each.file, each.script, Tool.SQITCH)
        if folder is None:
            placed.append(each)
        elif folder.name != _DEPLOY:
            placed.append(replace(script, skip=SkipReason.NOT_FORWARD))
        elif found := scripts_of(folder.parent).get(path.relative_to(folder).with_suffix("")):
            position, change = found
            placed.append(replace(script, version=(position,), change=change))
        else:
            placed.append(replace(script, skip=SkipReason.UNPLANNED))
    return placed


def _is_project(folder: Path) -> bool:
    return any((folder.parent / name).is_file() for name in (_PLAN, "sqitch.conf"))


def _scripts(root: Path) -> dict[Path, tuple[int, SqitchChange]]:
    plans = [root / _PLAN] if (root / _PLAN).is_file() else list(root.glob("*.plan"))
    if len(plans) != 1:
        raise InputError(
            f"{root} is a Sqitch project, but has no sqitch.plan to give the order. "
            "Put the plan there, or pipe in the deploy scripts and give - as the file."
        )
    scripts = {}
    for position, change in enumerate(read_plan(read_text(plans[0])), start=1):
        names = [name for name in change.scripts if (root / _DEPLOY / f"{name}.sql").is_file()]
        if not names:
            raise InputError(
                f"{plans[0]} lists {change.name}, which has no script in {root / _DEPLOY}. "
                "Add the script, or take the change out of the plan."
            )
        scripts[Path(names[0])] = position, change
    return scripts
