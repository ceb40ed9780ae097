"""A lake's settings, as the real pyiceberg reads them."""

import base64
from pathlib import Path

import pytest

from backstay.domain.errors import InputError
from backstay.settings import load_settings
from backstay.tools.iceberg.lake import configured_lakes
from tests.support.http_server import LoopbackServer

VARIABLE = "BACKSTAY_LAKES__LAKE__CATALOG__"


class RestCatalog(LoopbackServer):
    def __init__(self):
        self.credentials = set()

    def handle(self, method, path, headers, body):
        if path == "/token":
            self.credentials.add(headers["Authorization"])
            return 200, {"access_token": "issued"}
        self.credentials.add(headers.get("Authorization"))
        return 200, {"defaults": {}, "overrides": {}, "namespaces": [["raw"]]}


@pytest.fixture
def server():
    with RestCatalog() as running:
        yield running


def lake(text, uri="http://127.0.0.1:8"):
    Path("backstay.toml").write_text(f'[lakes.lake.catalog]\nuri = "{uri}"\n{text}')
    (found,) = configured_lakes(load_settings())
    return found


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


@pytest.mark.parametrize(
    "text",
    [
        'auth = {type = "basic", basic = {username = "ana"}}',
        '"auth.type" = "basic"\n"auth.basic.username" = "ana"',
    ],
)
@pytest.mark.parametrize("password", ["dummy_Password", "123456"])
def test_basic_auth_reaches_the_catalog(text, password, server, monkeypatch):
    monkeypatch.setenv(f"{VARIABLE}AUTH__BASIC__PASSWORD", password)
    with (opened := lake(text, server.url)).catalog() as catalog:
        assert catalog.list_namespaces() == [("raw",)]
    assert server.credentials == {basic(f"ana:{password}")}
    assert password not in repr(opened.settings)


def test_oauth2_gets_its_keys_and_numbers_as_it_takes_them(server, monkeypatch):
    monkeypatch.setenv(f"{VARIABLE}AUTH__OAUTH2__CLIENT_SECRET", "dummy")
    monkeypatch.setenv(f"{VARIABLE}AUTH__OAUTH2__EXPIRES_IN", "600")
    keys = f'client-id = "ana", token_url = "{server.url}/token", refresh_margin = 5'
    with lake(f'auth.type = "oauth2"\nauth.oauth2 = {{{keys}}}', server.url).catalog() as catalog:
        catalog.list_namespaces()
    assert server.credentials == {basic("ana:dummy"), "Bearer issued"}


def test_ssl_reaches_the_session(server):
    Path("ca.pem").touch()
    with lake('ssl.cabundle = "ca.pem"', server.url).catalog() as catalog:
        assert catalog._session.verify == "ca.pem"


def test_other_properties_are_flat_and_spelled_as_pyiceberg_does():
    text = """
        s3.access_key_id = "a_b"
        rest.sigv4_enabled = true
        hdfs.kerberos_ticket = "t"
        pool_pre_ping = true
        auth.entra = {scopes = ["a"], exclude_cli_credential = false}
    """
    assert lake(text).settings.properties == {
        "uri": "http://127.0.0.1:8",
        "s3.access-key-id": "a_b",
        "rest.sigv4-enabled": "true",
        "hdfs.kerberos_ticket": "t",
        "pool_pre_ping": "true",
        "auth": {"entra": {"scopes": ["a"], "exclude_cli_credential": False}},
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('auth = "basic"', "auth takes keys of its own"),
        ('"auth.basic" = "a"\n"auth.basic.username" = "a"', "auth.basic takes keys of its own"),
        ('auth.oauth2.expires_in = "soon"', "whole number"),
        ('warehouse = ["a"]', "warehouse as text"),
        ('auth.type = "basic"\nauth.basic.user = "a"', "do not fit its type .*'user'"),
    ],
)
def test_wrong_properties_are_named(text, words, server):
    with pytest.raises(InputError, match=words), lake(text, server.url).catalog():
        pass
