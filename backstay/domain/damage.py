"""What a change in the data does to a model's predictions."""

from collections.abc import Iterable
from dataclasses import dataclass, field


def as_percent(share: float) -> str:
    """An estimate from a sample, so never finer than a tenth, and 0% or 100% only if it is."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    digits = 0 if 0.1 <= share <= 0.99 else 1
    return f"{100 * max(0, share):.{digits}f}".removesuffix(".0") + "%"


@dataclass(frozen=True)
class Damage:
    model: str
    # The share of predictions that differ from those on normal data. None if it was not measured.
    changed: float | None = None
    # Why it was not.
    reason: str = ""
    # The 95% interval, for the number of rows that were scored.
    low: float = 0
    high: float = 0
    rows: int = 0
    # The share on which the model now raises an error. These count as changed.
    errors: float = 0
    # For a regressor: the mean change, in units of its predictions' usual spread.
    shift: float | None = None
    # By column: the share that would change if only that column were as it is.
    parts: dict[str, float] = field(default_factory=dict)

    @property
    def restoration(self) -> str:
        """Of the damage that a plan would leave."""
        if self.changed is None:
            why = self.reason.rstrip(".")
            return f"It is not known how many predictions it restores for {self.model}: {why}."
        share = as_percent(1 - self.changed)
        return f"It restores {share} of predictions for {self.model}, on {self.rows:,} real rows."

    def __str__(self) -> str:
        if self.changed is None:
            return f"The damage to {self.model} was not measured: {self.reason.rstrip('.')}."
        text = (
            f"{as_percent(self.changed)} of predictions changed for {self.model} (between "
            f"{as_percent(self.low)} and {as_percent(self.high)}, from {self.rows:,} rows)."
        )
        if self.errors:
            text += f" The model raises an error on {as_percent(self.errors)} of the rows."
        if self.shift:
            text += f" On average they moved by {self.shift:.2f} times their usual spread."
        if len(self.parts) > 1:
            ranked = sorted(self.parts.items(), key=lambda part: -part[1])[:5]
            text += f" By column: {', '.join(f'{c} {as_percent(s)}' for c, s in ranked)}."
        return text


def worst_of(damages: tuple[Damage, ...]) -> Damage | None:
    return max(damages, key=lambda d: -1 if d.changed is None else d.changed, default=None)


def most_changed(damages: Iterable[Damage]) -> float:
    """0 if none was measured."""
    return max((each.changed or 0 for each in damages), default=0)
