"""How the cost of `plan` grows with what hangs on the table."""

import resource

from backstay.tools.postgres.server import Server
from benchmarks.timing import BACKSTAY, Process, row
from benchmarks.warehouse import warehouse


def _chain(size: int) -> tuple[str, str]:
    views = "create view v0 as select a from t;" + "".join(
        f"create view v{n} as select a from v{n - 1};" for n in range(1, size)
    )
    drift = f"drop view v0 cascade; alter table t alter a type text; {views}"
    return f"create table t(a int); {views}", drift


def _partitions(size: int) -> tuple[str, str]:
    parts = "".join(f"create table p{n} partition of t for values in ({n});" for n in range(size))
    table = "create table t(k int, a int) partition by list (k);"
    return table + parts, "alter table t alter a type text"


def _columns(size: int) -> tuple[str, str]:
    columns = ", ".join(f"c{n} int" for n in range(size))
    changes = ", ".join(f"alter c{n} type text" for n in range(size))
    return f"create table t({columns})", f"alter table t {changes}"


_SHAPES = {
    "views in a chain": (_chain, 20),
    "partitions": (_partitions, 200),
    "retyped columns": (_columns, 160),
}


def growth(server: Server) -> None:
    """CPU seconds of `plan` and its rehearsal, at one and ten times a size; linear is 10x."""
    for name, (shape, size) in _SHAPES.items():
        (small, _), (large, megabytes) = (_cost(server, *shape(n)) for n in (size, size * 10))
        figures = f"{small:.1f} s", f"{large:.1f} s", f"{large / small:.1f}x", f"{megabytes:.0f} MB"
        row(f"{size:,} and {size * 10:,} {name}", *figures)


def _cost(server: Server, setup: str, drift: str) -> tuple[float, float]:
    with warehouse(server, 0) as database:
        database.run(setup)
        Process([BACKSTAY, "pin", "--source", database.url()])()
        database.run(drift)
        plan, before = (
            Process([BACKSTAY, "plan", "t", "--source", database.url()], code=1),
            _cpu_seconds(),
        )
        plan()
        assert "(ready)" in plan.output, plan.output
        return _cpu_seconds() - before, plan.megabytes


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
