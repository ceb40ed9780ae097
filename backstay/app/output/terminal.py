"""Writing to the terminal. Whatever is printed stays text: no markup, no escape sequences."""

import json
import sys
from datetime import UTC, datetime
from typing import Any

import typer

from backstay.domain.errors import BackstayError


def plain(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def show(text: str = "", color: str | None = None, *, bold: bool = False) -> None:
    typer.secho(plain(text), fg=color, bold=bold or None)


def progress(text: str) -> None:
    typer.secho(plain(text), err=True)


def warn(text: str) -> None:
    typer.secho(plain(text), fg="yellow", err=True)


def show_json(document: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(document, indent=2, default=_moment) + "\n")


def _moment(moment: datetime) -> str:
    """As pydantic writes those within nested objects."""
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def is_confirmed(question: str) -> bool:
    """Nobody is asked unless there is a terminal."""
    return sys.stdin.isatty() and typer.confirm(plain(question))


def fail(error: BackstayError, *, as_json: bool) -> None:
    typer.secho(f"Error: {plain(str(error))}", fg="red", err=True)
    if as_json:
        show_json({"error": str(error)})


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
