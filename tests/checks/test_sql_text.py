"""SQL that was pasted from a word processor, a chat or a web page."""

from pathlib import Path

import pytest

from backstay.checks.migration_files import read_migration
from backstay.checks.sql_text import stray_lookalike
from backstay.checks.user_sql import corrections_in, only_reading
from backstay.domain.errors import QueryError
from backstay.workflows.repairs.validate_sql import validate_file


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("alter table a.b\u00a0add c int", "a no-break space (U+00A0); type a plain space"),
        ("alter table a.b alter c set default \u2018x\u2019", "a curly quote (U+2018)"),
        ("alter table a.b alter c set default 'x\u2019;", "a curly quote (U+2019)"),
        # PostgreSQL would run these two, and make the characters part of the name.
        ("alter table a.b rename c to \u201cd\u201d", 'curly quote (U+201C); type a straight "'),
        ("alter table a.b rename c to d\u200b", "a zero width space (U+200B); delete it"),
        ("\u2013 a comment", "an en dash (U+2013)"),
    ],
)
def test_the_refusal_names_the_character_and_its_line(line, cause):
    script = f"-- It\u2019s fine here.\n\n{line}"
    Path("fix.sql").write_text(script)
    (violation,) = validate_file(Path("fix.sql"), "a.b")
    assert violation.message.startswith("Line 3 has") and cause in violation.message
    failure = read_migration("up.sql", script, {}).statements
    assert failure.place.line == 3 and cause in failure.error
    for read in (only_reading, lambda text: corrections_in(text, "b", [])):
        with pytest.raises(QueryError, match="line 3") as refusal:
            read(script)
        assert cause in str(refusal.value)


@pytest.mark.parametrize(
    "quoted",
    ["'it''s {}'", "E'it\\'s {}'", '"{}"', "$a$ $$ {} $a$", "/* /* */ {} */", "-- ' {}\n"],
)
def test_in_quotes_and_comments_they_are_text(quoted):
    script = "select a$b$, " + quoted.format("\u201c\u00a0\u2019")
    assert stray_lookalike(script) is None
    assert stray_lookalike(script + "\u00a0")[0] == len(script)


def test_the_rows_of_a_copy_are_text():
    script = "copy t from stdin;\n\u201cquoted\u201d\n\\.\nselect 1;"
    assert len(read_migration("up.sql", script, {}).statements) == 2


def test_one_in_a_block_of_code_is_named_when_the_block_fails(cli):
    Path("schema.sql").write_text("create table t(a int);")
    Path("up.sql").write_text("do $$ begin\nalter\u00a0table t drop a;\nend $$;")
    failure = cli.json("check-migration", "up.sql", "--dump", "schema.sql", code=1)["failure"]
    assert failure["line"] == 2 and "no-break space" in failure["error"]
