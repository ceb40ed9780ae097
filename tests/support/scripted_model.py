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

    @property
    def offered(self):
        playbook = self.schema["properties"]["playbook"]
        return playbook.get("enum") or [playbook["const"]]


@dataclass
class Status:
    code: int
    message: str = "scripted failure"


def approve(reason="It restores the schema."):
    return {"reason": reason, "verdict": "approve"}


def reject(reason="It is too risky."):
    return {"reason": reason, "verdict": "reject"}


def choose(playbook):
    return {"reason": f"{playbook} fits.", "playbook": playbook}


def analyse(request):
    """It blames the role that acted last, where there is an audit trail."""
    roles = request.schema["properties"].get("made_by", {}).get("enum")
    return {
        "hypothesis": "A migration changed it.",
        "alternatives": ["Someone did it by hand."],
        "confidence": "medium",
    } | ({"made_by": roles[-2]} if roles else {})


_DEFAULTS = {
    "Detector": {"summary": "A column changed."},
    "RootCauseAnalyst": analyse,
    "ImpactAssessor": {"assessment": "Features will be wrong."},
    "FixAuthor": lambda request: choose(request.offered[0]),
    "Reviewer": approve(),
    "Explainer": {"explanation": "A join went wrong.", "evidence": ["E1"]},
    None: {"ready": True},
}


class ScriptedModel(LoopbackServer):
    """`answers[agent]` is used up in order, then the default holds.

    An answer is a dict, raw text, a Status, or a function from the request to one of those.
    `tool_calls[agent]` holds lists of (name, arguments), one list for each offer of tools.
    """

    def __init__(self):
        self.answers = defaultdict(list)
        self.tool_calls = defaultdict(list)
        self.requests = []

    def asked(self, agent):
        return [r for r in self.requests if r.agent == agent and r.schema]

    def handle(self, method, path, headers, body):
        is_anthropic = path.split("?")[0].endswith("/messages")
        request = _read(body, headers)
        self.requests.append(request)
        if request.schema:
            script = self.answers[request.agent]
            answer, calls = script.pop(0) if script else _DEFAULTS[request.agent], []
        else:
            script = self.tool_calls[request.agent]
            calls = script.pop(0) if script else []
            answer = calls if isinstance(calls, Status) else {}
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, Status):
            return answer.code, {"error": {"type": "error", "message": answer.message}}
        text = answer if isinstance(answer, str) else json.dumps(answer)
        return 200, (_anthropic if is_anthropic else _openai)(text, calls)


def _read(body, headers):
    prompt = body["messages"][-1]["content"]
    agent = re.search(r"^You are the (\w+)", prompt, re.MULTILINE)
    shape = body.get("response_format", {}).get("json_schema")
    shape = shape or body.get("output_config", {}).get("format") or {}
    tools = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
    key = headers.get("x-api-key") or headers.get("Authorization", "").removeprefix("Bearer ")
    return Request(agent and agent[1], prompt, shape.get("schema"), tools, body, key)


def _openai(text, calls):
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {
                "id": f"c{n}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for n, (name, given) in enumerate(calls)
        ]
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 70, "completion_tokens": 9, "total_tokens": 79},
    }


def _anthropic(text, calls):
    uses = [
        {"type": "tool_use", "id": f"c{n}", "name": name, "input": given}
        for n, (name, given) in enumerate(calls)
    ]
    return {
        "id": "1",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [{"type": "text", "text": text}, *uses],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 70, "output_tokens": 9},
    }
