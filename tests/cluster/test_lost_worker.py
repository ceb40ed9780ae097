import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa
from trino.exceptions import TrinoQueryError

from backstay.tools.trino.server import throwaway_cluster
from tests.support import contracts, eventually
from tests.support.engines import OnTrino, configure, new_schema
from tests.support.tables import day

# So many that the search for duplicates is still running when a worker dies.
ROWS_A_DAY = 200_000
PROFILING = (
    "select 1 from system.runtime.queries q join system.runtime.tasks t using (query_id) "
    "where q.source = 'backstay' and q.query like '%ROW_NUMBER%' and t.state = 'RUNNING' "
    "having count(distinct t.node_id) = 2"
)


def test_a_table_whose_worker_is_killed_is_unchecked_and_is_tried_again(postgres, cli, tmp_path):
    with (
        throwaway_cluster(postgres.with_database(new_schema()), tmp_path, print, 2) as cluster,
        closing((lake := OnTrino(cluster, new_schema())).catalog),
        ThreadPoolExecutor() as beside,
    ):
        lake.create("t", {"id": "integer", "at": "zoned"}, [])
        for ago in range(1, 31):
            ids, at = np.arange(ROWS_A_DAY) + ago * ROWS_A_DAY, pa.scalar(day(ago))
            lake.table("t").append(pa.table({"id": ids, "at": pa.repeat(at, ROWS_A_DAY)}))
        configure(cli, lake)
        contracts.write("owners.yaml", "orders: {owner: ana}")
        goals = contracts.custom(timeColumn="at", goals="[{goal: uniqueness, column: id}]")
        contracts.contract("{name: id}", table=f"{lake.schema}.t", on_table=goals)

        def kill_one():
            deadline = time.monotonic() + 120
            while not lake.run(PROFILING):
                assert time.monotonic() < deadline
            os.kill(cluster.worker_pids[0], signal.SIGKILL)

        killing = beside.submit(kill_one)
        lost = cli("sense")
        killing.result()
        assert lost.code == 3 and "Trino could not finish the query" in lost.out
        assert cli.json("cases")["cases"] == []

        def has_noticed():
            with suppress(TrinoQueryError):
                active = "select count(*) from system.runtime.nodes where state = 'active'"
                return lake.run(active) == [(2,)]

        eventually(has_noticed, 180)
        again = cli("sense", "--if-due")
        assert again.code == 0 and "Profiling" in again.err
