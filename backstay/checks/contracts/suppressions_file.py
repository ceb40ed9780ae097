"""The suppressions file, which serves every check."""

import difflib
from collections.abc import Iterable, Iterator, Sequence

from backstay.checks.contracts.document import read_document
from backstay.checks.suppress import folded, kinds_by_name
from backstay.domain.contract import Clause, Contract, Note, NoteKind
from backstay.domain.kind import Kind
from backstay.domain.suppression import Suppression

_MAX_HINTS = 20


def read_suppressions(file: str, text: str) -> list[Suppression]:
    suppressions = []
    for entry in filter(None, read_document(file, text)):
        needed = ("table", "rule", "reason", "until")
        fields = entry.fields((*needed, "column", "action", "batch", "source"))
        if missing := [key for key in needed if key not in fields]:
            raise entry.mistake(f"a suppression needs {' and '.join(missing)} as well")
        words = {key: value.text for key, value in fields.items()}
        if "," in words["table"]:
            raise fields["table"].mistake("table takes one name; write an entry for each table")
        lowers = "action" in fields and fields["action"].one_of({"suppress": False, "lower": True})
        suppressions.append(
            Suppression(
                words["table"],
                words.get("column"),
                words["rule"],
                words["reason"],
                fields["until"].moment.date(),
                only_lowers=lowers,
                batch=words.get("batch"),
                source=words.get("source", "").lower() or None,
                file=file,
                line=entry.clause.line,
            )
        )
    return suppressions


def may_be_misspelt(suppression: Suppression) -> bool:
    """Only the contracts can tell, since one of their rules may have that very name."""
    name = folded(suppression.kind)
    return name not in kinds_by_name() and bool("," in name or _closest_kind(name))


def _closest_kind(name: str) -> Kind | None:
    kinds = kinds_by_name()
    return next((kinds[each] for each in difflib.get_close_matches(name, kinds, 1, 0.85)), None)


def unknown_rules(
    suppressions: Sequence[Suppression], contracts: Iterable[Contract]
) -> Iterator[Note]:
    """Only a misspelt kind is a mistake. Another name may be a gate's, or a removed rule's."""
    from backstay.checks.contracts.standard import nearest

    tables = (table for contract in contracts for table in contract.tables)
    names = {folded(rule.name): rule.name for table in tables for rule in table.rules}
    known = names.keys() | kinds_by_name().keys()
    unknown = (each for each in suppressions if folded(each.kind) not in known)
    for number, suppression in enumerate(unknown):
        name, rule, note = folded(suppression.kind), f"{suppression.kind:.60}", NoteKind.MISTAKE
        if close := _closest_kind(name):
            message = f"there is no rule {rule}; did you mean {close}?"
        elif "," in name and known.issuperset(name.split(",")):
            message = "rule takes one name; write an entry for each rule"
        else:
            # A search through all the names is too slow to repeat for each of thousands.
            hint = nearest(rule, names.values()) if number < _MAX_HINTS else ""
            note = NoteKind.UNENFORCED
            message = f"{rule} is not a kind of finding, and no contract here has such a rule{hint}"
        yield Note(note, Clause(suppression.file, suppression.line), message)
