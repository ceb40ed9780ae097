"""Install or remove the DDL audit trail."""

from collections.abc import Sequence

from backstay.tools.postgres import audit
from backstay.tools.postgres.source import Source
from backstay.workflows.workspace import Workspace


def install(
    workspace: Workspace, only: str | None, readers: Sequence[str], keep_days: int | None = None
) -> list[str]:
    """The role in a source's own settings may read the trail without being named."""
    sources = workspace.sources(only)
    for source in sources:
        configured = workspace.settings.sources.get(source.name)
        own_role = configured and Source(source.name, configured).role
        audit.install(source, [*readers, *([own_role] if own_role else [])], keep_days)
    return [source.name for source in sources]


def uninstall(workspace: Workspace, only: str | None) -> list[str]:
    sources = workspace.sources(only)
    for source in sources:
        audit.uninstall(source)
    return [source.name for source in sources]
