"""The command line. Commands import their workflow when they run, which keeps start-up short."""

import signal
import sys

import typer

from backstay.app.cli import baselines, cases, checks, setup
from backstay.domain.errors import BackstayError

app = typer.Typer(
    help="Protects production ML models from silent changes in their data.",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks print local variables, which hold passwords.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    setup.demo,
    setup.init,
    setup.doctor,
    setup.discover,
    setup.link,
    baselines.pin,
    checks.scan,
    checks.respond,
    baselines.accept,
    baselines.history,
    checks.validate,
):
    app.command()(command)
app.add_typer(cases.app, name="cases")
app.add_typer(setup.audit, name="audit")


def main() -> None:
    # Exit by exception, so that servers we started are stopped on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        app(prog_name="backstay")
    except BackstayError as error:
        from backstay.app.cli.output import fail

        fail(error, as_json="--json" in sys.argv[1:])
        sys.exit(error.exit_code)
