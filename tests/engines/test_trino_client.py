"""What Backstay sends to Trino, and what it says when it gets no answer. No cluster is needed."""

from base64 import b64encode
from pathlib import Path

import pytest

from backstay.tools.system.programs import free_port
from tests.support.http_server import LoopbackServer


class Refusing(LoopbackServer):
    def handle(self, method, path, headers, body):
        self.headers = headers
        return 401, {}


@pytest.mark.parametrize(
    ("user", "query", "header"),
    [
        ("ana:s3cr%40t", "", f"Basic {b64encode(b'ana:s3cr@t').decode()}"),
        ("ana", "&access_token=s3cr.et", "Bearer s3cr.et"),
    ],
)
def test_the_sign_in_and_the_limits_are_sent_and_a_refusal_quotes_no_secret(
    cli, user, query, header
):
    with Refusing() as server:
        address = server.url.removeprefix("http://")
        url = f"trino://{user}@{address}/lake?allow_insecure_auth=true{query}"
        cli.configure("sources.lake", url=url, query_timeout_seconds=7)
        outcome = cli("pin", "--source", "lake")
    assert server.headers["Authorization"] == header
    assert "query_max_run_time=7000ms" in server.headers["X-Trino-Session"]
    assert outcome.code == 3 and "refused the sign-in" in outcome.err and "s3cr" not in outcome.err


def test_a_password_is_never_sent_without_tls_unless_the_url_says_so(cli):
    with Refusing() as server:
        server.headers = None
        outcome = cli("pin", "--source", f"trino://ana:secret@{server.url[7:]}/lake")
    assert (outcome.code, server.headers) == (3, None) and "TLS" in outcome.err


@pytest.mark.parametrize("scheme", ["trino", "mysql"])
def test_a_server_that_is_down_and_a_url_that_is_wrong(cli, scheme):
    down = cli("pin", "--source", f"{scheme}://ana@127.0.0.1:{free_port()}/shop")
    assert down.code == 3 and "Source 127.0.0.1" in down.err
    for rest in ("ana:se/cret@127.0.0.1:x/shop", "ana:se@cret@127.0.0.1/shop", "ana@127.0.0.1"):
        wrong = cli("pin", "--source", f"{scheme}://{rest}")
        assert wrong.code == 2 and f"{scheme}://USER:PASSWORD@HOST" in wrong.err
        assert "cret" not in wrong.err


def test_init_keeps_a_password_and_a_token_out_of_the_file(cli):
    outcome = cli(
        "init", "--source", "trino://ana:secret@db:443/lake?access_token=secret&verify=false"
    )
    assert "BACKSTAY_SOURCES__MAIN__URL" in outcome.out
    assert 'url = "trino://ana@db:443/lake?verify=false"' in Path("backstay.toml").read_text()


@pytest.mark.parametrize(
    ("scheme", "parameters"),
    [
        ("trino", "allow_insecure_auth=true&access_token=s3cret%0A"),
        ("trino", "session_properties=[1]"),
        ("mysql", "read_default_file=my.cnf"),
        ("mysql", "ssl_ca=missing.pem"),
    ],
)
def test_a_wrong_parameter_is_named_and_no_secret_is_quoted(cli, scheme, parameters):
    Path("my.cnf").write_text("password=s3cret\n")
    with Refusing() as server:
        outcome = cli("pin", "--source", f"{scheme}://ana@{server.url[7:]}/shop?{parameters}")
    assert outcome.code in (2, 3) and "s3cret" not in outcome.err
    assert "URL" in outcome.err or "read_default_file" in outcome.err
