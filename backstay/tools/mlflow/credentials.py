"""Keeps passwords and tokens out of addresses, and out of errors that others wrote."""

import os
import re
from urllib.parse import unquote

# Up to the last @, since people paste passwords without escaping them. Not an @ in a path.
_USER = re.compile(r"^([\w+.-]+://|(?![\w+.-]+:/))(?![^/@:]*/)(.*)@", re.DOTALL)
_PARAMETERS = re.compile(r"\?[\w.-]+=.*", re.DOTALL)
_SECRET_PARAMETER = re.compile(r"(?:pass|pwd|token|secret|sig|key)\w*=([^&;]+)", re.IGNORECASE)
_SECRET_VARIABLE = re.compile("(PASSWORD|TOKEN|SECRET|SECRET_ACCESS_KEY)$")
_URI = re.compile(r"[\w+.-]+://\S+")
_MAX_CHARACTERS = 300


def without_credentials(uri: str) -> str:
    uri = _PARAMETERS.sub("", uri.strip())
    found = _USER.match(uri)
    # A lone name is Azure's container or a database's role. On the web it may be a token.
    if found and (":" in found[2] or found[1].lower().startswith("http")):
        return found[1] + uri[found.end() :]
    return uri


def quotable(said: object, *uris: str) -> str:
    """What a server or a library said about these URIs, as a phrase for a message."""
    text = _URI.sub(lambda found: without_credentials(found[0]), str(said))
    secrets = {value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)}
    for uri in (*uris, os.environ.get("MLFLOW_REGISTRY_URI", "")):
        secrets.update(_SECRET_PARAMETER.findall(unquote(uri)))
        if found := _USER.match(_PARAMETERS.sub("", uri)):
            password = found[2].split(":", 1)[-1]
            # A driver that misreads the URI takes a part of the password for the host.
            secrets.update([password, unquote(password), *re.split("[@/:?#]", password)])
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text, flags=re.I)
    return " ".join(text.split())[:_MAX_CHARACTERS].rstrip(".?")
