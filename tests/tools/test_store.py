import sqlite3
from contextlib import closing

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from backstay.tools.store.database import Database
from backstay.tools.store.tables import metadata


def test_the_migrations_add_up_to_the_tables(tmp_path):
    with Database(tmp_path / "state.db").reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_store_from_a_newer_version_is_refused_untouched(cli, tmp_path):
    cli.json("cases", code=0)
    path = tmp_path / ".backstay/state.db"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("update alembic_version set version_num = '9999'")
    before = path.read_bytes()
    assert "newer Backstay" in cli.json("cases", code=2)["error"]
    assert path.read_bytes() == before


def test_a_damaged_store_gives_a_message(cli, tmp_path):
    (tmp_path / ".backstay").mkdir()
    (tmp_path / ".backstay/state.db").write_text("not a database" * 100)
    assert "state.db cannot be used" in cli.json("cases", code=3)["error"]


def test_no_secret_is_stored_printed_or_sent_to_the_model(
    shop, hub, model, database, cli, tmp_path
):
    shop.retype()
    outcomes = [cli("doctor"), cli("respond"), cli("respond", "--json"), cli("discover", "--json")]
    seen = "".join(o.out + o.err for o in outcomes) + "".join(r.prompt for r in model.requests)
    seen += str(hub.server.aspects)
    stored = b"".join(file.read_bytes() for file in (tmp_path / ".backstay").glob("*.db*"))
    for secret in (
        database.server.password,
        hub.settings["token"],
        cli.sections["model"]["api_key"],
    ):
        assert secret not in seen and secret.encode() not in stored
