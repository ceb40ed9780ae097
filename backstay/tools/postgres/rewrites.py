"""The columns whose values a migration computes anew. A scan can only suspect that."""

from collections.abc import Mapping
from dataclasses import replace

from backstay.checks.retypes import Using, retypes
from backstay.checks.statements import Statement, quoted
from backstay.domain.comparison import Pair
from backstay.domain.finding import Finding, Severity
from backstay.domain.kind import Kind
from backstay.domain.schema import TableName
from backstay.tools.postgres.source import Connection

# A table's oid, and a column's number.
Key = tuple[int | None, int | None]

_WRITER = """
SELECT attrelid, attnum, xmin::text FROM pg_catalog.pg_attribute
WHERE attrelid = pg_catalog.to_regclass(%s) AND attname = %s
"""
_STANDS = "SELECT pg_catalog.pg_xact_status(%s::text::xid8) <> 'aborted'"
_WORSE = (Kind.COLUMN_DROPPED, Kind.COLUMN_REPLACED, Kind.TYPE_CHANGED)


class Rewrites:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # Each with the transaction that did it, which may yet roll back.
        self._computed: set[tuple[Key, str]] = set()
        self._only_cast: set[tuple[Key, str]] = set()
        self._retyped: set[Key] = set()

    def judged(
        self, statement: Statement, findings: list[Finding], pairs: Mapping[TableName, Pair]
    ) -> list[Finding]:
        """The findings after a statement, with each rewrite so far as a high one."""
        for name, using in retypes(statement.kind, statement.fields).items():
            table, is_cast = quoted(statement.fields["relation"]), using is Using.CASTS
            for oid, number, writer in self._connection.execute(_WRITER, [table, name]):
                # A cast back to the first type may have lost something on the way.
                if not (is_cast and (oid, number) in self._retyped):
                    (self._only_cast if is_cast else self._computed).add(((oid, number), writer))
        self._retyped = {_key(f, pairs) for f in findings if f.kind is Kind.TYPE_CHANGED}
        suspected = {_key(f, pairs): f for f in findings if f.kind is Kind.COLUMN_REWRITTEN}
        for key, finding in suspected.items():
            live = pairs[finding.table].live
            writers = (c.written_by for c in (live.columns if live else ()) if c.number == key[1])
            self._computed |= {(key, writer) for writer in writers if writer} - self._only_cast
        standing = {key for key, writer in self._computed if self._stands(writer)}
        findings = [f.unabsorbed() if _key(f, pairs) in standing else f for f in findings]
        standing -= {
            _key(finding, pairs)
            for finding in findings
            if finding.kind in _WORSE and finding.severity is Severity.HIGH
        }
        certain = [
            replace(
                suspected.get(key) or Finding(Kind.COLUMN_REWRITTEN, Severity.HIGH, name, c.name),
                severity=Severity.HIGH,
                note="its values are computed anew",
            )
            for name, pair in pairs.items()
            if pair.pinned and pair.live and pair.live.oid == pair.pinned.oid
            for c in pair.pinned.columns
            if (key := (pair.pinned.oid, c.number)) in standing
        ]
        return list({finding.id: finding for finding in [*findings, *certain]}.values())

    def _stands(self, transaction: str) -> bool:
        ((stands,),) = self._connection.execute(_STANDS, [transaction])
        return bool(stands)


def _key(finding: Finding, pairs: Mapping[TableName, Pair]) -> Key:
    pinned = pairs[finding.table].pinned
    assert pinned
    column = pinned.column(finding.column or "")
    return pinned.oid, column.number if column else None
