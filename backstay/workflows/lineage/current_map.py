"""The protection map that fits the settings."""

from backstay.domain.errors import UnavailableError
from backstay.domain.protection import ProtectionMap
from backstay.workflows.workspace import Workspace


def current_map(workspace: Workspace) -> ProtectionMap | None:
    """The stored map. Discovery runs by itself if there is none for these settings."""
    stored = workspace.store.protection_map()
    is_current = stored and stored.made_with == workspace.map_settings
    if is_current or not workspace.has_catalog:
        return stored
    from backstay.workflows.lineage.discover import discover

    why = ", as the settings changed" if stored else ""
    workspace.say(f"Discovering the production models{why}")
    return discover(workspace)


def discover_if_needed(workspace: Workspace) -> list[str]:
    """For work that can go on with the last map, or with none. Gives what went wrong."""
    try:
        current_map(workspace)
    except UnavailableError as error:
        return [f"{error} New models and their features may be missing."]
    return []
