"""Write a first settings file."""

import json
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from backstay.domain.errors import InputError, RefusedError
from backstay.settings import Settings, parse_settings
from backstay.tools.live.source import live_sources
from backstay.tools.mlflow.registry import address
from backstay.tools.postgres.source import configured_sources

_PLACES = {"password": "~/.pgpass or PGPASSWORD", "sslpassword": "a connection service file"}
_LIVE_SECRETS = ("password", "access_token", "extra_credential", "http_headers", "ssl_key_password")
_DBT_MANIFEST = Path("target/manifest.json")


@dataclass(frozen=True)
class InitOptions:
    datahub: str | None = None
    mlflow: str | None = None
    source: str | None = None
    dbt: Path | None = None
    model: str | None = None


def initialise(path: Path, given: InitOptions) -> list[str]:
    """Writes the file, and gives the steps that the user still has to take."""
    given, settings = _anchored(given), settings_of(path, given)
    configured_sources(settings)
    live = live_sources(settings)
    needed = [
        ("MLflow or DataHub", given.mlflow or given.datahub),
        ("a source", given.source or given.datahub),
        ("a language model, which `watch` and `respond` need,", given.model),
    ]
    to_do = [f"Set {what} in {path}." for what, value in needed if value is None]
    for url in (source.url for source in live):
        bare = url.difference_update_query(_LIVE_SECRETS)._replace(password=None)
        if bare != url:
            given = replace(given, source=bare.render_as_string())
            to_do.append(
                "The source's password or token was left out of the file. Put the whole URL in "
                "BACKSTAY_SOURCES__MAIN__URL."
            )
    parameters = {} if live else conninfo_to_dict(given.source or "")
    if secrets := [key for key in _PLACES if parameters.pop(key, None)]:
        given = replace(given, source=make_conninfo("", **parameters))
    for key in secrets:
        to_do.append(f"The {key} was left out of the file. Put it in {_PLACES[key]}.")
    if given.mlflow and (public := address(settings.mlflow)) != given.mlflow.strip():
        given = replace(given, mlflow=public)
        to_do.append(
            "MLflow's password was left out of the file. Put the whole URI in BACKSTAY_MLFLOW__URI."
        )
    text = _template(given)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise RefusedError(f"{path} already exists. Edit it, or move it away first.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return [*to_do, "Run `backstay doctor`, then `backstay discover`."]


def settings_of(path: Path, given: InitOptions) -> Settings:
    """With the passwords that the file leaves out."""
    return parse_settings(_template(_anchored(given)), path)


def _anchored(given: InitOptions) -> InitOptions:
    return replace(given, mlflow=given.mlflow and _absolute(given.mlflow), dbt=_manifest(given))


def _absolute(uri: str) -> str:
    """MLflow reads a relative path from the working directory, which a service seldom shares."""
    scheme = "sqlite:///" if uri.startswith("sqlite:///") else ""
    is_path = scheme or (":" not in uri and Path(uri).is_dir())
    return f"{scheme}{Path(uri.removeprefix(scheme)).absolute()}" if is_path else uri


def _manifest(given: InitOptions) -> Path | None:
    if given.dbt is None:
        return _DBT_MANIFEST.absolute() if given.source and _DBT_MANIFEST.is_file() else None
    file = given.dbt / _DBT_MANIFEST if given.dbt.is_dir() else given.dbt
    if not given.source:
        raise InputError("--dbt describes the tables of a source. Give that with --source.")
    if not file.is_file():
        raise InputError(f"{file} does not exist. Run `dbt run` or `dbt compile` to write it.")
    return file.absolute()


def _template(given: InitOptions) -> str:
    datahub_key = "file" if given.datahub and Path(given.datahub).is_file() else "url"

    def line(key: str, value: str | None, example: str) -> str:
        # A JSON string is also a TOML string.
        return f"{'' if value else '# '}{key} = {json.dumps(value or example, ensure_ascii=False)}"

    template = files(__package__).joinpath("initial_settings.toml").read_text(encoding="utf-8")
    return template.format(
        datahub=line(datahub_key, given.datahub, "http://localhost:8080"),
        source=("[sources.main]\n" if given.source else "# [sources.main]\n")
        + line("url", given.source, "postgresql://backstay@localhost:5432/warehouse"),
        mlflow=line("uri", given.mlflow, "http://localhost:5000"),
        dbt=line("dbt_manifest", str(given.dbt or ""), str(_DBT_MANIFEST)),
        model=line("name", given.model, "openai:NAME"),
    )
