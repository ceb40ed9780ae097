"""watch, worker, ui and notify."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer

from backstay.app.cli.garbage_collection import share_heap_between_threads
from backstay.app.cli.options import Json, Model, Port, workspace
from backstay.app.output.terminal import show, show_json, warn

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")]
_ENDPOINT = typer.Option(min=0, max=65535, metavar="N", help="The port for /health and /metrics.")


def watch(
    model: Model = None,
    host: Host = "127.0.0.1",
    port: Annotated[int, _ENDPOINT] = 9464,
    no_work: Annotated[
        bool, typer.Option("--no-work", help="Leave investigations and repairs to workers.")
    ] = False,
) -> None:
    """Run all day: scan, investigate, apply what is approved, and notify."""
    from backstay.workflows.service.watch import watch_loops

    _serve(partial(watch_loops, works=not no_work), model, host, port)


def worker(
    model: Model = None, host: Host = "127.0.0.1", port: Annotated[int | None, _ENDPOINT] = None
) -> None:
    """Investigate and repair the cases that `watch` hands out. Needs a PostgreSQL store."""
    from backstay.workflows.service.case_loops import worker_loops

    _serve(worker_loops, model, host, port)


def ui(port: Port = 8501, host: Host = "127.0.0.1") -> None:
    """Serve the web pages. On any address but loopback, sign-in must be set up."""
    from backstay.app.ui import serve

    serve(workspace(), host, port)


def notify(
    test: Annotated[
        bool, typer.Option("--test", help="Send a test to each route instead.")
    ] = False,
    json: Json = False,
) -> None:
    """Send every notification that is waiting, digests included."""
    from backstay.tools.system.documents import to_plain
    from backstay.workflows.publishing.notify import notify, require_notifications, send_tests

    here = workspace()
    require_notifications(here.settings.notifications)
    result = send_tests(here) if test else notify(here, flush=True)
    if json:
        show_json(to_plain(result))
    else:
        show("\n".join(result.done) or "Nothing was sent.")
        for line in result.errors:
            warn(line)
    raise typer.Exit(3 if result.errors else 0)


def _serve(make_loops: Callable[..., Any], model: str | None, host: str, port: int | None) -> None:
    from backstay.app import service
    from backstay.workflows.service.background_loop import log

    share_heap_between_threads()
    service.log_as_json()
    here = replace(workspace(model), say=log.info)
    service.run(here, make_loops(here), host, port)
