"""Reading contracts, owners and suppressions."""

from contextlib import nullcontext
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from backstay.checks.contracts import validator
from backstay.checks.contracts.owners import read_owners
from backstay.checks.contracts.reading import read_contract
from backstay.checks.contracts.suppressions_file import read_suppressions
from backstay.checks.contracts.yaml_file import MistakeError
from backstay.checks.user_sql import filled_in, placeholders_in
from backstay.domain.contract import Freshness, LandedBy
from backstay.domain.errors import InputError
from backstay.settings import ContractSettings
from backstay.workflows.contracts.folder import ContractFolder
from tests.support.contracts import contract, custom, text_of, write

OSLO = ZoneInfo("Europe/Oslo")


def read(*columns, **parts):
    return read_contract("c.yaml", text_of(columns, **parts))


def last_rule(*columns, **parts):
    contract = read(*columns, **parts)
    assert not contract.notes
    return contract.tables[0].rules[-1]


def quality(entry):
    return f"{{name: a, quality: [{{{entry}}}]}}"


def level(entry):
    return {"rest": f"slaProperties:\n  - {{{entry}}}"}


@pytest.mark.parametrize(
    ("column", "line", "cause"),
    [
        ("name: a\n        requierd: true", 9, "did you mean required?"),
        ("name: a\n        required: maybe", 9, "true or false"),
        ("name: a\n        logicalType: float", 9, "one of string"),
        ("name: a\n        name: b", 9, "given twice"),
        ("name: a\n\trequired: true", 9, "a tab"),
        (
            "name: a\n        quality:\n        - metric: nulls\n          mustBe: 0",
            10,
            "nullValues",
        ),
        ("name: a\n        quality:\n        - metric: nullValues", 10, "exactly one operator"),
        (quality("metric: nullValues, mustBe: none"), 8, "takes a number"),
        (quality("metric: nullValues, mustBe: 0, mustbe: 1"), 8, "no mustbe"),
        (
            quality("metric: invalidValues, mustBe: 0, arguments: {validValues: 'a, b'}"),
            8,
            "a list",
        ),
        (f"name: a\n        {custom(move='halt')}", 9, "one of stop"),
        (f"name: a\n        {custom(reversible='yes')}", 9, "answer wrongNumber and"),
        ("{name: a, logicalTypeOptions: {minimum: 0, maximum: 2027-01-01}}", 8, "different types"),
        ('name: "a\\0"', 8, "cannot store"),
    ],
)
def test_a_mistake_is_pointed_at(column, line, cause):
    (mistake,) = read(column).mistakes
    assert (mistake.clause.line, cause in mistake.message) == (line, True), mistake


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not an ODCS v3"),
        ("apiVersion: v2.2.2", "not an ODCS v3"),
        ("a: 1\n---\nb: 2", "second document"),
        ("[" * 100_000, "nested"),
        ("a: &a [*a]", "nested"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "200,000",
        ),
        (f"a: &a {'x' * 500_000}\nb: [{'*a,' * 500}]", "2,000,000 characters"),
        (f"a: &a [{'{},' * 200}]\nb: [{'*a,' * 200}]", "20,000 mappings"),
    ],
    ids=range(8),
)
def test_what_is_no_contract_or_is_past_a_limit_is_refused(text, cause):
    assert cause in read_contract("c.yaml", text).mistakes[0].message


