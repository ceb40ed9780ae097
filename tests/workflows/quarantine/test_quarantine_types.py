"""A plan picks its rows by the same comparisons as the rules that found them."""

from tests.support import back_ends
from tests.support.tables import day


@back_ends("postgres")
def test_duplicates_and_blanks_are_picked_in_the_type_of_their_column(tables, database, cli):
    database.run("""create extension citext;
        alter table raw.t alter region type citext, add doc json""")
    tables.append(
        [
            (1, 1, "Oslo", day(3), '{"a": 1}'),
            (2, 1, "OSLO", day(2), "2"),
            (3, 1, "Rome", day(2), '{"a":1.0}'),
            (4, -999, "Bern", day(2), "4"),
        ]
    )
    tables.govern(
        "{name: region, unique: true}",
        "{name: doc, unique: true}",
        "{name: amount, required: true}",
        move="quarantine",
        keep="at",
        nullEquivalents="[N/A, -999]",
    )
    cli.json("watchdog", code=1)
    (plan,) = cli.json("plan", code=1)["plans"]
    cli.json("apply", plan["id"], "--yes", code=0)
    assert (tables.ids(), tables.ids("t_quarantine")) == ([1], [2, 3, 4])
