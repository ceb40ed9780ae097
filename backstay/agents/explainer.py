"""A model's account of the results that kept a batch from passing. It decides nothing."""

import hmac
import secrets
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, create_model

from backstay.agents.evidence import unsupported_figures
from backstay.agents.turn import Reply, Sentence, read_prompt
from backstay.domain.batch import Explanation
from backstay.domain.errors import UnavailableError
from backstay.domain.kind import Kind
from backstay.domain.result import Result
from backstay.settings import AgentSettings
from backstay.tools.for_agents.registry import MAX_LINES, as_line
from backstay.tools.llm.chat import LanguageModel, MalformedAnswerError, Record

_SAMPLES = 3


def explain(
    model: LanguageModel,
    results: Sequence[Result],
    settings: AgentSettings,
    record: Record = lambda call: None,
) -> Explanation:
    # A fresh secret, since a plain hash of a customer's number is reversed by trying them all.
    secret = secrets.token_bytes(16)
    cited = {f"E{number}": result for number, result in enumerate(results[:MAX_LINES], start=1)}
    evidence = "\n".join(
        as_line(f"- {label}: {result}. {' '.join(_rows(result, secret, settings))}".strip())
        for label, result in cited.items()
    )
    labels: Any = Literal[tuple(cited)]
    shape = create_model(
        "Account",
        __base__=Reply,
        explanation=(Sentence, ...),
        evidence=(Annotated[list[labels], Field(min_length=1, max_length=len(cited))], ...),
    )
    prompt = f"Evidence:\n{evidence}\n\n{read_prompt('Explainer')}"
    for _ in range(settings.max_attempts):
        try:
            answer = model.answer(read_prompt("gate"), prompt, shape, record).model_dump()
        except MalformedAnswerError as error:
            problem = as_line(str(error))
            continue
        text, used = answer["explanation"], dict.fromkeys(answer["evidence"])
        lines = tuple(f"{label}: {cited[label]}" for label in used)
        return Explanation(model.name, text, lines, unsupported_figures(text, evidence))
    raise UnavailableError(
        f"The language model {model.name} gave no answer that cites the evidence ({problem})."
    )


def _rows(result: Result, secret: bytes, settings: AgentSettings) -> Iterator[str]:
    for sample in (each for each in result.samples[:_SAMPLES] if each.key):
        key = hmac.new(secret, repr(list(sample.key.values())).encode(), "sha256").hexdigest()[:8]
        # The value of a broken reference is another table's business key.
        is_shared = settings.share_row_values and result.finding.kind is not Kind.BROKEN_REFERENCES
        yield f"Row key#{key}{f' has {sample.values}' if is_shared and sample.values else ''}."
