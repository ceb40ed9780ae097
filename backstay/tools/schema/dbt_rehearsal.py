"""Prove a patch by having dbt build the patched models on the rehearsal's copy."""

from dataclasses import replace

from backstay.domain.adaptation import DbtPatch
from backstay.domain.errors import InputError, RefusedError, UnavailableError
from backstay.domain.plan import Plan
from backstay.tools.dbt.project import nodes_of
from backstay.tools.postgres.source import Source


def database_for(source: Source, plan: Plan) -> str | None:
    """The name that the copy must have."""
    if not plan.patch:
        return None
    from backstay.tools.dbt.trial_run import database_of

    return database_of(nodes_of(source))


def tried(source: Source, url: str, patch: DbtPatch) -> DbtPatch:
    """With the SQL that its models compiled to. Raises RefusedError if one of them fails."""
    from backstay.tools.dbt.trial_run import project_of, trial_run

    manifest, nodes = source.settings.dbt_manifest, nodes_of(source)
    project = manifest and project_of(manifest)
    assert manifest and project
    models = {name: node.model for name in patch.tables if (node := nodes.get(name)) and node.model}
    selection = [model.name for model in models.values()]
    try:
        run = trial_run(project, manifest, url, selection, dict(patch.files))
    except InputError as error:
        raise UnavailableError(str(error)) from None
    for model, message in run.errors:
        if model is None:
            raise UnavailableError(f"dbt could not read the project: {message}")
        raise RefusedError(f"dbt could not build {model}: {message}")
    if astray := [name for name in models if name not in run.nodes]:
        raise UnavailableError(f"on the copy, dbt builds {astray[0]} under another name")
    compiled = ((name, run.nodes[name].sql) for name in models)
    return replace(patch, compiled=tuple((name, text) for name, text in compiled if text))
