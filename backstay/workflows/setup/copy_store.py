"""Move from the SQLite store to the PostgreSQL one that the settings name."""

from typing import TYPE_CHECKING

from backstay.domain.errors import InputError
from backstay.tools.store.postgres import PostgresDatabase
from backstay.tools.store.sqlite import STATE, SqliteDatabase
from backstay.workflows.workspace import Workspace

if TYPE_CHECKING:
    from backstay.tools.store.copying import CopyResult


def copy_store(workspace: Workspace) -> "CopyResult":
    """The SQLite files keep their contents."""
    home, url = workspace.settings.home, workspace.settings.store.url
    if not url:
        raise InputError(
            "There is no database to copy into. Set url under [store] to an empty PostgreSQL "
            "database, and run this again."
        )
    if not (home / STATE).exists():
        raise InputError(f"There is no SQLite store in {home}. Set BACKSTAY_HOME to its folder.")
    source, target = SqliteDatabase(home), PostgresDatabase(url)
    # Only now is it known that the extra is installed.
    from backstay.tools.store import copying

    return copying.copy_store(source, target)
