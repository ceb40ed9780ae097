"""Find the models and the tables that hold some words. The store finds the cases itself."""

from backstay.checks.lineage_graph import Place
from backstay.workflows.reports.overview import ModelStanding, Overview
from backstay.workflows.workspace import Workspace


def models_matching(found: Overview, text: str) -> list[ModelStanding]:
    def words_of(item: ModelStanding) -> list[object]:
        model = item.model
        owners = (each for owner in model.owners for each in (owner.name, owner.email or ""))
        return [model.name, item.standing, *owners, *model.signature]

    return [item for item in found.models if _holds(words_of(item), text)]


def tables_matching(workspace: Workspace, text: str) -> list[Place]:
    """Those whose own name holds the words come first."""
    store, protection = workspace.store, workspace.store.protection_map()
    more: dict[Place, list[object]] = {place: [] for place in store.baselines.places()}
    for table in protection.tables if protection else ():
        columns = (column for route in table.routes for column in route.columns)
        more[table.source, table.name] = [table.kind, *table.owners, *columns]
    found = [place for place, words in more.items() if _holds([*place, *words], text)]
    return sorted(found, key=lambda place: (not _holds([place[1]], text), place))


def _holds(known: list[object], text: str) -> bool:
    joined = " ".join(map(str, known)).casefold()
    return all(word in joined for word in text.casefold().split())
