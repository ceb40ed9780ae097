"""Soda, Atlas and the other peers, each installed into an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path

from backstay.tools.system.programs import cache_folder, install_from_conda
from benchmarks.timing import Process
from benchmarks.warehouse import COLUMNS
from tests.support.database import Database

_SODA = "soda-postgres==4.28.0"
_SODA_SESSION = """
from pathlib import Path
from soda_core.common.yaml import ContractYamlSource, DataSourceYamlSource
from soda_core.contracts.contract_verification import ContractVerificationSession

result = ContractVerificationSession.execute(
    [ContractYamlSource.from_file_path(str(file)) for file in Path("soda").iterdir()],
    data_source_yaml_sources=[DataSourceYamlSource.from_file_path("source.yml")],
)
print(sum(len(each.check_results) for each in result.contract_verification_results), "checks")
print(sum(not contract.is_passed for contract in result.contract_verification_results), "failed")
"""


def python_with(package: str, *bounds: str) -> str:
    environment = cache_folder() / package
    if not (environment / "installed").exists():
        print(f"Installing {package}")
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "-qq", package, *bounds], check=True)
        (environment / "installed").touch()
    return str(environment / "bin/python")


def soda(live: Database, tables: int) -> Process:
    """One session that verifies a schema contract for each table."""
    columns = [{"name": name, "data_type": kind} for name, kind in COLUMNS.items()]
    checks = {"columns": columns, "checks": [{"schema": {}}]}
    return soda_session(live, {f"t{number}": checks for number in range(tables)})


def soda_session(live: Database, contracts: dict[str, dict]) -> Process:
    connection = {"host": "127.0.0.1", "port": live.server.port, "database": live.name}
    connection |= {"user": "postgres", "password": live.server.password}
    source = {"type": "postgres", "name": "live", "connection": connection}
    Path("source.yml").write_text(json.dumps(source))
    Path("soda").mkdir()
    for table, checks in contracts.items():
        contract = {"dataset": f"live/{live.name}/public/{table}", **checks}
        Path(f"soda/{table}.yml").write_text(json.dumps(contract))
    return Process(
        [python_with(_SODA), "-c", _SODA_SESSION],
        environment={"SODA_CORE_TELEMETRY_ENABLED": "false"},
    )


def atlas(live: Database, baseline: Database) -> Process:
    program = install_from_conda("atlasgo 1.1.0.*", "atlas", print) / "atlas"
    sides = [f"{database.url()}?sslmode=disable" for database in (live, baseline)]
    return Process(
        [str(program), "schema", "diff", "--from", sides[0], "--to", sides[1]],
        environment={
            "ATLAS_NO_UPDATE_NOTIFIER": "1",
            "ATLAS_NO_ANON_TELEMETRY": "true",
            "HOME": str(Path.cwd()),
        },
    )
