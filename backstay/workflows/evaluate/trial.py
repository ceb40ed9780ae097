"""A scenario's own database and store, up to the moment at which the agents would start."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files

import psycopg
from psycopg import sql

from backstay.domain.case import Case
from backstay.domain.gate import Gate
from backstay.domain.protection import LineagePath, Model, ProtectedTable, ProtectionMap
from backstay.domain.schema import TableName
from backstay.settings import ContractSettings, PipelineSettings, Settings, SourceSettings
from backstay.tools.postgres.server import Server
from backstay.tools.system.temporary import temporary_folder
from backstay.workflows.approval import by_person
from backstay.workflows.baselines.pin import pin_source
from backstay.workflows.drift.scan import scan
from backstay.workflows.evaluate.scenario import READERS, ROLES, Scenario
from backstay.workflows.goals.check_goals import sense
from backstay.workflows.repairs.plan import make_plans
from backstay.workflows.setup import audit_trail
from backstay.workflows.workspace import Workspace

SOURCE = PIPELINE = "main"

_TEMPLATE = "origin"
_LOAD = {"input": "landed", "output": "staged", "keys": ["id"], "critical_columns": ["id"]}
_LOAD |= {"sums": ["amount"], "watermark": "at", "enforce": list(Gate)}
_STATE = """
SELECT md5(string_agg(concat_ws(' ', c.oid, c.xmin, a.attnum, a.xmin,
    CASE WHEN a.attnum = 1 AND c.relkind = 'r'
         THEN query_to_xml(format('SELECT sum(hashtext(t::text)) FROM %s t', c.oid::regclass),
                           false, false, '')::text END),
    ' ' ORDER BY c.oid, a.attnum))
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
WHERE c.relnamespace = 'public'::regnamespace
"""


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    server: Server
    workspace: Workspace

    def run(self, script: str, role: str | None = None) -> None:
        with psycopg.connect(self.server.url(self.scenario.id, role)) as connection:
            connection.execute(script.encode())

    def make_change(self) -> None:
        for role, script in self.scenario.steps:
            self.run(script, role)

    def state(self) -> str:
        """Differs after any change to a table's columns or rows."""
        with psycopg.connect(self.server.url(self.scenario.id)) as connection:
            return str(connection.execute(_STATE).fetchall())

    def open_case(self) -> Case:
        if self.scenario.properties:
            sense(self.workspace)
        else:
            scan(self.workspace, SOURCE)
        cases = self.workspace.store.cases.open()
        (case,) = (each for each in cases if each.table.name == self.scenario.table)
        return case


def prepare(server: Server) -> None:
    with psycopg.connect(server.url(), autocommit=True) as connection:
        for role in ROLES:
            create = sql.SQL("CREATE ROLE {} SUPERUSER LOGIN PASSWORD {}")
            connection.execute(create.format(sql.Identifier(role), server.password))
        connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(_TEMPLATE)))
    with psycopg.connect(server.url(_TEMPLATE)) as connection:
        connection.execute(files(__package__).joinpath("tables.sql").read_bytes())


@contextmanager
def trial_of(scenario: Scenario, server: Server, user: Settings) -> Iterator[Trial]:
    """Takes only the agents' limits from the user's settings."""
    names = map(sql.Identifier, (scenario.id, _TEMPLATE))
    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute(sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(*names))
    with temporary_folder("eval") as home:
        settings = Settings.model_construct(
            home=home,
            agents=user.agents,
            sources={SOURCE: SourceSettings.model_validate({"url": server.url(scenario.id)})},
            contracts=ContractSettings(folder=home),
            pipelines={PIPELINE: PipelineSettings.model_validate(_LOAD)},
        )
        trial = Trial(scenario, server, Workspace(settings, lambda _: None))
        _play(trial)
        yield trial


def _play(trial: Trial) -> None:
    scenario, workspace = trial.scenario, trial.workspace
    audit_trail.install(workspace, SOURCE, [])
    pin_source(workspace, SOURCE, actor="eval", reason="The start.")
    workspace.store.save_protection_map(_protection())
    if scenario.properties:
        given = {"timeColumn": "at"} | scenario.properties
        own = [{"property": name, "value": value} for name, value in given.items()]
        table = {"name": scenario.table, "customProperties": own}
        head = {"apiVersion": "v3.1.0", "kind": "DataContract", "id": "c", "version": "1.0.0"}
        (workspace.settings.home / "c.yaml").write_text(json.dumps(head | {"schema": [table]}))
    if scenario.rejected and scenario.revert:
        trial.make_change()
        (repair,) = make_plans(workspace, SOURCE).repairs
        by_person.reject(workspace, repair.id, actor="the owner", reason=scenario.rejected)
        trial.run(scenario.revert)
        scan(workspace, SOURCE)
    trial.make_change()


def _protection() -> ProtectionMap:
    models = [Model(f"urn:li:mlModel:(urn:li:dataPlatform:mlflow,{n},PROD)", n) for n in READERS]
    tables = (
        ProtectedTable(
            SOURCE,
            TableName("public", table),
            f"urn:li:dataset:(urn:li:dataPlatform:postgres,eval.public.{table},PROD)",
            table == "totals",
            tuple(
                LineagePath(model.urn, (table, model.name), READERS[model.name][table])
                for model in models
                if table in READERS[model.name]
            ),
        )
        for table in dict.fromkeys(table for reads in READERS.values() for table in reads)
    )
    return ProtectionMap(datetime.now(UTC), tuple(models), tuple(tables))
