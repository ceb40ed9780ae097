"""Options that several commands share, and what they stand for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from backstay.app.output.terminal import progress
from backstay.domain.errors import InputError

if TYPE_CHECKING:
    from backstay.workflows.workspace import Workspace

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Source = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="One source: its name, or a URL of PostgreSQL, Trino or MySQL."
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        metavar="PROVIDER:NAME",
        help="The language model to use instead of the one in the settings.",
    ),
]
Port = Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="The page's port.")]
Reason = Annotated[str, typer.Option(help="The reason, which is kept in the history.")]
By = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who decides. By default, your login name.")
]
Table = Annotated[str, typer.Argument(metavar="TABLE", help="As SCHEMA.TABLE.")]
Page = Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="Which page.")]
Accept = Annotated[
    list[str] | None,
    typer.Option(metavar="HAZARD", help="Go ahead despite this hazard. Repeat it for each one."),
]
Yes = Annotated[bool, typer.Option("--yes", help="Record your approval without asking.")]

_opened: list["Workspace"] = []


def is_alone(group: typer.Context) -> bool:
    """True if no subcommand follows. Refuses options before one, since they would be ignored."""
    command = group.invoked_subcommand
    if command and any(group.params[str(p.name)] != p.default for p in group.command.params):
        raise InputError(f"Put the options after `{command}`.")
    return command is None


def workspace(model: str | None = None) -> "Workspace":
    from backstay.settings import load_settings
    from backstay.workflows.workspace import Workspace

    settings = load_settings()
    if model:
        chosen = settings.model.model_copy(update={"name": model})
        if settings.model.name and chosen.provider != settings.model.provider:
            # The URL and the key in the settings belong to the other provider.
            chosen = chosen.model_copy(update={"base_url": None, "api_key": None})
        settings = settings.model_copy(update={"model": chosen})
    _opened.append(Workspace(settings, progress))
    return _opened[-1]


@contextmanager
def pruning_afterwards() -> Iterator[None]:
    """A command that adds to the store also prunes it, so a clean scan pays nothing."""
    try:
        yield
        for here in _opened:
            if here.has_changed_store:
                from backstay.workflows.service.retention import prune_after_work

                prune_after_work(here)
    finally:
        _opened.clear()
