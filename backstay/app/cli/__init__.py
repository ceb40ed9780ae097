"""The command line. Commands import their workflow when they run, which keeps start-up short."""

import os
import signal
import sys
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from backstay.app.cli import (
    baselines,
    cases,
    checks,
    contracts,
    demo,
    evaluate,
    goals,
    migrations,
    models,
    quarantine,
    repairs,
    service,
    setup,
)
from backstay.app.cli.garbage_collection import collected_by_the_clock
from backstay.app.cli.options import pruning_afterwards
from backstay.app.output.terminal import fail
from backstay.domain.errors import BackstayError, InputError, RefusedError

_Command = Callable[..., None] | typer.Typer
_SECTIONS: dict[str, dict[str, _Command]] = {
    "Everyday": {
        "scan": checks.scan,
        "respond": checks.respond,
        "sense": goals.sense,
        "cases": cases.app,
        "plan": repairs.plan,
        "apply": repairs.apply,
        "watch": service.watch,
        "ui": service.ui,
    },
    "Getting started": {
        "demo": demo.demo,
        "init": setup.init,
        "doctor": setup.doctor,
        "discover": setup.discover,
        "protect": models.protect,
        "backtest": models.backtest,
        "link": setup.link,
        "pin": baselines.pin,
        "audit": setup.audit,
    },
    "Plans and baselines": {
        "approve": repairs.approve,
        "reject": repairs.reject,
        "undo": repairs.undo,
        "export": repairs.export,
        "accept": baselines.accept,
        "history": baselines.history,
    },
    "Contracts and rows": {
        "contract": contracts.contract,
        "watchdog": contracts.watchdog,
        "gate": contracts.gate,
        "batches": contracts.batches,
        "quarantine": quarantine.app,
        "report": goals.report,
        "escaped": goals.escaped,
    },
    "Before a merge": {
        "check-migration": migrations.check_migration,
        "export-map": migrations.export_map,
        "validate": checks.validate,
        "mcp": migrations.mcp,
    },
    "Running Backstay": {
        "worker": service.worker,
        "notify": service.notify,
        "copy-store": setup.copy_store,
        "eval": evaluate.evaluate,
        "demo-load": demo.demo_load,
    },
}
_COMMANDS = {name: each for section in _SECTIONS.values() for name, each in section.items()}


class _Sectioned(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in _SECTIONS.items():
            # Each first sentence is shown whole. By default it would be cut to one line.
            rows = [(n.ljust(width), self.commands[n].get_short_help_str(200)) for n in names]
            with formatter.section(title):
                formatter.write_dl(rows)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"backstay {version('backstay')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _app_of(commands: dict[str, _Command]) -> typer.Typer:
    app = typer.Typer(
        cls=_Sectioned,
        callback=_options,
        help="Protects production ML models from silent changes in their data.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
    )
    for name, command in commands.items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


app = _app_of(_COMMANDS)


@cache
def _parser(first_word: str) -> Any:
    """typer reads the signature of each command that it is given, so it gets only the one named."""
    command = _COMMANDS.get(first_word)
    return typer.main.get_command(_app_of({first_word: command}) if command else app)


class _Stopped(BaseException):
    """Raised on a signal, so that servers we started are stopped on the way out."""


def _stop(number: int, frame: object) -> None:
    raise _Stopped(number)


def _wants_json() -> bool:
    return any(word.partition("=")[0] == "--json" for word in sys.argv[1:])


def _require_json_in_place(command: Any, words: list[str]) -> None:
    """With an empty variable, `--reason $WHY --json` would put --json on record as the reason."""
    if "--json" not in words:
        return
    if not (before := words[: words.index("--json")]):
        raise InputError("Put --json after the command, as in `backstay scan --json`.")
    if not before[-1].startswith("-"):
        return
    for word in before:
        command = getattr(command, "commands", {}).get(word, command)
    for option in command.params:
        if before[-1] in option.opts and not getattr(option, "is_flag", True):
            raise InputError(f"Option '{before[-1]}' requires an argument.")


def _fail(error: BackstayError) -> NoReturn:
    fail(error, as_json=_wants_json())
    sys.exit(error.exit_code)


def main() -> None:
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handled = [number for number in signals if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, _stop) for number in handled}
    # pydantic would read every installed package's metadata to look for plugins. Backstay uses
    # none, and one that traces validation would see the secrets in the settings.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    try:
        parser = _parser("".join(sys.argv[1:2]))
        _require_json_in_place(parser, sys.argv[1:])
        with collected_by_the_clock(), pruning_afterwards():
            code = parser.main(prog_name="backstay", standalone_mode=False)
        sys.exit(code)
    except typer.Abort:
        _fail(RefusedError("The question got no answer."))
    except typer.TyperException as error:
        if _wants_json():
            _fail(InputError(error.format_message()))
        error.show()  # type: ignore[attr-defined]  # typer does not export the class that has it.
        sys.exit(error.exit_code)
    except _Stopped as stopped:
        # A normal exit would wait for a request to the model. Its step is simply run again.
        sys.stdout.flush()
        os._exit(128 + stopped.args[0])
    except BackstayError as error:
        _fail(error)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
