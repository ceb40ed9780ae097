"""python -m benchmarks [NAME]...; with no name, all but the soak."""

import os
import platform
import sys
import tempfile
from contextlib import chdir

from backstay.tools.postgres.server import throwaway_server
from benchmarks import (
    case,
    causes,
    cluster,
    contracts,
    damage,
    discovery,
    goals,
    migration,
    online,
    plan,
    registry,
    repair,
    scan,
    service,
    soak,
    widespread,
    year,
)

# The hazard scan has its fast path from version 16.
_VERSION = 17
BENCHMARKS = {
    "help": scan.help_page,
    "scan": scan.whole_process,
    "rescan": scan.in_process,
    "peers": scan.beside_peers,
    "discovery": discovery.requests_by_size,
    "registry": registry.two_thousand_models,
    "case": case.overhead,
    "plan": plan.growth,
    "hazards": repair.hazard_scan,
    "lock": repair.waiting_for_a_lock,
    "online": online.five_million_rows,
    "migration": migration.ten_statements,
    "contracts": contracts.ten_rules,
    "damage": damage.studies_beside_peers,
    "features": damage.one_large_period,
    "wide": damage.many_features,
    "causes": causes.code_alone,
    "goals": goals.planted_faults,
    "quarantine": goals.ten_million_rows,
    "cluster": cluster.hundred_million_rows,
    "watch": service.commit_to_case,
    "widespread": widespread.three_hundred_tables,
    "pages": service.pages,
    "year": year.a_year_of_work,
    "soak": soak.half_an_hour,
}


def main() -> None:
    names = sys.argv[1:] or [name for name in BENCHMARKS if name != "soak"]
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"No benchmark is called {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    for name in [name for name in os.environ if name.startswith("BACKSTAY_")]:
        if name != "BACKSTAY_CACHE":
            del os.environ[name]
    with throwaway_server(print, _VERSION) as server:
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {server.programs}")
        for name in names:
            print(f"\n{name}: {BENCHMARKS[name].__doc__}")
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                BENCHMARKS[name](server)


main()
