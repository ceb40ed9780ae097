"""The demo's payments database, and the migrations that break it."""

from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from backstay.app.demo import Drift
from backstay.domain.errors import RefusedError
from backstay.tools.postgres.source import explain

DATABASE = "payments"
ETL_ROLE = "etl"
MONITOR_ROLE = "monitor"

_VIEWS = """
SELECT format('CREATE VIEW %s AS %s', name, pg_get_viewdef(name::regclass))
FROM unnest(ARRAY['features.customer_spend', 'features.fraud_features']) AS name"""


@dataclass(frozen=True)
class Cluster:
    """A server, reached by a superuser's URL. The demo's roles get that user's password."""

    admin_url: str = field(repr=False)

    def url(self, role: str | None = None) -> str:
        return make_conninfo(self.admin_url, dbname=DATABASE, user=role)

    @property
    def parameters(self) -> dict[str, str]:
        given = psycopg.conninfo.conninfo_to_dict(self.admin_url)
        return {"host": "localhost", "port": "5432", "password": ""} | {
            key: str(value) for key, value in given.items()
        }


def is_loaded(cluster: Cluster) -> bool:
    query = f"SELECT count(*) FROM pg_database WHERE datname = '{DATABASE}'"
    return bool(_value(cluster.admin_url, query))


def load(cluster: Cluster) -> int:
    """Returns the number of payments."""
    with psycopg.connect(cluster.admin_url, autocommit=True) as connection:
        for role in (ETL_ROLE, MONITOR_ROLE):
            create = sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}")
            connection.execute(create.format(sql.Identifier(role), cluster.parameters["password"]))
        connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(DATABASE)))
    run(cluster, _script("payments") + _script("fraud_views"))
    return count_payments(cluster)


def count_payments(cluster: Cluster) -> int:
    return int(_value(cluster.url(), "SELECT count(*) FROM raw.payments"))


def run(cluster: Cluster, script: str) -> None:
    with psycopg.connect(cluster.url()) as connection:
        connection.execute(script.encode())


def migrate(cluster: Cluster, drift: Drift = Drift.RETYPE) -> str:
    """To retype, PostgreSQL makes the ETL drop the views first and create them again."""
    script = _script(f"drifts/{drift}")
    try:
        with psycopg.connect(cluster.url(ETL_ROLE), application_name="nightly") as connection:
            # As they are now, since a rename that was kept has changed them.
            views = connection.execute(_VIEWS).fetchall() if drift is Drift.RETYPE else []
            connection.execute((script + "".join(view for (view,) in views)).encode())
    except psycopg.Error as error:
        raise RefusedError(f"The migration did not run: {explain(error)}.") from None
    return script


def largest_amount(cluster: Cluster) -> object:
    """The highest value of the feature that the fraud model reads."""
    query = "SELECT max(largest_amount) FROM features.fraud_features"
    return _value(cluster.url(MONITOR_ROLE), query)


def _value(url: str, query: str) -> Any:
    with psycopg.connect(url) as connection:
        ((value,),) = connection.execute(query.encode())
    return value


def _script(name: str) -> str:
    return files(__package__).joinpath(f"{name}.sql").read_text("utf-8")
