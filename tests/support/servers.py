"""What makes PostgreSQL cheap enough to use in every test."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psycopg
from psycopg import sql

from backstay.tools.postgres import server as servers

_start_real, _serving = servers._from_empty_cluster, servers.serving
_version_in = cache(servers._version_in)
_SETTINGS = {"full_page_writes": "off", "synchronous_commit": "off", "password_encryption": "md5"}
_DATABASES = "select datname from pg_database where not datistemplate"
_MADE_ROLES = "select rolname from pg_roles where oid >= 16384"


def tune(server):
    """Passwords are still checked, but with MD5: SCRAM is designed to be slow."""
    with psycopg.connect(server.url(), autocommit=True) as admin:
        ((rules,),) = admin.execute("show hba_file")
        Path(rules).write_text(Path(rules).read_text().replace("scram-sha-256", "md5"))
        for name, value in _SETTINGS.items():
            admin.execute(f"alter system set {name} = {value}")
        admin.execute("select pg_reload_conf()")
    with psycopg.connect(server.url(), autocommit=True) as admin:
        admin.execute(f"alter role current_user password '{server.password}'")


@contextmanager
def _serving_tuned(server, folder):
    with _serving(server, folder):
        tune(server)
        yield


def create_database(server, name):
    with psycopg.connect(server.url(), autocommit=True) as admin:
        _create(admin, name)


def _create(admin, name, template="template1"):
    strategy = "strategy file_copy" if admin.info.server_version >= 150_000 else ""
    admin.execute(f"create database {name} template {template} {strategy}")


class SpareServer(ExitStack):
    """Lends one server to rehearsal after rehearsal, each time with a new database and no roles.

    Whoever asks while it is lent out gets a server of their own, as in production.
    """

    def __init__(self):
        super().__init__()
        self._started, self._lock = {}, threading.Lock()
        # A server ends with the thread that started it, so this one lasts as long.
        self._starter = self.enter_context(ThreadPoolExecutor(1))

    def install(self, monkeypatch):
        monkeypatch.setattr(servers, "_from_empty_cluster", self._lend)
        monkeypatch.setattr(servers, "serving", _serving_tuned)
        monkeypatch.setattr(servers, "_version_in", _version_in)

    @contextmanager
    def _lend(self, *kind):
        if not self._lock.acquire(blocking=False):
            with _start_real(*kind) as server:
                yield server
            return
        try:
            if kind in self._started:
                _empty(self._started[kind])
            else:
                starting = self._starter.submit(self.enter_context, _start_real(*kind))
                self._started[kind] = starting.result()
            yield self._started[kind]
        finally:
            self._lock.release()


def _empty(server):
    with psycopg.connect(server.url("template1"), autocommit=True) as admin:
        for (name,) in admin.execute(_DATABASES).fetchall():
            admin.execute(sql.SQL("drop database {} with (force)").format(sql.Identifier(name)))
        for (role,) in admin.execute(_MADE_ROLES).fetchall():
            admin.execute(sql.SQL("drop role {}").format(sql.Identifier(role)))
        _create(admin, "postgres", "template0")
