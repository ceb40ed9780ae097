"""The campaign's quick form. `make campaign` plays all of it."""

import pytest

from tests.campaign.runner import FAULTS, campaign
from tests.campaign.world import world

QUICK = ("kill -9", "full disk", "cut connection", "model garbage", "DataHub 500", "two responders")
QUICK += ("kill -9, on Iceberg", "cut store connection, on Iceberg", "kill -9, online")


def test_after_each_fault_the_story_ends_as_if_there_had_been_none():
    with campaign() as played:
        outcomes = [played.run(FAULTS.index(fault)) for fault in QUICK]
    assert [str(outcome) for outcome in outcomes if outcome.problems] == []


@pytest.mark.parametrize("is_lake", [False, True])
def test_a_story_that_was_not_played_fails_the_checks(postgres, is_lake):
    with world(postgres, "unplayed", is_lake) as made:
        made.tables.append([(1, 1.5, "r1", None)])
        found = made.faults()
    assert {"a row was lost or doubled", "the wrong rows are held", "a case is still open"} <= set(
        found
    )
