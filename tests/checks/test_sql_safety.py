import tomllib
from pathlib import Path

import pytest

from backstay.checks.sql_safety import table_scope, validate
from backstay.domain.schema import ObjectKind, TableName
from backstay.domain.scope import Action, Scope, ScopedObject
from tests.support import DATA

CASES = tomllib.loads((DATA / "validator.toml").read_text())["case"]
TABLE = TableName("public", "t")
VIEW = TableName("public", "v")
REBUILD = Scope(
    TABLE,
    objects=(ScopedObject(ObjectKind.VIEW, VIEW), ScopedObject(ObjectKind.CONSTRAINT, TABLE, "k")),
    definitions=(
        "CREATE VIEW public.v AS SELECT a FROM public.t",
        "ALTER TABLE public.t ADD CONSTRAINT k CHECK (f(a))",
    ),
)


def rules(script, scope=None):
    return {violation.rule for violation in validate(script, scope or table_scope(TABLE))}


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_the_command_judges_a_script(case, cli):
    Path("fix.sql").write_text(case["sql"])
    report = cli.json("validate", "fix.sql", "--table", "public.t", code=0 if case["safe"] else 1)
    assert report["safe"] == case["safe"] == (not report["violations"])


@pytest.mark.parametrize(
    ("script", "rule"),
    [
        ("alter table t add b int", "unqualified_name"),
        ('alter table public."T" add b int', "out_of_scope"),
        ("alter table other.public.t add b int", "out_of_scope"),
        ("alter table public.t add b int default 0", "invented_values"),
        ("alter table public.t add b serial", "invented_values"),
        ("alter table public.t add b int generated always as identity", "invented_values"),
        ("alter table public.t add b int references public.u", "statement_kind"),
        ("alter table public.t alter a type int using b::int", "using"),
        ("alter table public.t alter a type numeric using a::money::numeric", "using"),
        ("alter table public.t alter a type int using (select 1)", "using"),
        ("alter table public.t alter a type text using t.a", "using"),
        ("alter table public.t alter a set default pg_sleep(1)::text", "function_call"),
        ("alter table public.t alter a set default evil.now()", "function_call"),
        ("alter table public.t add check (a > 0 and evil(a))", "function_call"),
        ("alter table public.t add check (a operator(evil.>) 0)", "expression"),
        ("alter table public.t owner to etl", "statement_kind"),
        ("alter table public.t disable trigger all", "statement_kind"),
        ("alter table public.t rename to u", "statement_kind"),
        ("alter table public.t set schema other", "statement_kind"),
        ("alter index public.t set (fillfactor = 10)", "statement_kind"),
        ("set lock_timeout = 0", "setting"),
        ("reset all", "setting"),
        ("set transaction read write", "setting"),
        ("set search_path = evil", "setting"),
        ("vacuum full public.t", "statement_kind"),
        ("analyze", "statement_kind"),
        ("drop view public.v", "out_of_scope"),
        ("grant all on public.t to public", "out_of_scope"),
        ("grant all on all tables in schema public to public", "statement_kind"),
        ("alter table public.t add b int;\0 drop table t", "unparsable"),
        ("\\! id", "unparsable"),
        ("alter table public.t add check (" + " + ".join(["a"] * 3000) + " > 0)", "unparsable"),
    ],
    ids=lambda value: value[:50],
)
def test_a_veto_names_its_rule(script, rule):
    assert rule in rules(script)


@pytest.mark.parametrize(
    "script",
    [
        "ALTER TABLE Public.T ALTER a TYPE varchar(9)[] USING CAST(a AS text)::varchar[]",
        "alter table public.t alter a drop default, alter a set default now()",
        "alter table public.t add constraint k check (a between 0 and 9 or a in (-1)) not valid",
        "alter table public.t add primary key (a); analyze public.t",
        "begin; alter table public.t add b int; commit",
    ],
)
def test_ordinary_repairs_pass(script):
    assert rules(script) == set()


def test_a_scope_allows_only_its_own_kinds_of_statement():
    scope = Scope(TABLE, (Action.ADD_COLUMN,))
    assert rules("alter table public.t add b int", scope) == set()
    assert rules("alter table public.t alter a type text", scope) == {"statement_kind"}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("drop view public.v; create view public.v as select a\nfrom public.t", set()),
        ("drop view public.v; create view public.v as select 0 as a", {"definition"}),
        (
            "alter table public.t drop constraint k; "
            "alter table public.t add constraint k check (f(a))",
            set(),
        ),
        ("alter table public.t add constraint k check (g(a))", {"definition"}),
        ("alter table public.t drop constraint j", {"out_of_scope"}),
        ("alter view public.v alter a set default g()", {"definition"}),
        ("alter view public.v owner to etl, alter a set default g()", {"statement_kind"}),
        ("drop index public.k", {"out_of_scope"}),
        ("create table public.v as select a from public.t", {"statement_kind"}),
        ("alter type public.e rename value 'a' to 'b'", {"statement_kind"}),
        ("drop view public.v", {"view_not_rebuilt"}),
        ("drop view public.v cascade; create view public.v as select a from public.t", {"cascade"}),
        ("create view public.w as select a from public.t", {"out_of_scope"}),
    ],
)
def test_an_object_may_only_come_back_as_the_catalog_gave_it(script, expected):
    assert rules(script, REBUILD) == expected
