"""A column that the lineage calls unused must make no difference on a real server."""

import psycopg
import pytest

from backstay.checks.query_lineage import query_lineage
from backstay.checks.sql_tree import parse

COLUMNS = {"t": ["k", "a", "b", "c"], "u": ["k", "x", "y"]}
# A query with an output `f`, and the columns that this output and the rows depend on.
QUERIES = {
    "select a as f, b from s.t": "a",
    "select a as f from s.t where b > 3": "a b",
    "with w as (select * from s.t), v as (select a + b as f, c from w) select * from v": "a b",
    "select t.a as f, u.y from s.t join s.u on u.x = t.b": "a b x",
    "select a as f, y from s.t left join s.u using (k)": "a k",
    "select y as f from (select * from s.t join s.u using (k)) j": "k y",
    "select count(*) as f, max(a) from s.t group by b": "b",
    "select b, sum(a) as f from s.t group by 1 having max(c) > 2": "a b c",
    "select b + 1 as g, sum(a) as f from s.t group by g": "a b",
    "select sum(a) as f from s.t group by rollup (b)": "a b",
    "select distinct a as f, b from s.t": "a b",
    "select distinct on (b) a as f, k from s.t order by b, c, a": "a b c",
    "select a as f, b from s.t order by 2, 1 limit 5": "a b",
    "select sum(a) over (partition by b) as f, c from s.t": "a b",
    "select sum(a) over w as f, c from s.t window w as (partition by b)": "a b",
    "select sum(a) filter (where b > 2) as f, min(c) from s.t": "a b",
    "select a as f, b from s.t union all select x, y from s.u": "a x",
    "select a as f, b from s.t union select x, y from s.u": "a b x y",
    "select a as f from s.t where exists (select from s.u where x = b and y > 7)": "a b x y",
    "select (select max(y) from s.u where x = t.b) as f, a from s.t": "b x y",
    "select l.f, a from s.t, lateral (select b + c as f) l": "b c",
    "select a as f, generate_series(1, b) from s.t": "a b",
    "select n as f from s.t, generate_series(1, b) g(n)": "b",
    "select to_jsonb(u)::text as f from s.u": "k x y",
    "select case when a > 3 then b end as f, c from s.t": "a b",
    "with w(p, f) as (select a, b from s.t) select * from w": "b",
    "select v.f from s.t join (values (1, 2), (3, 4)) v(n, f) on n = a": "a",
}


def needed(query):
    found = query_lineage(parse(query)[0], lambda table: COLUMNS[table.name])
    return found and {use.column for use in found.rows.uses | dict(found.columns)["f"].uses}


@pytest.mark.parametrize("query", QUERIES)
def test_it_names_the_columns_that_an_output_depends_on(query):
    assert needed(query) == set(QUERIES[query].split())


def test_no_other_column_changes_the_output_of_a_query_or_of_its_view(database):
    database.run("""create schema s; select setseed(0.1);
        create function s.d() returns int language sql as 'select (random() * 9)::int';
        create table s.t as select s.d() k, s.d() a, s.d() b, s.d() c from generate_series(1, 60);
        create table s.u as select s.d() k, s.d() x, s.d() y from generate_series(1, 20)""")
    with psycopg.connect(database.url()) as connection:
        for query, expected in QUERIES.items():
            connection.execute(f"create view s.v as {query}")
            ((printed,),) = connection.execute("select pg_get_viewdef('s.v')")
            assert needed(printed) == set(expected.split()), printed
            before = connection.execute("select f from s.v order by 1").fetchall()
            for table, columns in COLUMNS.items():
                for column in set(columns) - set(expected.split()):
                    connection.execute(f"update s.{table} set {column} = s.d()")
            assert connection.execute("select f from s.v order by 1").fetchall() == before, query
            connection.rollback()


@pytest.mark.parametrize(
    "query",
    [
        "with recursive r(f) as (select a from s.t union select f from r) select f from r",
        "select a as f from s.t natural join s.u",
        "select a as f from t",
        "select nothing as f from s.t",
        "select a as f from s.t tablesample system (1)",
        "select a as f from s.t order by 7",
        "delete from s.t",
    ],
)
def test_a_query_that_it_cannot_follow_gets_no_answer(query):
    assert needed(query) is None


def test_a_function_of_the_users_is_pointed_out_since_it_may_read_anything():
    calls = [f"select {name}(a) as f from s.t" for name in ("s.score", "abs", "pg_catalog.abs")]
    assert [query_lineage(parse(q)[0]).has_own_function for q in calls] == [True, False, False]
