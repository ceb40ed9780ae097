"""The control plane. Its pages show what workflows read, and its buttons call workflows."""

import socket
from collections.abc import Callable

from backstay.app.ui.access import require_sign_in_for
from backstay.domain.errors import InputError
from backstay.settings import UiSettings
from backstay.tools.system.extras import require_extra
from backstay.workflows.workspace import Workspace


def serve(
    workspace: Workspace,
    host: str,
    port: int,
    *,
    toolbar: Callable[[], None] | None = None,
    opens_browser: bool = False,
) -> None:
    """Until the process is stopped. `toolbar` is drawn above every page."""
    require_ui(workspace.settings.ui, host, port)
    workspace.store.generation()  # A store that cannot be opened is the caller's error.
    from backstay.app.ui.server import run

    run(workspace, host, port, toolbar, opens_browser)


def require_ui(settings: UiSettings, host: str, port: int) -> None:
    require_sign_in_for(host, settings)
    require_extra("ui", "streamlit", "The control plane")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another --port or --host."
        ) from None
