"""A database of its own for each test, on a real server."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from backstay.tools.postgres.server import Server
from tests.support.servers import create_database


@dataclass(frozen=True)
class Database:
    server: Server
    name: str

    @property
    def version(self):
        return int(self.value("show server_version_num")) // 10000

    def url(self, role="postgres"):
        return self.server.url(self.name, role)

    def create(self):
        create_database(self.server, self.name)
        return self

    def drop(self):
        self._admin(f"drop database {self.name} with (force)")

    def run(self, script, role="postgres"):
        """Through psql, so that each statement is a transaction of its own."""
        return self._program("psql", "-qXAt", "-v", "ON_ERROR_STOP=1", self.url(role), input=script)

    def send(self, message, role="postgres"):
        """As one message and one transaction, as a migration tool would."""
        with psycopg.connect(self.url(role), application_name="migrator") as connection:
            connection.execute(message.encode())

    def value(self, query):
        return self.run(query).strip()

    def dump(self, *options):
        lines = self._program("pg_dump", *options, self.url()).splitlines()
        # pg_dump guards its output with a token that differs on every run.
        return "\n".join(line for line in lines if not line.startswith(("\\restr", "\\unrestr")))

    def restore_from_dump(self):
        dump = self.dump()
        self.drop()
        self.create().run(dump)

    @contextmanager
    def in_transaction(self, statement):
        with psycopg.connect(self.url()) as connection:
            connection.execute(statement)
            yield
            connection.rollback()

    def _admin(self, statement):
        with psycopg.connect(self.server.url(), autocommit=True) as connection:
            connection.execute(statement)

    def _program(self, name, *arguments, input=None):
        done = subprocess.run(
            [self.server.programs / name, *arguments],
            input=input,
            capture_output=True,
            encoding="utf-8",
            env=os.environ | {"PGCLIENTENCODING": "UTF8"},
        )
        if done.returncode:
            raise psycopg.DatabaseError(done.stderr)
        return done.stdout
