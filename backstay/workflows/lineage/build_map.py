"""Trace each production model to its tables. Nothing is written."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

from backstay.domain.protection import (
    LineagePath,
    Model,
    Owner,
    ProtectedTable,
    ProtectionMap,
    Suggestion,
    Uncovered,
)
from backstay.tools.datahub.catalog import is_removed
from backstay.tools.datahub.columns import columns_used, direct_inputs
from backstay.tools.datahub.lineage import LineageReader
from backstay.tools.datahub.models import read_owners
from backstay.tools.datahub.urns import entity_type, escape, is_on, is_table, key, short_name
from backstay.workflows.lineage.column_needs import add_upstream_needs, first_columns
from backstay.workflows.lineage.estate import MLFLOW, Estate
from backstay.workflows.lineage.model_inputs import ModelInputs, find_inputs
from backstay.workflows.lineage.tables import Tables


class MapBuilder:
    def __init__(
        self, estate: Estate, links: Mapping[str, Sequence[str]], protected: Collection[str]
    ) -> None:
        """`protected` holds the URNs of the tables that were on the last map."""
        self._estate, self._warehouse = estate, estate.warehouse
        self._reader = LineageReader(
            estate.catalog, self._warehouse.names, self._warehouse.upstreams
        )
        self._lineage = self._reader.lineage
        self._tables = Tables(estate, self._lineage, protected)
        self._definition = cache(self._warehouse.definition)
        self._versions = [each for each in estate.registry.versions if each.in_production]
        self._reader.read_from([each.urn for each in self._versions])
        # The stored links, and those that only DataHub has, on a single version.
        self.links = {name: list(urns) for name, urns in links.items()}
        for version in self._versions:
            own = self.links.setdefault(version.name, [])
            own += [urn for urn in self._lineage.links(version.urn) if urn not in own]

    def build(self) -> ProtectionMap:
        estate, level_of = self._estate, self._tables.level_of
        inputs = [
            find_inputs(estate, self._lineage, each, self.links[each.name], level_of)
            for each in self._versions
        ]
        self._join(inputs)
        routes: dict[str, list[LineagePath]] = defaultdict(list)
        uncovered, suggestions = list[Uncovered](), list[Suggestion]()
        for each in inputs:
            found = self._routes(each)
            for urn, route in found.items():
                routes[urn].append(route)
            uncovered += self._gaps(each, is_covered=bool(found))
            if not found:
                suggestions += self._warehouse.suggestions(each.version)
        suggestions.sort(key=lambda each: -each.matches / each.inputs)
        owners = self._owners(routes.keys())
        places: dict[object, ProtectedTable] = {}
        for urn, paths in routes.items():
            table = replace(self._tables.described(urn), routes=tuple(paths), owners=owners[urn])
            # A lake's table may be in DataHub twice, once for Iceberg and once for Trino.
            first = places.setdefault(place := (table.source, table.name), table)
            others = table.without({route.model for route in first.routes}).routes
            places[place] = replace(first, routes=first.routes + others)
        tables = sorted(places.values(), key=lambda table: (table.source, table.name))
        return ProtectionMap(
            datetime.now(UTC),
            tuple(_model(each, owners[each.version.urn]) for each in inputs),
            tuple(tables),
            tuple(uncovered),
            suggestions=tuple(dict.fromkeys(suggestions)),
            notes=(*(note for _, note in estate.registry.unclear), *self._warehouse.notes),
        )

    def _join(self, inputs: Sequence[ModelInputs]) -> None:
        """Adds the edges that DataHub lacks, and the column lineage that the SQL itself gives."""
        lineage = self._lineage
        self._reader.read_from([urn for each in inputs for urn in each.datasets])
        for each in inputs:
            each.tables = list(map(self._reader.table_of, each.tables))
            copies = [urn for urn in lineage.walk(each.version.urn) if is_on(urn, MLFLOW)]
            lineage.upstreams[each.version.urn] += map(self._reader.table_of, each.datasets)
            for copy in copies:
                # The copy lists the columns that training took. Its edge in DataHub is a guess.
                named = set(self._estate.tables_called(short_name(copy))) & set(each.tables)
                if len(named) == 1:
                    lineage.upstreams[copy] = lineage.twins[copy] = list(named)
        self._warehouse.read_definitions(lineage.upstreams.keys())
        for urn in lineage.upstreams:
            for column, fields in self._definition(urn).columns.items():
                lineage.columns[urn][column] += sorted(fields)

    def _routes(self, inputs: ModelInputs) -> dict[str, LineagePath]:
        model, tables = inputs.version.urn, self._tables
        way_back, direct = self._lineage.walk(model), tables.inputs(model)
        needs, features = first_columns(inputs, direct, self._warehouse, self._unrenamed(inputs))
        add_upstream_needs(needs, tables.inputs, self._definition)
        # A table that is read whole gives the model all its columns, unless a signature says which.
        uses = [
            (urn, column)
            for urn, column in direct_inputs(self._lineage, model)
            if column or not (inputs.version.signature or urn in inputs.queried)
        ]
        used = columns_used(self._lineage, [*uses, *features])
        # Whatever only DataHub shows behind a connected table reaches the model through that one.
        near = self._lineage.walk(model, stop=tables.is_connected)
        watched = [
            u for u in way_back if (tables.is_watched if u in near else tables.is_connected)(u)
        ]
        readers, routes = defaultdict(list), {}
        for urn in watched:
            for upstream in tables.inputs(urn):
                readers[upstream].append(tables.described(urn))
        for urn in watched:
            table, path, needed = tables.described(urn), [urn], needs.get(urn)
            while path[-1] != model:
                path.append(way_back[path[-1]])
            certain = used[urn] if needed is None else used[urn] & needed
            is_only_way = urn not in direct and all(
                reader.source == table.source and table.name in reader.fed_by
                for reader in readers[urn]
            )
            routes[urn] = LineagePath(
                model,
                tuple(map(short_name, path)),
                tuple(name for name in tables.column_names(urn) if name.lower() in certain),
                None if needed is None else tuple(sorted(needed)),
                urn in direct,
                tuple(reader.name for reader in readers[urn]) if is_only_way else (),
            )
        return routes

    def _unrenamed(self, inputs: ModelInputs) -> set[str]:
        """The tables with nothing between them and the model that could rename a column."""

        def may_rename(urn: str) -> bool:
            return entity_type(urn) in ("dataset", "mlModel") and not is_on(urn, MLFLOW)

        nearest = self._lineage.walk(inputs.version.urn, stop=may_rename)
        return nearest.keys() - (set(inputs.queried) - set(inputs.tables))

    def _gaps(self, inputs: ModelInputs, *, is_covered: bool) -> list[Uncovered]:
        model, gaps = inputs.version.urn, list(inputs.gaps)
        upstream = self._lineage.walk(model)
        inputs_only = self._lineage.walk(model, stop=self._tables.is_watched)
        for urn in upstream:
            table = self._tables.located(urn)
            # With no cover at all, the end of its lineage is named below. A link answers that.
            is_named = not is_covered or self.links[inputs.version.name]
            is_deleted = is_removed(self._lineage.entities[urn])
            is_input = urn in inputs_only and (is_deleted or not is_named)
            if why := self._tables.gap(urn, is_input=is_input):
                gaps.append(Uncovered(model, why, urn))
            elif isinstance(table, ProtectedTable) and table.is_view and self._lacks_lineage(urn):
                reason = "DataHub has no lineage for this view; add its tables with `backstay link`"
                gaps.append(Uncovered(model, reason, urn))
        if is_covered or gaps:
            return gaps
        ends = [key(urn) for urn in upstream if entity_type(urn) == "dataset"]
        if any(end.platform == "unknown" for end in ends):
            why = "its features come from a source that Feast's connector records as unknown"
        elif ends and ends[-1].platform != MLFLOW:
            platform, name, _ = ends[-1]
            why = f"its lineage ends at {name} on {platform}, for which DataHub has no schema"
        elif inputs.unplaced:
            logged = ", ".join(inputs.unplaced)
            why = f"its run logged {logged}, and no source has a table of that name"
        else:
            why = "there is no lineage from it to a table, and its run logged no dataset"
        return [Uncovered(model, f"{why}; add a table with `backstay link`")]

    def _lacks_lineage(self, view: str) -> bool:
        upstream = self._lineage.walk(view).keys() - {view}
        return view not in self._warehouse.tables and not any(map(is_table, upstream))

    def _owners(self, tables: Collection[str]) -> dict[str, tuple[Owner, ...]]:
        """The owners of each model and table: DataHub's first, then MLflow's and dbt's."""
        lineage, named = self._lineage, {each.urn: each.owners for each in self._versions}
        for urn in tables:
            known = self._warehouse.tables.get(urn)
            named[urn] = known.node.owners if known and known.node else ()
        urns, given = {}, dict[str, Owner]()
        for urn, names in named.items():
            groups = lineage.aspect(urn, "mlModelProperties").get("groups") or ()
            entities = (urn, *groups, *lineage.merged[urn])
            listed = [o for e in entities for o in lineage.aspect(e, "ownership").get("owners", ())]
            people = {escape(each.urn): each for each in map(Owner.called, names)}
            urns[urn] = dict.fromkeys([*(each["owner"] for each in listed), *people])
            given |= people
        profiles = read_owners(self._estate.catalog, {u for found in urns.values() for u in found})
        for urn, owner in profiles.items():
            # Where the profile has no address, the name itself may be one.
            plain = given.get(urn) or Owner.called(short_name(urn))
            email, slack = owner.email or plain.email, owner.slack or plain.slack
            profiles[urn] = replace(owner, email=email, slack=slack)
        return {urn: tuple(filter(None, map(profiles.get, found))) for urn, found in urns.items()}


def _model(inputs: ModelInputs, owners: tuple[Owner, ...]) -> Model:
    version = inputs.version
    return Model(
        version.urn,
        version.name,
        owners,
        version.version,
        version.signature,
        version.artifact_uri,
        tuple(inputs.found_by),
        (*version.problems, *inputs.notes),
    )
