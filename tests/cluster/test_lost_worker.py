import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from backstay.tools.trino.server import throwaway_cluster
from tests.support import contracts
from tests.support.engines import OnTrino, configure, new_schema
from tests.support.tables import usual_day

COLUMNS = {"id": "integer", "amount": "double", "region": "text", "at": "zoned"}
# Each row takes a while, so that the profile is still running when a worker dies.
SLOW = (
    'create view slow as select id, "at", reduce(sequence(1, 4000), amount, '
    "(sum, n) -> sum + length(to_hex(md5(to_utf8(cast(id + n as varchar))))), sum -> sum) "
    "as amount from t"
)
PROFILING = (
    "select 1 from system.runtime.queries q join system.runtime.tasks t using (query_id) "
    "where q.source = 'backstay' and q.query like '%FILTER%' and t.state = 'RUNNING' "
    "having count(distinct t.node_id) = 2"
)


def test_a_table_whose_worker_is_killed_is_unchecked_and_is_tried_again(postgres, cli, tmp_path):
    with (
        throwaway_cluster(postgres.with_database(new_schema()), tmp_path, print, 2) as cluster,
        closing((lake := OnTrino(cluster, new_schema())).catalog),
        ThreadPoolExecutor() as beside,
    ):
        lake.create("t", COLUMNS, [])
        for ago in range(1, 21):
            lake.append("t", usual_day(ago))
        lake.run(SLOW)
        configure(cli, lake)
        contracts.write("owners.yaml", "orders: {owner: ana}")
        goals = contracts.custom(timeColumn="at", goals="[{goal: completeness, columns: [amount]}]")
        contracts.contract("{name: id}", table=f"{lake.schema}.slow", on_table=goals)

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

        while lake.run("select count(*) from system.runtime.nodes where state = 'active'") != [
            (2,)
        ]:
            time.sleep(1)
        again = cli("sense", "--if-due")
        assert again.code == 0 and "Profiling" in again.err
