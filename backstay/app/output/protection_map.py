"""The protection map, as `discover` and `link` print it."""

import shlex
from collections import Counter, defaultdict

from backstay.app.output.as_json import Document, place, uncovered
from backstay.app.output.terminal import count, show
from backstay.domain.protection import LineagePath, Model, ProtectedTable, ProtectionMap, Suggestion
from backstay.tools.datahub.urns import short_name
from backstay.tools.system.documents import to_plain


def as_json(found: ProtectionMap) -> Document:
    lost = {each.model for each in found.lost}
    return {
        "models": to_plain(found.models),
        "protected": [
            {
                "name": model.name,
                "version": model.version,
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
                "dbt": table.dbt and to_plain(table.dbt),
                "owners": to_plain(table.owners),
                "routes": to_plain(table.routes),
            }
            for table in (*found.tables, *found.lake_tables)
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
    if found.lake_tables:
        tables = count(len(found.lake_tables), "Iceberg table")
        show(f"Models also read {tables}. An Iceberg table is watched only if it has a contract.")
    if not found.models:
        show("Check platforms, environments, tags and aliases under [discovery] in the settings.")
    if any(t.kind == "raw" and any(r.is_direct for r in t.routes) for t in found.tables):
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
    if model.found_by:
        show(f"  Traced by {' and '.join(model.found_by)}.")
    for table, route in sorted(found.tables_of(model.urn), key=lambda pair: len(pair[1].path)):
        verb = "reads" if route.is_direct else "built from"
        show(f"  {verb} {table.name} in {table.source} ({_detail(table, route)})")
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
