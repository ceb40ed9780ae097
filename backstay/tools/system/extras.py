"""The optional parts."""

import importlib.util

from backstay.domain.errors import InputError


def require_extra(extra: str, module: str, feature: str) -> None:
    if not importlib.util.find_spec(module):
        raise InputError(
            f"{feature} needs the extra `{extra}`. In Backstay's folder, run: "
            f"pip install '.[{extra}]'"
        )
