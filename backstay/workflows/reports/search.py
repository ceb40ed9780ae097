"""Find the models and the tables that hold some words. The store finds the cases itself."""

from backstay.checks.lineage_graph import Place
from backstay.domain.protection import Model, ProtectedTable
from backstay.workflows.reports.overview import ModelStanding, Standing, overview
from backstay.workflows.workspace import Workspace

# For more models than this, it is quicker to work out how they all stand.
_FEW = 200


def models_matching(workspace: Workspace, text: str) -> list[ModelStanding]:
    protection, words = workspace.store.protection_map(), text.casefold().split()
    models, states = protection.models if protection else (), " ".join(Standing)
    possible = [model for model in models if _holds(f"{_of_model(model)} {states}", words)]
    found = overview(workspace, possible if len(possible) <= _FEW else None).models
    return [item for item in found if _holds(f"{_of_model(item.model)} {item.standing}", words)]


def tables_matching(workspace: Workspace, text: str) -> list[Place]:
    """Those whose own name holds the words come first."""
    protection, words = workspace.store.protection_map(), text.casefold().split()
    found = {
        p for p in workspace.store.baselines.pinned_by_hand() if _holds(f"{p[0]} {p[1]}", words)
    }
    tables = protection.tables if protection else ()
    found |= {(each.source, each.name) for each in tables if _holds(_of_table(each), words)}
    return sorted(found, key=lambda p: (not _holds(str(p[1]), words), p[0], str(p[1])))


def _of_model(model: Model) -> str:
    return " ".join([model.name, *map(str, model.owners), *model.signature])


def _of_table(table: ProtectedTable) -> str:
    words = [table.source, str(table.name), table.kind, *map(str, table.owners)]
    for route in table.routes:
        words += route.columns
    return " ".join(words)


def _holds(text: str, words: list[str]) -> bool:
    folded = text.casefold()
    return all(word in folded for word in words)
