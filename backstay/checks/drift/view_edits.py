"""What an edit of a view does to each of its output columns, and to its rows."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import unified_diff

from backstay.checks.drift.meaning import KnownChanges, tree_as_pinned
from backstay.checks.query_lineage import QueryLineage, Value, query_lineage
from backstay.checks.sql_tree import SqlSyntaxError
from backstay.checks.type_names import is_safe_widening
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import Column, Relation, TableName

_COMPUTED = "the column is computed differently"
_ROWS = "the view selects its rows differently"
_MAX_QUOTED = 200
_MAX_DIFF_LINES = 200


def lineage_of(view: Relation, known: KnownChanges, *, is_live: bool) -> QueryLineage | None:
    assert view.view
    try:
        found = query_lineage(tree_as_pinned(view.view.text, known, is_live=is_live)[0])
    except SqlSyntaxError:
        return None
    return found if found and len(found.columns) == len(view.columns) else None


def view_edits(pinned: Relation, live: Relation, known: KnownChanges) -> list[Finding]:
    """Leaves out the known changes, which come from drift upstream."""
    assert pinned.view and live.view
    diff = list(unified_diff(_lines(pinned.view.text), _lines(live.view.text), n=2, lineterm=""))
    diff = ["..." if line.startswith("@@") else line for line in diff[3:]]
    before = lineage_of(pinned, known, is_live=False)
    after = lineage_of(live, known, is_live=True)
    edit = Finding(Kind.VIEW_CHANGED, Severity.MEDIUM, pinned.name)
    if before and after:
        has_same_rows = before.rows.digest == after.rows.digest
        old, new = _outputs(pinned, before), _outputs(live, after)
        findings = list(_column_edits(pinned.name, old, new, known, has_same_rows))
        findings += [] if has_same_rows else [replace(edit, note=_ROWS)]
    else:
        findings = [edit, *shape_changes(pinned, live)] if not known.retyped else [edit]
    text = "\n".join(diff[:_MAX_DIFF_LINES] + ["..."] * (len(diff) > _MAX_DIFF_LINES))
    return [replace(_quoting(finding, diff), diff=text or None) for finding in findings]


def shape_changes(pinned: Relation, live: Relation) -> list[Finding]:
    """Compares only the names and types of the columns, as between a view and a table."""
    old, new = ({c.name: (c, Value("")) for c in side.columns} for side in (pinned, live))
    return list(_column_edits(pinned.name, old, new, KnownChanges(), has_same_rows=False))


Outputs = dict[str, tuple[Column, Value]]


def _outputs(view: Relation, lineage: QueryLineage) -> Outputs:
    pairs = zip(view.columns, lineage.columns, strict=True)
    return {column.name: (column, value) for column, (_, value) in pairs}


def _column_edits(
    view: TableName, old: Outputs, new: Outputs, known: KnownChanges, has_same_rows: bool
) -> Iterator[Finding]:
    def reads(value: Value, columns: frozenset[str]) -> bool:
        return any(use.column in columns for use in value.uses)

    added = {name: output for name, output in new.items() if name not in old}
    for name, (was, value) in old.items():
        same = (n for n, (_, other) in added.items() if value.reads and other == value)
        successor = name if name in new else next(same, None)
        if successor is None:
            if not reads(value, known.one_sided):
                yield Finding(Kind.COLUMN_DROPPED, Severity.HIGH, view, name, was.type)
            continue
        now, now_value = new[successor]
        added.pop(successor, None)
        if successor != name and known.pinned_names.get(successor) != name:
            yield Finding(Kind.COLUMN_RENAMED, Severity.HIGH, view, name, name, successor)
        if was.type != now.type and not reads(value, known.retyped):
            # A wider type is harmless only if the values are the same.
            is_wider = is_safe_widening(was.type, now.type)
            is_cast = value.digest in (now_value.digest, now_value.cast_from)
            severity = Severity.LOW if is_wider and is_cast else Severity.HIGH
            yield Finding(Kind.TYPE_CHANGED, severity, view, name, was.type, now.type)
        elif has_same_rows and value.digest != now_value.digest:
            yield Finding(Kind.VIEW_CHANGED, Severity.MEDIUM, view, name, note=_COMPUTED)
    for name, (now, value) in added.items():
        if not reads(value, known.one_sided):
            yield Finding(Kind.COLUMN_ADDED, Severity.LOW, view, name, None, now.type)


def _quoting(finding: Finding, diff: list[str]) -> Finding:
    """The changed lines, so that another edit of the same place has another signature."""
    if finding.kind is not Kind.VIEW_CHANGED:
        return finding
    changed = [line for line in diff if line.startswith(("-", "+"))]
    changed = [line for line in changed if (finding.column or "") in line] or changed

    def quoted(sign: str) -> str | None:
        text = " ".join(line[1:].strip() for line in changed if line[0] == sign).rstrip(",")
        return text[:_MAX_QUOTED] + "..." * (len(text) > _MAX_QUOTED) or None

    return replace(finding, before=quoted("-"), after=quoted("+"))


def _lines(definition: str) -> list[str]:
    """Without the commas and the semicolon that move when a neighbouring line comes or goes."""
    return [line.rstrip(",;") for line in definition.splitlines()]
