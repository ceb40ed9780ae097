"""Quarantine on `raw.t` in PostgreSQL, without the command line's cost."""

from backstay.domain.quarantine import Partition
from backstay.workflows.quarantine import review_rows
from tests.support import workspace

BY = {"actor": "ana", "reason": "Seen."}


def prepare(database, cli, script):
    """`etl` runs the script, and moves the rows. `monitor` may read every table of `raw`."""
    database.send(
        "create schema raw authorization etl; create schema log authorization etl; "
        "grant usage on schema raw to monitor; grant create on schema public to etl; "
        f"set role etl; set search_path = raw, public; {script}; "
        "reset role; grant select on all tables in schema raw to monitor"
    )
    cli.configure("sources.shop", url=database.url("monitor"), repair_url=database.url("etl"))


def trigger(name, when, body, each="row"):
    return (
        f"create function {name}() returns trigger language plpgsql as $$begin {body}; end$$; "
        f"create trigger {name} {when} on t for each {each} execute function {name}();"
    )


def set_aside(*accept):
    """The rows in which `bad` is 1."""
    here = workspace()
    (origin,) = here.data_sources("shop")
    plan = review_rows.plan_partition(here, origin, "raw.t", Partition("bad", "1"))
    return review_rows.set_aside(here, origin, plan, accept=accept, **BY)


def reinstate(quarantined, **options):
    return review_rows.reinstate(workspace(), quarantined.id, **options, **BY)
