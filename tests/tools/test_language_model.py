"""The real clients, against the scripted model."""

import pytest
from pydantic import BaseModel

from backstay.settings import ModelSettings, load_settings
from backstay.tools.llm import open_model
from backstay.tools.llm.chat import MalformedAnswerError, ModelRefusedError
from backstay.tools.llm.clients import hosted_model
from backstay.tools.llm.tool_loop import ToolLoop
from tests.support.scripted_model import API_KEY, Status, Unfinished

CUT_OFF = "the reply was cut off by the token limit"
OPENAI_APIS = pytest.mark.parametrize("api", ["chat/completions", "responses"], indirect=True)
PING = {"name": "ping", "description": "Pings.", "parameters": {"type": "object", "properties": {}}}


class Ready(BaseModel):
    ready: bool


def answer(calls):
    with open_model(load_settings().model, print) as opened:
        return opened.answer("Reply.", "Ready?", Ready, calls.append)


def choose_tools(calls):
    with open_model(load_settings().model, print) as opened:
        loop = ToolLoop(opened, "Reply.", "Ping.", [PING], calls.append)
        return [(call.name, call.arguments) for call in loop.next_calls()]


def recorded(calls):
    return [(call.input_tokens, call.output_tokens, call.error) for call in calls]


def client(**settings):
    """It is only built, and sends nothing."""
    return hosted_model(ModelSettings(**settings), API_KEY).client


@pytest.mark.parametrize(
    ("base_url", "is_openai"),
    [
        (None, True),
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("https://api.openai.com.example.com/v1", False),
        ("http://127.0.0.1:8/v1", False),
    ],
)
@pytest.mark.parametrize("name", ["gpt-5.6-terra", "gpt-5-codex"])
def test_the_address_and_not_the_name_decides_the_api(name, base_url, is_openai):
    payload = client(name=name, base_url=base_url)._get_request_payload("Hello.")
    assert ("input" in payload, payload.get("store") is False) == (is_openai, is_openai)


@pytest.mark.parametrize(
    ("name", "variable", "suffix", "path"),
    [
        ("gpt-5-codex", "OPENAI_BASE_URL", "/v1", "/v1/chat/completions"),
        ("gpt-5-codex", "OPENAI_API_BASE", "/v1", "/v1/chat/completions"),
        ("anthropic:a", "ANTHROPIC_BASE_URL", "", "/v1/messages"),
        ("anthropic:a", "ANTHROPIC_API_URL", "", "/v1/messages"),
    ],
)
def test_a_variable_can_name_the_server(name, variable, suffix, path, model, cli, monkeypatch):
    monkeypatch.setenv(variable, model.url + suffix)
    del cli.sections["model"]["base_url"]
    cli.configure("model", name=name)
    # Before any request, so that a fault cannot lead one to the provider.
    built = client(name=name)
    assert model.url + suffix in map(vars(built).get, ("openai_api_base", "anthropic_api_url"))
    assert answer([]).ready and [request.path for request in model.requests] == [path]


def test_a_langsmith_variable_does_not_reroute_the_prompts(monkeypatch):
    monkeypatch.setenv("LANGSMITH_GATEWAY", "http://127.0.0.1:8")
    assert client(name="a").root_client.base_url.host == "api.openai.com"
    assert client(name="anthropic:a").anthropic_api_url == "https://api.anthropic.com"


@pytest.mark.parametrize(("name", "limit"), [("claude-haiku-4-5", 64_000), ("unknown", 16_000)])
def test_an_anthropic_model_has_room_to_think(name, limit, model, cli):
    cli.configure("model", name=f"anthropic:{name}", base_url=model.url)
    assert answer([]).ready and model.requests[0].body["max_tokens"] == limit


@pytest.mark.parametrize("text", ["", '{"ready": true'], ids=["in thought", "in the answer"])
def test_an_answer_that_is_cut_off_is_not_mended(text, api, model):
    model.answers[None] = [Unfinished("length", text)]
    with pytest.raises(MalformedAnswerError, match=CUT_OFF):
        answer(calls := [])
    assert recorded(calls) == [(70, 9, CUT_OFF)]


def test_a_refusal_is_quoted_on_one_line_without_the_key(api, model):
    model.answers[None] = [Unfinished("refusal", f"Not\nwith {API_KEY}.")]
    with pytest.raises(ModelRefusedError, match="it refused: Not with"):
        answer(calls := [])
    assert recorded(calls) == [(70, 9, "it refused: Not with ***.")]


@OPENAI_APIS
def test_a_content_filter_is_named(api, model):
    model.answers[None] = [Unfinished("filter", '{"ready": true')]
    with pytest.raises(ModelRefusedError, match="content filter"):
        answer([])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Unfinished("length", calls=[("ping", {})]), CUT_OFF),
        (Unfinished("refusal", "No."), "it refused: No."),
        (Status(400, "Tools are not supported."), "Tools are not supported."),
    ],
)
def test_a_failure_to_call_tools_is_recorded_with_its_cause(reply, cause, api, model):
    model.tool_calls[None] = [reply]
    chosen = choose_tools(calls := [])
    (call,) = calls
    assert chosen == []
    assert call.error.startswith("it could not call tools: ") and cause in call.error


@OPENAI_APIS
def test_a_garbled_tool_call_is_recorded_and_spoils_no_other(api, model):
    model.tool_calls[None] = [[("ping", "not json"), ("ping", {})]]
    chosen = choose_tools(calls := [])
    assert chosen == [("ping", {}), ("ping", None)] and "arguments were not JSON" in calls[0].error


@pytest.mark.parametrize(
    ("calls", "status", "words"),
    [
        ([("ping", {})], "ok", "calls tools"),
        ([], "warning", "it called none"),
        (Status(400, "Use /v1/responses."), "warning", "Use /v1/responses."),
    ],
)
def test_doctor_tries_a_tool_call(calls, status, words, api, model, database, cli):
    cli.configure("sources.shop", url=database.url("monitor"))
    cli.configure("agents", max_tool_calls=1)
    model.tool_calls[None] = [calls]
    _, tools = (c for c in cli.json("doctor", code=0)["checks"] if c["subject"] == "model")
    assert tools["status"] == status and words in tools["message"]
