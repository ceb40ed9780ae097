"""One check on one subject, and what it has found that another check's case explains."""

from dataclasses import dataclass

from backstay.domain.check_traits import TRAITS
from backstay.domain.finding import Finding
from backstay.domain.kind import Check


@dataclass(frozen=True)
class Checker:
    """One check, with the contract or the batch that it is about."""

    check: Check
    about: str = ""

    def __str__(self) -> str:
        return TRAITS[self.check].name.format(about=self.about)


@dataclass(frozen=True)
class Symptoms:
    """What another check found on a case's table, and the case's own findings explain."""

    found_by: Checker
    findings: tuple[Finding, ...]
    # False once that check has seen them gone.
    is_open: bool = True
