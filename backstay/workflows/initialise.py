"""Write a first settings file."""

import json
from importlib.resources import files
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from backstay.domain.errors import InputError, RefusedError
from backstay.settings import parse_settings
from backstay.tools.postgres.source import configured_sources

_PLACES = {"password": "~/.pgpass or PGPASSWORD", "sslpassword": "a connection service file"}


def initialise(
    path: Path, *, datahub: str | None = None, source: str | None = None, model: str | None = None
) -> list[str]:
    """Gives what the user still has to do."""
    text = _template(datahub, source, model)
    settings = parse_settings(text, path)
    configured_sources(settings)
    to_do = [
        f"Set {what} in {path}."
        for what, given in [("the DataHub", datahub), ("a source", source), ("a model", model)]
        if given is None
    ]
    parameters = conninfo_to_dict(source or "")
    if secrets := [key for key in _PLACES if parameters.pop(key, None)]:
        text = _template(datahub, make_conninfo("", **parameters), model)
        to_do += [
            f"The {key} was left out of the file. Put it in {_PLACES[key]}." for key in secrets
        ]
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise RefusedError(f"{path} already exists. Edit it, or move it away first.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return [*to_do, "Run `backstay doctor`, then `backstay discover`."]


def _template(datahub: str | None, source: str | None, model: str | None) -> str:
    def line(key: str, value: str | None, example: str) -> str:
        # A JSON string is also a TOML string.
        return f"{'' if value else '# '}{key} = {json.dumps(value or example, ensure_ascii=False)}"

    template = files(__package__).joinpath("initial_settings.toml").read_text(encoding="utf-8")
    return template.format(
        datahub=line(
            "file" if datahub and Path(datahub).is_file() else "url",
            datahub,
            "http://localhost:8080",
        ),
        source=("[sources.main]\n" if source else "# [sources.main]\n")
        + line("url", source, "postgresql://backstay@localhost:5432/warehouse"),
        model=line("name", model, "openai:NAME"),
    )
