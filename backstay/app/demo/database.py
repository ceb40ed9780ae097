"""The demo's payments database, and the migration that breaks it."""

from importlib.resources import files

import psycopg
from psycopg import sql

from backstay.tools.postgres.server import Server

DATABASE = "payments"
ETL_ROLE = "etl"
MONITOR_ROLE = "monitor"


def load(server: Server) -> int:
    """Gives the number of payments."""
    with psycopg.connect(server.url(), autocommit=True) as connection:
        for role in (ETL_ROLE, MONITOR_ROLE):
            create = sql.SQL("CREATE ROLE {} LOGIN PASSWORD {}")
            connection.execute(create.format(sql.Identifier(role), server.password))
        connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(DATABASE)))
    with psycopg.connect(server.url(DATABASE)) as connection:
        connection.execute(_script("payments") + _script("fraud_views"))
        ((payments,),) = connection.execute("SELECT count(*) FROM raw.payments")
    return int(payments)


def migrate(server: Server) -> str:
    """Retype the column. PostgreSQL makes the ETL drop the views first and create them again."""
    with psycopg.connect(server.url(DATABASE, ETL_ROLE), application_name="nightly") as connection:
        connection.execute(_script("migration") + _script("fraud_views"))
    return _script("migration").decode()


def largest_amount(server: Server) -> object:
    """The feature that the fraud model reads, at its highest."""
    with psycopg.connect(server.url(DATABASE, MONITOR_ROLE)) as connection:
        ((largest,),) = connection.execute(
            "SELECT max(largest_amount) FROM features.fraud_features"
        )
    return largest


def _script(name: str) -> bytes:
    return files(__package__).joinpath(f"{name}.sql").read_bytes()
