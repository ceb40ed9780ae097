"""A new SQLite store is a copy of the first one that the migrations made."""

from alembic import command
from sqlalchemy import inspect

_upgrade = command.upgrade
_scripts = {}


def reuse_migrations(monkeypatch):
    monkeypatch.setattr(command, "upgrade", _upgrade_or_copy)


def _upgrade_or_copy(config, revision):
    connection = config.attributes.get("connection")
    is_ours = config.get_main_option("script_location").endswith("tools/store/migrations")
    if not is_ours or connection.dialect.name != "sqlite" or inspect(connection).get_table_names():
        _upgrade(config, revision)
    elif revision in _scripts:
        for statement in _scripts[revision]:
            connection.exec_driver_sql(statement)
    else:
        _upgrade(config, revision)
        _begin, *statements, _commit = connection.connection.driver_connection.iterdump()
        _scripts[revision] = statements
