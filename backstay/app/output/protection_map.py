"""The protection map, as `discover` and `link` print it."""

import shlex
from collections import Counter, defaultdict

from backstay.app.output.as_json import Document, place, uncovered
from backstay.app.output.terminal import count, show
from backstay.domain.protection import (
    Level,
    LineagePath,
    Model,
    ProtectedTable,
    ProtectionMap,
    Suggestion,
)
from backstay.tools.datahub.urns import is_postgres, short_name
from backstay.tools.system.documents import to_plain

_LEVELS = {
    Level.CATALOG: (
        "At the level catalog, Backstay sees only changes of schema, once DataHub has ingested "
        "them. To check values and measure damage, add a source (see docs/platforms.md)."
    ),
    Level.LIVE: (
        "At the level live, Backstay runs all its checks except the gates, and changes nothing. "
        "It offers a fix as a patch."
    ),
}


def as_json(found: ProtectionMap) -> Document:
    lost = {each.model for each in found.lost}
    return {
        "models": to_plain(found.models),
        "protected": [
            {
                "name": model.name,
                "version": model.version,
                "level": found.level_of(model.urn),
                "reads": [str(table.name) for table, route in tables if route.is_direct],
            }
            for model in found.models
            if (tables := found.tables_of(model.urn)) and model.name not in lost
        ],
        "tables": [
            {
                **place(table.source, table.name),
                "urn": table.urn,
                "kind": table.kind,
                "level": table.level,
                "dbt": table.dbt and to_plain(table.dbt),
                "owners": to_plain(table.owners),
                "routes": to_plain(table.routes),
            }
            for table in found.tables
        ],
        "uncovered": list(map(uncovered, found.uncovered)),
        "suggestions": [
            {
                "name": each.model,
                "reads": [str(each.table)],
                "source": each.source,
                "matches": each.matches,
                "inputs": each.inputs,
                "command": _link_command(each, found),
            }
            for each in found.suggestions
        ],
        "lost": to_plain(found.lost),
        "notes": found.notes,
    }


def as_text(found: ProtectionMap) -> None:
    gaps = defaultdict(list)
    for gap in found.uncovered:
        dataset = f" {short_name(gap.dataset)}" if gap.dataset else ""
        gaps[gap.model].append(f"uncovered{dataset}: {gap.reason}")
    with_gaps = len(gaps)
    for model in found.models:
        _show_model(model, found, gaps[model.urn])
    kinds = Counter(table.kind for table in found.tables)
    show(
        f"{count(len(found.models), 'production model')}, {with_gaps} with gaps. Watching "
        f"{count(kinds['raw'], 'raw source')}, {count(kinds['derived'], 'derived table')} and "
        f"{count(kinds['view'], 'view')}."
    )
    for level in Level:
        if level is not Level.REPAIR and any(table.level is level for table in found.tables):
            show(_LEVELS[level])
    if not found.models:
        show("Check platforms, environments, tags and aliases under [discovery] in the settings.")
    in_databases = (table for table in found.tables if is_postgres(table.urn))
    if any(t.kind == "raw" and any(r.is_direct for r in t.routes) for t in in_databases):
        show(
            "A model reads a table that has no known upstream. If dbt builds that table, set "
            "dbt_manifest for its source, so that the tables behind it are watched too."
        )
    for note in found.notes:
        show(note, "yellow")
    for each in found.lost:
        show(str(each), "red")


def _show_model(model: Model, found: ProtectionMap, gaps: list[str]) -> None:
    show(f"{model.label}, owned by {', '.join(map(str, model.owners)) or 'nobody'}", bold=True)
    if level := found.level_of(model.urn):
        show(f"  Protected at the level {level}.")
    if model.found_by:
        show(f"  Traced by {' and '.join(model.found_by)}.")
    for table, route in sorted(found.tables_of(model.urn), key=lambda pair: len(pair[1].path)):
        verb = "reads" if route.is_direct else "built from"
        own = f", at the level {table.level}" * (table.level is not level)
        show(f"  {verb} {table.name} in {table.source} ({_detail(table, route)}){own}")
    for line in (*gaps, *model.notes):
        show(f"  {line}", "yellow")
    for each in found.suggestions:
        if each.model == model.name:
            fit = f"{each.table} has {each.matches} of its {count(each.inputs, 'input')}"
            show(f"  {fit}. If it reads that table, run: {_link_command(each, found)}")


def _detail(table: ProtectedTable, route: LineagePath) -> str:
    kind = f"dbt {table.dbt.materialization}" if table.dbt else table.kind
    columns = ", ".join(route.columns)
    if route.needs is None:
        return f"{kind}: {columns}, possibly more" if columns else f"{kind}: columns unknown"
    others = ", ".join(sorted(set(route.needs) - {name.lower() for name in route.columns}))
    parts = [columns, others and f"rows depend on {others}"]
    return f"{kind}: {'; '.join(filter(None, parts)) or 'only its number of rows'}"


def _link_command(suggestion: Suggestion, found: ProtectionMap) -> str:
    is_ambiguous = len({each.source for each in found.suggestions}) > 1
    table = short_name(suggestion.urn) if is_ambiguous else str(suggestion.table)
    return shlex.join(["backstay", "link", suggestion.model, table])