@pytest.mark.parametrize(
    ("column", "parts", "kind"),
    [
        (quality("type: text, description: Should be reasonable"), {}, "ambiguous"),
        (quality("metric: invalidValues, mustBe: 0"), {}, "ambiguous"),
        (quality("metric: missingValues, mustBe: 0"), {}, "ambiguous"),
        (quality("metric: nullValues, mustBeBetween: [9, 1]"), {}, "ambiguous"),
        (quality("metric: nullValues, mustBe: 1, unit: days"), {}, "ambiguous"),
        ("{name: a, logicalTypeOptions: {minimum: 9, maximum: 1}}", {}, "ambiguous"),
        (
            "{name: a, logicalType: date, logicalTypeOptions: {minimum: 01/02/2026}}",
            {},
            "ambiguous",
        ),
        ("name: a", level("property: latency, value: 4, element: a"), "ambiguous"),
        ("name: a", level("property: latency, value: 4, unit: m, element: a"), "ambiguous"),
        ("name: a", level("property: latency, value: 4, unit: h"), "ambiguous"),
        ("name: a", level("property: timeOfAvailability, value: '6:00', element: a"), "ambiguous"),
        ("name: a", level("property: timeOfAvailability, value: 6am EST, element: a"), "ambiguous"),
        ("name: a", {"rest": custom(reviewDate="03/04/2027")}, "ambiguous"),
        ("name: a", level("property: retention, value: 3, unit: y"), "not enforced"),
        ("name: a", {"rest": custom(nullEquivalent="x")}, "not enforced"),
        (quality("type: custom, engine: soda, implementation: x"), {}, "not enforced"),
        (quality("type: sql, mustBe: 0, query: delete from t"), {}, "not enforced"),
        (quality("type: sql, mustBe: 0, query: select 1; select 2"), {}, "not enforced"),
        (
            quality("type: sql, mustBe: 0, query: select pg_terminate_backend(1)"),
            {},
            "not enforced",
        ),
        ("{name: a, relationships: [{to: 'b.yaml#/schema/u/properties/id'}]}", {}, "not enforced"),
        ("{name: a, logicalType: object, properties: [{name: b}]}", {}, "not enforced"),
    ],
)
def test_a_clause_that_is_unclear_or_has_no_check_gives_a_note(column, parts, kind):
    contract = read(column, **parts)
    assert [note.kind for note in contract.notes] == [kind]
    assert {rule.kind for rule in contract.tables[0].rules} <= {
        "column_missing",
        "type_mismatch",
        "sql_rule",
    }


def valid(values):
    return quality(f"metric: invalidValues, mustBe: 0, arguments: {{validValues: {values}}}")


def block(*lines):
    return "\n        ".join(["name: a", *lines])


@pytest.mark.parametrize(
    ("column", "line", "cause"),
    [
        (quality("metric: rowCount, mustBeGreaterThan: 1,000"), 8, "splits 1,000 at the comma"),
        (quality("metric: rowCount, mustBeBetween: [1,500, 2,500]"), 8, "splits 1,500"),
        (quality("metric: rowCount, mustBeGreaterThan: 1.000"), 8, "did you mean 1000?"),
        (quality('metric: rowCount, mustBeGreaterThan: "1200"'), 8, "write 1200 without them"),
        (quality("metric: rowCount, mustBe: 1\u202f200"), 8, "no-break space"),
        (quality(f"metric: rowCount, mustBe: {'9' * 900_000}"), 8, "at most 100 digits"),
        (quality("rule: nullCheck, mustBeLesThan: 5"), 8, "did you mean mustBeLessThan?"),
        ("{name: a, logicalTypeOptions: {maximum: 1,500}}", 8, "splits 1,500"),
        (block("logicalTypeOptions:", "  maximum: 1,500"), 10, "0.5, not 1,500"),
        ("{name: id, requierd}", 8, "requierd has no value"),
        ("{name: id, required}", 8, "required has no value"),
        ("{name: id, required:true}", 8, "a space after its colon"),
        ("{name: id, required: 'true'}", 8, "without quotes"),
        ("{name: id, physicalType: numeric(9,2)}", 8, "put that value in quotes"),
        ("{name: {{ column }}}", 8, "braces"),
        (block("requierd:"), 9, "did you mean required?"),
        (block("logicalTypeOptions:", "  pattern: #[0-9]+"), 10, "as a comment"),
        (block("logicalTypeOptions:", "  pattern: !x"), 10, "as a tag"),
        (block("enum:", "- value: Store #1"), 10, "#1 as a comment"),
        (block("tags:", "- x", "  - y"), 10, "line up"),
        (block("required:\xa0true"), 9, "no-break space"),
        (block("\xa0\xa0required: true"), 9, "no-break space"),
        (valid("[1,000]"), 8, "splits 1,000"),
        (valid("[500, 1,500]"), 8, "splits 1,500"),
        (valid("[0,5, 1,5]"), 8, "splits 0,5"),
        (valid("[\u201cEUR\u201d]"), 8, "curly quote"),
        (valid("[\u201cEUR\u201d \u201cUSD\u201d]"), 8, "curly quote"),
        (valid("[\u201cOslo, Norway\u201d]"), 8, "curly quote"),
        (valid("[EUR\u200b]"), 8, "zero width space"),
        (valid("[#fff]"), 8, "starts with # needs quotes"),
        (block(custom(nullEquivalents="'N/A, Unknown'")), 9, "takes a list"),
        (
            quality("metric: duplicateValues, mustBe: 0, arguments: {properties: 'a, b'}"),
            8,
            "as in [a, b]",
        ),
    ],
    ids=lambda given: ascii(str(given)[-24:]),
)
def test_what_yaml_would_misread_is_refused_with_its_cause(column, line, cause):
    (mistake,) = read(column).mistakes
    assert (mistake.clause.line, cause in mistake.message) == (line, True), mistake


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("[100,200,300]", {"100", "200", "300"}),
        ("[1,2, 3]", {"1", "2", "3"}),
        ("[001,002]", {"001", "002"}),
        ("[010,100,050]", {"010", "100", "050"}),
        ("[\u201cGold\u201d tier]", {"\u201cGold\u201d tier"}),
        ("[EUR,\xa0USD\xa0]", {"EUR", "USD"}),
        ("['\u201ca\u201d', d\u2019or, C#]", {"\u201ca\u201d", "d\u2019or", "C#"}),
        ("[NULL, null, ~]", {"NULL"}),
    ],
)
def test_a_list_with_one_meaning_is_read(values, expected):
    assert last_rule(valid(values)).test.values == expected


