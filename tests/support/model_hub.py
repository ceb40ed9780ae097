"""The one failure of a real model's test that is not the project's."""

import re

import pytest

NOT_SERVED = re.compile(r"The hub does not serve \S+: it answered 40[34]\.")


def skip_if_not_served(output):
    if found := NOT_SERVED.search(output):
        pytest.skip(found[0])
