import random
from datetime import UTC, datetime

from backstay.domain.quarantine import QuarantinedRows, RowAction, Transfer
from backstay.domain.ranges import as_text, ranges_of, without
from backstay.domain.schema import TableName


def test_ranges_subtract_as_sets_do():
    chance = random.Random(0)
    for _ in range(500):
        whole, taken = (set(chance.sample(range(20), chance.randint(0, 20))) for _ in range(2))
        assert without(ranges_of(whole), ranges_of(taken)) == ranges_of(whole - taken)


def test_a_long_list_is_cut_short_with_a_count():
    assert as_text(ranges_of([9, 1, 2, 4, 7, 8]), 2) == "1-2,4 and 3 more"


def test_a_record_without_ranges_still_says_which_rows_went_where():
    now = datetime.now(UTC)
    moves = [
        (RowAction.QUARANTINED, None, 10**6),
        (RowAction.REINSTATED, (2, 3), 2),
        (RowAction.DISPOSED, None, 999_998),
    ]
    transfers = tuple(
        Transfer("id", action, now, "ana", "Seen.", numbers, rows=rows, is_done=True)
        for action, numbers, rows in moves
    )
    quarantined = QuarantinedRows("id", "shop", TableName("raw", "t"), "", "", now, transfers)
    assert list(map(str, quarantined.history[1:])) == [
        "2 rows reinstated by ana (rows 2-3): Seen.",
        "999,998 rows disposed of by ana (rows 1,4-1000000): Seen.",
    ]