def test_null_is_a_word_among_the_null_equivalents_and_no_value_in_an_enum():
    rest = custom(nullEquivalents="[NULL, None, null]")
    rule = last_rule("{name: a, enum: [{value: null}, {value: x}]}", rest=rest)
    assert (rule.blanks, rule.test.values) == ({"NULL", "None", "null"}, {"x"})


def test_prose_and_comments_are_left_alone():
    column = block(
        "description: \u201cNet\u201d:\xa0see #12", "required: true #2 on the list", "tags: # none"
    )
    assert last_rule(column).kind == "null_values"


@pytest.mark.parametrize(
    "line",
    [
        "description: #TODO",
        "unique: #true",
        "tags: #[pii]",
        "quality: #later",
        "logicalType: string #1234 changed this",
        "logicalTypeOptions:\n          pattern: ^...$ #3 letters",
        "examples: [10,20, 30,40]",
    ],
)
def test_a_comment_that_can_be_no_value_is_left_alone(line):
    assert not read(block(line)).mistakes


def test_a_ticket_may_be_named_beside_a_suppression():
    text = "- table: t #12\n  rule: late #13\n  until: 2027-01-31\n  reason: "
    (suppression,) = read_suppressions("f.yaml", text + "Backfill")
    assert (suppression.table, suppression.kind) == ("t", "late")
    with pytest.raises(MistakeError, match='write "#14"'):
        read_suppressions("f.yaml", text + "#14")


def test_the_work_of_validation_grows_in_step_with_nesting(monkeypatch):
    calls, original = [], validator._all_of

    def work(depth, leaf="{name: a}"):
        for _ in range(depth):
            items = f"{{logicalType: object, properties: [{leaf}]}}"
            leaf = f"{{name: a, logicalType: array, items: {items}}}"
        calls.clear()
        return read(leaf).mistakes, len(calls)

    monkeypatch.setattr(validator, "_all_of", lambda *given: calls.append(1) or original(*given))
    (_, shallow), (mistakes, deep) = work(2), work(10)
    assert not mistakes and 0 < deep <= 5 * shallow
    assert "did you mean required?" in work(10, "{name: a, requierd: true}")[0][0].message


@pytest.mark.parametrize(
    ("rule", "kind", "said"),
    [
        ("out_of_rnage", "mistake", "did you mean out_of_range?"),
        ("'late, minimum'", "mistake", "an entry for each rule"),
        ("minimun", "not enforced", "did you mean minimum?"),
        ("type_chnaged", "mistake", "did you mean type_changed?"),
        ("type_changed", None, ""),
        ("completeness", None, ""),
        ("Out of range", None, ""),
        ("row_counts", None, ""),
    ],
)
def test_a_suppression_names_a_rule_that_exists(rule, kind, said, cli):
    own = "quality: [{id: row_counts, metric: rowCount, mustBe: 1}]"
    contract("{name: a, logicalTypeOptions: {minimum: 0}}", on_table=own)
    write("suppressions.yaml", f"\n- {{table: t, rule: {rule}, reason: x, until: 2027-01-31}}")
    (linted,) = cli.json("contract", "lint", "contracts/suppressions.yaml")["contracts"]
    notes = [(note["kind"], note["line"], said in note["message"]) for note in linted["notes"]]
    assert notes == [(kind, 2, True)] * bool(kind)
    with pytest.raises(InputError, match="yaml:2") if kind == "mistake" else nullcontext():
        assert ContractFolder(ContractSettings()).suppressions()


