"""The command line. Commands import their workflow when they run, which keeps start-up short."""

import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from backstay.app.cli import (
    baselines,
    cases,
    checks,
    contracts,
    demo,
    evaluate,
    goals,
    migrations,
    quarantine,
    repairs,
    service,
    setup,
)
from backstay.app.cli.garbage import collected_by_the_clock
from backstay.app.cli.output import fail
from backstay.domain.errors import BackstayError, InputError

app = typer.Typer(
    help="Protects production ML models from silent changes in their data.",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks print local variables, which hold passwords.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    setup.init,
    setup.doctor,
    setup.discover,
    setup.link,
    baselines.pin,
    checks.scan,
    checks.respond,
    service.watch,
    service.worker,
    service.ui,
    service.notify,
    repairs.plan,
    repairs.approve,
    repairs.reject,
    repairs.apply,
    repairs.undo,
    repairs.export,
    baselines.accept,
    baselines.history,
    checks.validate,
    contracts.watchdog,
    contracts.gate,
    goals.sense,
    goals.report,
    goals.escaped,
    migrations.check_migration,
    migrations.export_map,
    migrations.mcp,
    demo.demo_load,
):
    app.command()(command)
app.command("eval")(evaluate.evaluate)
app.add_typer(cases.app, name="cases")
app.add_typer(contracts.contract, name="contract")
app.add_typer(contracts.batches, name="batches")
app.add_typer(quarantine.app, name="quarantine")
app.add_typer(setup.audit, name="audit")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"backstay {version('backstay')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


class _Stopped(BaseException):
    """Raised on a signal, so that servers we started are stopped on the way out."""


def _stop(number: int, frame: object) -> None:
    raise _Stopped(number)


def _fail(error: BackstayError) -> NoReturn:
    fail(error, as_json="--json" in sys.argv[1:])
    sys.exit(error.exit_code)


def main() -> None:
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handled = [number for number in signals if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, _stop) for number in handled}
    try:
        with collected_by_the_clock():
            sys.exit(app(prog_name="backstay", standalone_mode=False))
    except typer.Abort:
        sys.exit(1)
    except typer.TyperException as error:
        if "--json" in sys.argv[1:]:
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
