"""A scripted model behind OpenAI's and Anthropic's HTTP interfaces, so the real clients run."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass

from tests.support.http_server import LoopbackServer

API_KEY = "dummy-model-key"


@dataclass
class Request:
    agent: str
    prompt: str
    schema: dict | None
    tools: list[str]
    body: dict
    key: str
    path: str

    @property
    def offered(self):
        return self.choices("playbook")

    def choices(self, name):
        field = self.schema["properties"].get(name, {})
        return [field["const"]] if "const" in field else field.get("enum", [])

    def id_of(self, words):
        """Of the first evidence that has them."""
        return re.search(rf"^\[(\w+)\] .*{re.escape(words)}", self.prompt, re.MULTILINE)[1]

    @property
    def history(self):
        """All that follows the prompt, in the provider's own shape."""
        messages = self.body.get("messages") or self.body["input"]
        return messages[[each.get("role") for each in messages].index("user") + 1 :]


@dataclass
class Status:
    code: int
    message: str = "scripted failure"


@dataclass
class Unfinished:
    """A reply that ends in "length", "refusal" or "filter"."""

    ending: str
    text: str = ""
    calls: tuple = ()


def approve(reason="It restores the schema."):
    return {"reason": reason, "verdict": "approve"}


def reject(reason="It is too risky."):
    return {"reason": reason, "verdict": "reject"}


def choose(playbook):
    return {"reason": f"{playbook} fits.", "playbook": playbook}


def analyse(request):
    """It blames the role that acted last, where there is an audit trail."""
    roles, places = request.choices("made_by"), request.choices("origin")
    other = {
        "cause": "Someone did it by hand.",
        "refuted_if": "A tool ran it.",
        "is_refuted": False,
    }
    answer = {"hypothesis": "A migration changed it.", "nature": "fault", "confidence": "medium"}
    answer |= {"made_by": roles[-2]} if roles else {}
    return answer | {"alternatives": [other]} | ({"origin": places[0]} if places else {})


_DEFAULTS = {
    "Detector": {"summary": "A column changed."},
    "RootCauseAnalyst": lambda r: (
        {"answer": "Only there."} if "\nQuestion:" in r.prompt else analyse(r)
    ),
    "ImpactAssessor": {"assessment": "Features will be wrong."},
    "FixAuthor": lambda request: choose(request.offered[0]),
    "Reviewer": approve(),
    "Explainer": {"explanation": "A join went wrong.", "evidence": ["E1"]},
    None: {"ready": True},
}


class ScriptedModel(LoopbackServer):
    """`answers[agent]` is used up in order, then the default holds.

    An answer is a dict, raw text, a Status, an Unfinished, or a function from the request to one.
    `tool_calls[agent]` holds lists of (name, arguments), one list for each offer of tools.
    """

    def __init__(self):
        self.answers = defaultdict(list)
        self.tool_calls = defaultdict(list)
        self.requests = []

    def asked(self, agent):
        return [r for r in self.requests if r.agent == agent and r.schema]

    def handle(self, method, path, headers, body):
        request = _read(path, body, headers)
        self.requests.append(request)
        if request.schema:
            script = self.answers[request.agent]
            answer, calls = script.pop(0) if script else _DEFAULTS[request.agent], []
        else:
            script = self.tool_calls[request.agent]
            # `doctor` is no agent, and asks for its one tool.
            usual = [] if request.agent else [(request.tools[0], {})]
            calls = script.pop(0) if script else usual
            answer = calls if isinstance(calls, Status | Unfinished) else {}
        answer = answer(request) if callable(answer) else answer
        if request.schema and isinstance(answer, dict) and request.agent:
            answer = {"evidence": ["D1"]} | answer
        if isinstance(answer, Status):
            return answer.code, {"error": {"type": "error", "message": answer.message}}
        reply = _REPLIES[request.path.rpartition("/")[2]]
        if isinstance(answer, Unfinished):
            return 200, reply(answer.text, answer.calls, answer.ending)
        return 200, reply(_as_text(answer), calls, None)


def _as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _read(path, body, headers):
    messages = body.get("messages") or body["input"]
    prompt = next(each["content"] for each in messages if each.get("role") == "user")
    agent = re.search(r"^You are the (\w+)", prompt, re.MULTILINE)
    shape = body.get("response_format", {}).get("json_schema")
    shape = shape or body.get("output_config", body.get("text", {})).get("format") or {}
    tools = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
    key = headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")
    path = path.partition("?")[0]
    return Request(agent and agent[1], prompt, shape.get("schema"), tools, body, key, path)


def _chat_completion(text, calls, ending):
    message = {"role": "assistant", "content": text}
    if ending == "refusal":
        message |= {"content": None, "refusal": text}
    if calls:
        message["tool_calls"] = [
            {
                "id": f"c{n}",
                "type": "function",
                "function": {"name": name, "arguments": _as_text(given)},
            }
            for n, (name, given) in enumerate(calls)
        ]
    reason = {"length": "length", "filter": "content_filter"}.get(ending, "stop")
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": 70, "completion_tokens": 9, "total_tokens": 79},
    }


def _response(text, calls, ending):
    part = {"type": "output_text", "text": text, "annotations": []}
    if ending == "refusal":
        part = {"type": "refusal", "refusal": text}
    reason = {"length": "max_output_tokens", "filter": "content_filter"}.get(ending)
    status = "incomplete" if reason else "completed"
    said = {"type": "message", "id": "m", "role": "assistant", "status": status, "content": [part]}
    uses = [
        {"type": "function_call", "call_id": f"c{n}", "name": name, "arguments": _as_text(given)}
        for n, (name, given) in enumerate(calls)
    ]
    return {
        "id": "1",
        "object": "response",
        "created_at": 0,
        "model": "scripted",
        "status": status,
        "incomplete_details": reason and {"reason": reason},
        "output": [{"type": "reasoning", "id": "r", "summary": []}, *(uses or [said] * bool(text))],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 70,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 9,
            "output_tokens_details": {"reasoning_tokens": 4},
            "total_tokens": 79,
        },
    }


def _message(text, calls, ending):
    uses = [
        {"type": "tool_use", "id": f"c{n}", "name": name, "input": given}
        for n, (name, given) in enumerate(calls)
    ]
    thought = {"type": "thinking", "thinking": "Let me see.", "signature": "s"}
    is_refused = ending == "refusal"
    said = [{"type": "text", "text": text}] if text and not is_refused else []
    return {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [thought, *said, *uses],
        "stop_reason": {None: "end_turn", "length": "max_tokens", "refusal": "refusal"}[ending],
        "stop_details": {"type": "refusal", "explanation": text} if is_refused else None,
        "usage": {"input_tokens": 70, "output_tokens": 9},
    }


_REPLIES = {"completions": _chat_completion, "responses": _response, "messages": _message}
