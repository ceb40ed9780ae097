"""The settings file as people write it."""

from pathlib import Path

import pytest

from backstay.domain.errors import InputError
from backstay.settings import parse_settings
from backstay.workflows.publishing import recipients
from backstay.workflows.workspace import Workspace

PIPELINE = "[pipelines.p]\ninput = 'raw.t'\n"


def parse(text):
    return parse_settings(text, Path("backstay.toml"))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ('"id, day"', ("id", "day")),
        ('["id,day", "shop"]', ("id", "day", "shop")),
        ('"order id"', ("order id",)),
        ("""'"a, b", c'""", ('"a, b"', "c")),
    ],
)
def test_commas_separate_names(given, expected):
    assert parse(f"{PIPELINE}keys = {given}").pipelines["p"].keys == expected


def test_commas_separate_people_gates_and_aliases():
    settings = parse(
        f"{PIPELINE}enforce = 'intake, KPI'\n[contracts]\ncommittee = 'a@example.com; #data'\n"
        "[discovery]\naliases = ['champion, live']"
    )
    assert len(settings.pipelines["p"].enforce) == 2
    assert committee_of(settings) == ["a@example.com", "#data"]
    assert settings.discovery.aliases == ("champion", "live")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[model]\nname =\xa0'x'", "Line 2 has a no-break space"),
        ("[model]\nname = \u201cx\u201d\n", "Line 2 has a curly quote"),
        ('[model]\nname = "x\u201d', "Line 2 has a curly quote"),
        ('[model]\nname = \'x\u2019\nbase_url = "y"', "Line 2 has a curly quote"),
        ("[watch]\nscan_seconds = 1,200 # \u201cx\u201d", "with no comma"),
        ("[contracts]\ncommittee = 'a@example.com b@example.com'", "with commas between"),
        ("\n" + "a." * 20_000 + "a = 1", "toml:2: a key has more than the limit of 20 dotted"),
        ("[" + "'a' . " * 20_000 + "a]", "20 dotted parts"),
        (f"[lakes.l.catalog]\n'auth{'.a' * 20_000}' = 'x'", "20 dotted parts"),
        ("[watch]\nscan_seconds = " + "9" * 900_000, "toml:2: .* 100 digits"),
        ("[watch]\nscan_seconds = 0x" + "f" * 900_000, "100 digits"),
    ],
    ids=lambda text: ascii(text[-16:]),
)
def test_a_refusal_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_the_limits_leave_text_and_comments_alone():
    name = "a." * 50 + "9" * 200
    assert parse(f'# {name}\n[model]\nname = """\n{name}"""').model.name == name


def committee_of(settings):
    return [person.name for person in recipients.committee(Workspace(settings))]


def test_a_routes_name_stays_whole_and_an_address_may_have_a_name_before_it():
    settings = parse_settings(
        "[contracts]\ncommittee = ['Smith, Ana', 'Ben <ben@example.com>, cy']\n"
        "[notifications]\nfallback = 'json://127.0.0.1/all'\n"
        "routes = {'Smith, Ana' = 'json://127.0.0.1/ana'}",
        Path("backstay.toml"),
    )
    assert committee_of(settings) == ["Smith, Ana", "ben@example.com", "cy"]
