"""The address of each thing's page, and text in which the names are links."""

import re
from collections.abc import Mapping
from urllib.parse import urlencode

from markupsafe import Markup, escape

from backstay.checks.lineage_graph import Graph
from backstay.domain.case import Case
from backstay.domain.kind import Check
from backstay.domain.schema import TableName


def address(page: str, **query: object) -> str:
    return f"{page}?{urlencode({name: value for name, value in query.items() if value})}"


def model_address(name: str, version: str | None = None, **more: object) -> str:
    return address("model", name=name, version=version, **more)


def table_address(source: str, table: TableName) -> str:
    return address("table", source=source, schema=table.schema, name=table.name)


def names_in(case: Case, graph: Graph | None) -> dict[str, str]:
    """The addresses of the things that texts about this case may name."""
    effects = (effect.table for finding in case.all_findings for effect in finding.effects)
    tables = {case.table, *(origin.table for origin in case.origins), *effects}
    nodes = graph.nodes if graph else ()
    tables |= {n.table.name for n in nodes if n.table and n.table.source == case.source}
    found = {str(table): table_address(case.source, table) for table in tables}
    if case.check is Check.GATE:
        pipeline, _, batch = case.about.partition("/")
        found[case.about] = address("batch", pipeline=pipeline, id=batch)
    elif case.check is Check.CONTRACT:
        found[case.about] = "contracts"
    return found | {model.name: model_address(model.name) for model in case.affected}


def linked(text: object, addresses: Mapping[str, str]) -> Markup:
    names = "|".join(map(re.escape, sorted(addresses, key=len, reverse=True))) or "(?!)"
    parts = re.split(rf"(?<![\w.])({names})(?![\w-])", str(text))
    link = Markup('<a href="{}">{}</a>')
    return Markup().join(
        link.format(addresses[part], part) if number % 2 else escape(part)
        for number, part in enumerate(parts)
    )
