"""The latest dbt run, from the run_results.json that dbt leaves beside its manifest."""

from collections.abc import Collection
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, ValidationError

from backstay.domain.errors import InputError
from backstay.domain.origin import Clue, ClueKind
from backstay.settings.files import read_text
from backstay.tools.dbt.manifest import MAX_MANIFEST_BYTES


class _Metadata(BaseModel):
    generated_at: AwareDatetime


class _Result(BaseModel):
    unique_id: str
    status: str


class _Arguments(BaseModel):
    which: str = ""
    full_refresh: bool | None = None


class _Run(BaseModel):
    metadata: _Metadata
    results: list[_Result]
    args: _Arguments = _Arguments()


def last_run(manifest: Path, models: Collection[str]) -> Clue | None:
    """None unless it built one of these models."""
    if not (file := manifest.with_name("run_results.json")).is_file():
        return None
    try:
        run = _Run.model_validate_json(read_text(file, MAX_MANIFEST_BYTES))
    except ValidationError:
        raise InputError(f"{file} is not a whole file of dbt's run results.") from None
    named = ((each.unique_id.rpartition(".")[2], each.status) for each in run.results)
    built = [f"{name} ({status})" for name, status in named if name in models]
    if not built or run.args.which not in ("run", "build", "seed", "snapshot", "retry"):
        return None
    command = f"dbt {run.args.which}{' --full-refresh' * bool(run.args.full_refresh)}"
    return Clue(ClueKind.DBT_RUN, f"{command} built {', '.join(built)}", run.metadata.generated_at)