def test_values_stay_as_they_were_typed():
    values = "[NO, 007, 1.10, 12:30, 2026-01-01, 'a ', null]"
    rule = last_rule(
        quality(f"metric: invalidValues, mustBe: 0, arguments: {{validValues: {values}}}")
    )
    assert rule.test.values == {"NO", "007", "1.10", "12:30", "2026-01-01", "a "}


def test_a_contract_as_people_save_it_gives_the_same_rules():
    clean = text_of(["{name: on, logicalType: integer, required: true}"], rest=custom(move="warn"))
    typed = clean.replace("true", "Yes").replace("integer", "Integer").replace("1.0.0", "1.0")
    typed = typed.replace("move, value: warn", "Backstay_Move, value: ' WARN'") + "tags:\n\n---\n"
    one, other = (read_contract("c.yaml", text) for text in (clean, typed.replace("\n", "\r\n")))
    rules = [[(r.test, r.columns, r.move) for r in c.tables[0].rules] for c in (one, other)]
    assert rules[0] == rules[1] and rules[0][-1][1:] == (("on",), "warn")


def test_anchors_and_the_rule_names_of_version_3_0_are_read():
    first = "&shared {name: a, quality: [{type: library, rule: duplicateCount, mustBe: 0}]}"
    assert last_rule(first, "{<<: *shared, name: b}").columns == ("b",)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("property: latency, value: 90, unit: Minutes", Freshness(timedelta(minutes=90))),
        ("property: Freshness, value: 1.5d", Freshness(timedelta(hours=36))),
        ("property: timeOfAvailability, value: 6:30 europe/oslo", LandedBy(time(6, 30), OSLO)),
        ("property: timeOfAvailability, value: 12am UTC", LandedBy(time(0), UTC)),
        (
            f"property: timeOfAvailability, value: 9:00, {custom(timeZone='Europe/Oslo')}",
            LandedBy(time(9), OSLO),
        ),
    ],
)
def test_service_levels_in_their_spellings(entry, expected):
    assert last_rule("name: a", **level(f"{entry}, element: t.a")).test == expected


def test_a_deadline_follows_summer_time_and_may_skip_weekends():
    monday = datetime(2026, 3, 30, 3, 59, tzinfo=UTC)
    daily, weekdays = LandedBy(time(6), OSLO), LandedBy(time(6), OSLO, weekdays_only=True)
    assert daily.last_deadline(monday) == datetime(2026, 3, 29, 4, tzinfo=UTC)
    assert weekdays.last_deadline(monday) == datetime(2026, 3, 27, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("answers", "on_rows", "on_time"),
    [
        ("harmless yes no", "record", "record"),
        ("harmless no no", "warn", "warn"),
        ("costly yes yes", "warn", "warn"),
        ("costly no yes", "stop", "warn"),
        ("severe yes no", "quarantine", "retry"),
    ],
)
def test_the_move_follows_from_three_answers(answers, on_rows, on_time):
    given = dict(
        zip(("wrongNumber", "reversible", "olderDataAcceptable"), answers.split(), strict=True)
    )
    rest = f"{custom(**given)}\n{level('property: latency, value: 1h, element: a')['rest']}"
    rules = read("{name: a, required: true}", rest=rest).tables[0].rules
    assert [rule.move for rule in rules[-2:]] == [on_rows, on_time]


def test_an_inner_move_overrides_an_outer_one_and_an_unfit_one_is_a_stop():
    columns = f"{{name: a, required: true, {custom(move='record')}}}", "{name: b, required: true}"
    rules = read(*columns, rest=custom(move="retry")).tables[0].rules
    assert [rule.move for rule in rules if rule.kind == "null_values"] == ["record", "stop"]


