"""The migration check."""

import json
import shlex
from pathlib import Path

from backstay.tools.postgres.server import Server
from benchmarks.timing import BACKSTAY, Process, medians, row
from benchmarks.warehouse import warehouse

MIGRATION = """
alter table t1 alter c2 type text;
alter table t2 drop c1;
alter table t3 rename c1 to city;
alter table t4 add channel text;
update t4 set channel = c1;
alter table t5 drop constraint t5_pkey;
create index concurrently on t6 (c1);
alter table t7 rename to orders;
do $$ begin alter table t8 alter c19 set default true; end $$;
drop table t9;
"""


def ten_statements(server: Server) -> None:
    """Ten statements against 1,000 tables; the target is 10 s."""
    with warehouse(server, 1_000) as database, warehouse(server, 0) as scratch:
        Path("change.sql").write_text(MIGRATION)
        Path("schema.sql").write_text(database.dump())
        Path("schema_path.sql").write_text("reset search_path;")
        command = [BACKSTAY, "check-migration", "change.sql", "--json"]
        live = Process([*command, "--source", database.url()], code=1)
        dumped = Process([*command, "--dump", "schema.sql"], code=1)
        programs = shlex.quote(str(server.programs))
        copy = f"{programs}/pg_dump -s {database.url()} | cat - schema_path.sql change.sql"
        by_hand = Process(
            ["sh", "-c", f"{copy} | {programs}/psql -qXv ON_ERROR_STOP=1 {scratch.url()}"]
        )

        def floor() -> None:
            scratch.drop()
            scratch.create()
            by_hand()

        live()
        *ours, least = medians(live, dumped, floor, runs=5)
        for name, check, seconds in zip(("source", "dump"), (live, dumped), ours, strict=True):
            assert len(json.loads(check.output)["findings"]) == 8, check.output
            ratio = f"{seconds / least:.1f}x pg_dump into psql ({least:.2f} s)"
            row(f"from a {name}", f"{seconds:.2f} s", ratio)
