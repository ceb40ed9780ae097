"""What an outside assistant may do: read, under a whitelist like any agent's."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from backstay.checks.migration_files import read_migration
from backstay.domain.case import Case
from backstay.domain.errors import InputError
from backstay.domain.investigation import Outcome, ToolCall
from backstay.tools.data_source import DataSource
from backstay.tools.for_agents.case_tools import CaseTools
from backstay.tools.for_agents.drift_tools import DriftTools
from backstay.tools.for_agents.origin_tools import OriginTools
from backstay.tools.for_agents.registry import Parameter, Result, Tool, Toolbox
from backstay.tools.store.cases import OPEN
from backstay.tools.store.listings import PAGE_SIZE
from backstay.workflows.cause.find_origins import drift_origin_of
from backstay.workflows.migrations.check_migration import Options, check_migration
from backstay.workflows.migrations.migration_files import MAX_MIGRATION_BYTES, Proposal
from backstay.workflows.publishing.case_markdown import case_report
from backstay.workflows.repairs.tools_for_case import case_tools, origin_tools
from backstay.workflows.reports.overview import ModelStanding, overview
from backstay.workflows.reports.search import models_matching
from backstay.workflows.workspace import Workspace

TOOLS = (
    *("list_models", "list_cases", "show_case", "check_migration"),
    *("compare_schema", "describe_table", "read_audit_trail", "trace_lineage", "lineage_paths"),
    *("past_cases", "profile_column", "sample_values", "render_fix"),
    *(tool.name for tool in OriginTools.unbound()),
)

_REPORT_LINES = 400
_CASE = Parameter("case", "A case's id, or its first characters.")


class Assistant:
    def __init__(self, workspace: Workspace, options: Options) -> None:
        """`options` are those of every migration check."""
        self._workspace, self._options = workspace, options
        tools, of_drift = self._own_tools(), DriftTools.unbound(workspace.settings.agents)
        tools += [self._on_case(tool, _drift_tools) for tool in of_drift]
        tools += [self._on_case(tool, _origin_tools) for tool in OriginTools.unbound()]
        self.toolbox = Toolbox(tools, TOOLS, self._record)

    def _own_tools(self) -> list[Tool]:
        paged = (
            Parameter("search", "Words to look for.", is_optional=True),
            Parameter("page", "The number of the page, from 1.", is_optional=True),
        )
        return [
            Tool(
                "list_models",
                "The production models, worst first: at risk, uncovered or healthy, with their "
                "owners. `search` takes words from a name, an owner or a standing.",
                self.list_models,
                paged,
            ),
            Tool(
                "list_cases",
                "The open cases, worst first. With `search`, all cases that hold its words, such "
                "as a table, a model or a status, newest first.",
                self.list_cases,
                paged,
            ),
            Tool(
                "show_case",
                "A case in Markdown: drift, models, cause, impact, fix and history.",
                self.show_case,
                (_CASE,),
                max_lines=_REPORT_LINES,
            ),
            Tool(
                "check_migration",
                "Run the migration in `sql` on a throwaway copy of the structure, and name the "
                "models that it would break. `file` is its name, from which its tool's "
                "conventions follow. `source` is a source's name, needed if there are several.",
                self.check_migration,
                (
                    Parameter("sql", "The migration itself."),
                    Parameter("file", "Its file's name.", is_optional=True),
                    Parameter("source", "A source's name.", is_optional=True),
                ),
                _REPORT_LINES,
            ),
        ]

    def list_models(self, search: str = "", page: str = "1") -> Result:
        self._require_store()
        found, number = overview(self._workspace, ()), _page_number(page)
        if found.discovered_at is None:
            raise InputError("No models have been discovered. A person runs `backstay discover`.")
        models = models_matching(self._workspace, search)
        shown = models[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        return _paged("Models", map(_model_line, shown), len(models), number)

    def list_cases(self, search: str = "", page: str = "1") -> Result:
        self._require_store()
        listings, number = self._workspace.store.listings, _page_number(page)
        found = listings.search(search, number) if search else listings.ranked(OPEN, number)
        lines = (f"{c.id}, {c.status}, {c.severity}, in {c.source}: {c.title}" for c in found.cases)
        return _paged("Cases" if search else "Open cases", lines, found.total, number)

    def show_case(self, case: str) -> Result:
        self._require_store()
        found = self._workspace.store.cases.get(case)
        with_values = self._workspace.settings.agents.share_row_values
        return Result(found, case_report(found, with_values=with_values).split("\n"))

    def check_migration(self, sql: str, file: str = "migration.sql", source: str = "") -> Result:
        if not 0 < len(sql.strip()) <= MAX_MIGRATION_BYTES:
            raise InputError(f"Give the SQL itself, of at most {MAX_MIGRATION_BYTES:,} bytes.")
        # Never a URL: the assistant must not choose where Backstay connects.
        if source and source not in (known := self._workspace.settings.sources):
            raise InputError(f"The sources in the settings are: {', '.join(known) or 'none'}.")
        report = check_migration(
            self._workspace,
            Proposal((read_migration(file, sql, {}),)),
            replace(self._options, source=source or self._options.source),
        )
        lines = [report.summary]
        lines += [f"{report.failure.place}: {report.failure}"] if report.failure else []
        for item in sorted(report.predictions, key=lambda each: -each.finding.severity.rank):
            lines += [str(item), *(f"  {line}" for line in item.details)]
        return Result(report, [*lines, *report.gaps, *report.remarks])

    def _on_case(self, tool: Tool, bind: Callable[[Workspace, DataSource, Case], object]) -> Tool:
        def run(case: str, **arguments: object) -> Result:
            self._require_store()
            here = self._workspace
            found = here.store.cases.get(case)
            is_known = found.source in {each.name for each in here.configured}
            source, *_ = here.data_sources(found.source if is_known else self._options.source)
            if source.name != found.source:
                raise InputError(f"The case is in {found.source}, which is not in the settings.")
            return tool.run(bind(here, source, found), **arguments)

        parameters = None if tool.parameters is None else (_CASE, *tool.parameters)
        description = f"For the table of a case, by its id. {tool.description}"
        return replace(tool, description=description, run=run, parameters=parameters, max_lines=200)

    def _require_store(self) -> None:
        """A host may start the server anywhere, and an empty store would look like good news."""
        if not self._workspace.has_store:
            raise InputError(
                f"There is no state store at {self._workspace.settings.home}. Start `backstay mcp` "
                "beside backstay.toml, or with BACKSTAY_CONFIG set."
            )

    def _record(self, call: ToolCall) -> None:
        self._workspace.say(f"{call.tool}: {call.outcome}")


def _drift_tools(workspace: Workspace, source: DataSource, case: Case) -> CaseTools:
    if not case.is_drift:
        raise InputError("The case is not about drift. Use show_case or find_origin.")
    return case_tools(workspace, source, case)


def _origin_tools(workspace: Workspace, source: DataSource, case: Case) -> OriginTools:
    return origin_tools(workspace, source, drift_origin_of(workspace, source, case))


def _page_number(text: str) -> int:
    if not (text.isdecimal() and len(text) < 7 and int(text)):
        raise InputError("page takes a number from 1.")
    return int(text)


def _paged(subject: str, lines: Iterable[str], total: int, page: int) -> Result:
    heading = f"{subject}: {total:,}. Page {page} of {max(1, -(-total // PAGE_SIZE)):,}."
    return Result(total, [heading, *lines], Outcome.OK if total else Outcome.NO_DATA)


def _model_line(item: ModelStanding) -> str:
    owners = ", ".join(map(str, item.model.owners)) or "none in DataHub"
    case = [f"Worst case: {item.exposure.worst.id}."] if item.exposure else []
    gaps = [f"Gaps: {'; '.join(item.gaps)}."] if item.gaps else []
    return " ".join([f"{item.model.name} is {item.standing}. Owner: {owners}.", *case, *gaps])
