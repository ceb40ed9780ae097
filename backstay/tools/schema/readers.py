"""Gather what an adaptation has to know of a table's readers."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from backstay.domain.errors import InputError
from backstay.domain.protection import ProtectionMap
from backstay.domain.schema import TableName
from backstay.playbooks.playbook import DbtFile, Readers, Situation
from backstay.tools.data_source import DataSource
from backstay.tools.dbt.project import nodes_of
from backstay.tools.postgres.source import Connection, Source

if TYPE_CHECKING:
    from backstay.tools.dbt.manifest import DbtNode

_ACCESS = """
SELECT pg_get_userbyid(relowner), ARRAY(
    SELECT DISTINCT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END::text
    FROM aclexplode(relacl) WHERE privilege_type = 'SELECT' AND grantee <> relowner ORDER BY 1)
FROM pg_class WHERE oid = %s
"""


def readers_of(
    situation: Situation, source: Source, connection: Connection, protection: ProtectionMap | None
) -> Readers:
    """`connection` is to the database that has the table as it is in the situation."""
    access = connection.execute(_ACCESS, [situation.live and situation.live.oid]).fetchone()
    owner, grantees = access or (None, ())
    routes = situation.protected.routes if situation.protected and protection else ()
    readers = Readers(
        owner=owner,
        grantees=tuple(grantees),
        models={
            protection.model(r.model).name: r.needs for r in routes if r.is_direct and protection
        },
        server_version=connection.info.server_version // 10_000,
    )
    on_the_map = {table.name: table.fed_by for table in situation.downstream if table.dbt}
    is_read = any(situation.table in reads for reads in on_the_map.values())
    try:
        nodes = nodes_of(source)
        built = on_the_map | {name: node.reads for name, node in nodes.items() if node.model}
        if is_read and not nodes:
            raise InputError("Set dbt_manifest for the source.")
        texts = {name: node.sql for name, node in nodes.items() if node.sql}
        files = dbt_files(source, nodes, situation.table)
        return replace(readers, built_by_dbt=built, dbt_sql=texts, dbt_files=files)
    except InputError as error:
        problem = f"dbt's models, which cannot be patched. {str(error).rstrip('.')}"
        return replace(readers, built_by_dbt=on_the_map, dbt_problem=problem)


def dbt_files(
    source: DataSource, nodes: Mapping[TableName, "DbtNode"], table: TableName
) -> tuple[DbtFile, ...]:
    builds = defaultdict(list)
    for name, node in nodes.items():
        for path, named in node.files if node.model else ():
            if table in named:
                builds[path].append(name)
    if not builds:
        return ()
    from backstay.tools.dbt.trial_run import PROJECT_FILE, project_of

    manifest = source.dbt_manifest
    if not (manifest and (project := project_of(manifest))):
        raise InputError(f"No folder above dbt_manifest holds a {PROJECT_FILE}.")
    files = []
    for path, tables in sorted(builds.items()):
        file = project / path
        if path.startswith("dbt_packages/") or not file.resolve().is_relative_to(project.resolve()):
            raise InputError(f"{path} is not one of the project's own files.")
        try:
            # As bytes, since the patch must match its line ends and any byte order mark.
            text = file.read_bytes().decode()
        except (OSError, UnicodeDecodeError):
            raise InputError(f"{file} cannot be read as UTF-8 text.") from None
        files.append(DbtFile(path, text, nodes[table].reference, tuple(tables)))
    return tuple(files)