@pytest.mark.parametrize(
    "until", ["2027-01-31", "2027/1/31", "31.01.2027", "1/31/2027", "31 Jan 2027", "20270131"]
)
def test_a_date_with_one_meaning_is_read(until):
    (suppression,) = read_suppressions(
        "s.yaml", f"- {{Table: t, RULE: late, reason: x, until: {until}}}\n-\n"
    )
    assert suppression.until == date(2027, 1, 31)


@pytest.mark.parametrize(
    ("reader", "text", "cause"),
    [
        (
            read_suppressions,
            "- {table: t, rule: late, reason: x, until: 02/03/2027}",
            "several dates",
        ),
        (read_suppressions, "- {table: t, rule: late, reason: x, until: March}", "several dates"),
        (read_suppressions, "- {table: t, rule: late, reason: x}", "needs until"),
        (read_owners, "orders:\n  onwer: ana", "f.yaml:2: onwer is unknown"),
        (read_owners, "orders: ana\nOrders: ben", "given twice"),
        (
            read_suppressions,
            "- {table: 't, u', rule: late, reason: x, until: 2027-01-31}",
            "each table",
        ),
        (read_owners, "orders:\n  owner: ana\n  backup: #data", 'yaml:3: .* write "#data"'),
        (read_owners, "orders:\n  owner: a@example.com, b@example.com", "yaml:2: owner takes one"),
        (read_owners, "orders: a@example.com b@example.com", "takes one"),
        (read_owners, "orders: Ana <a@example.com>", "takes one"),
        (read_owners, "orders: @U123", "needs quotes"),
        (read_owners, "orders:\nowner: ana", "yaml:2: indent"),
        (read_owners, "orders:\n\xa0\xa0owner: ana", "yaml:2: .* no-break space"),
        (read_owners, "- ana", "each contract's name"),
    ],
)
def test_a_wrong_side_file_names_its_cause(reader, text, cause):
    with pytest.raises(MistakeError, match=cause):
        reader("f.yaml", text)


def test_lint_gives_each_files_notes_and_fails_only_on_a_mistake(cli):
    Path("good.yaml").write_text("\ufeff" + text_of([quality("description: Looks right")]))
    Path("bad.yml").write_text(text_of(["nmae: a"]))
    (good,) = cli.json("contract", "lint", "good.yaml", code=0)["contracts"]
    assert (good["valid"], good["notes"][0]["kind"], good["notes"][0]["line"]) == (
        True,
        "ambiguous",
        8,
    )
    outcome = cli("contract", "lint", ".")
    assert outcome.code == 1 and "bad.yml:8: mistake: " in outcome.out
    assert cli("contract", "lint", "nope.yaml").code == 2


def test_a_goal_that_cannot_be_enforced_leaves_the_others():
    goals = "[freshness, {goal: consistency, column: a, with: other.yaml#p.id}, volume]"
    contract = read("{name: a}", on_table=custom(goals=goals))
    assert [goal.kind for goal in contract.tables[0].goals] == ["freshness", "stable_volume"]
    assert [note.kind.name for note in contract.notes] == ["UNENFORCED"]


@pytest.mark.parametrize(
    ("column", "on_table", "cause"),
    [
        (valid("[a], patern: x"), "", "did you mean pattern?"),
        ("{name: a}", custom(lagDays="1e999"), "a whole number"),
        (quality("metric: nullValues, mustBe: 0, severity: hihg"), "", "severity is not read"),
        ("{name: a}", custom(goals="[{goal: uniqueness, column: a, Column: b}]"), "repeated"),
        (
            "{name: a, logicalType: timestamp, logicalTypeOptions: "
            "{minimum: '2020-01-01 00:00+99:00', maximum: '2021-01-01 00:00Z'}}",
            "",
            "is not a date",
        ),
    ],
)
def test_a_slip_is_pointed_out(column, on_table, cause):
    assert cause in read(column, on_table=on_table).notes[0].message


def test_a_placeholder_counts_only_outside_strings_and_comments():
    query = "select /* it's {a} */ count(*) from {object} where b ~ $$\\d{5}{c}$$ or 'x' -- {d}"
    assert placeholders_in(query) == {"object"}
    assert "from t where b ~ $$\\d{5}{c}$$" in filled_in(query, {"object": "t"})
