"""The true options that answers.js reads, checked before noise can hide a wrong mapping."""

import pytest
from playwright.sync_api import expect

from survey.questionnaire.instrument.design_json import build_design_json
from survey.web.respondent.assets import ASSET_VERSION
from tests.harness.answer_oracle import compute_true_labels, list_answer_combinations
from tests.harness.chromium import select_options
from tests.harness.factories import make_choice, make_number, make_score, make_yes_no

READ_ANSWERS_SCRIPT = f"""async () => {{
    const {{readAnswers}} = await import("/s/_/{ASSET_VERSION}/answers.js");
    const {{design}} = JSON.parse(document.getElementById("config").textContent);
    return readAnswers(document.getElementById("form"), design).answers;
}}"""
DECLINED = "Prefer not to say"
HIDDEN = "Does not apply"
UNANSWERED = None


@pytest.fixture
def open_form(create_page, publish_survey):
    """Return a function that opens a form and returns `enter_answers`.

    `enter_answers` clicks or types the answers passed to it, and returns every item's true label.
    """

    def load_form(*questions, **overrides):
        study, url = publish_survey(*questions, **overrides)
        page = create_page()
        page.goto(url)
        expect(page.locator("#locked")).to_be_hidden()
        items = build_design_json(study.instrument)["items"]

        def enter_answers(**answers):
            for name, label in answers.items():
                block = page.locator(f"[data-question={name}]")
                if isinstance(label, str):
                    block.get_by_label(label, exact=True).click()
                else:
                    block.get_by_role("textbox").fill(str(label))
            item_options = zip(items, page.evaluate(READ_ANSWERS_SCRIPT), strict=True)
            return [
                item["labels"][option] if option >= 0 else None for item, option in item_options
            ]

        return enter_answers

    return load_form


def test_blank_answer_is_declined_if_optional_and_otherwise_missing(open_form):
    enter_answers = open_form(
        make_yes_no(optional=True),
        make_choice(optional=True),
        make_number(optional=True),
        make_yes_no("b"),
    )
    assert enter_answers() == [DECLINED, DECLINED, DECLINED, UNANSWERED]
    assert enter_answers(smokes="No", faculty="Science", days=60, b="Yes") == [
        "No",
        "Science",
        "60",
        "Yes",
    ]
    assert enter_answers(smokes=DECLINED, faculty=DECLINED, days=DECLINED) == [
        *[DECLINED] * 3,
        "Yes",
    ]


def test_declined_follow_up_differs_from_hidden_follow_up(open_form):
    follow_up_settings = {"optional": True, "show_if": {"smokes": "Yes"}}
    enter_answers = open_form(
        make_yes_no(),
        make_choice(**follow_up_settings),
        make_choice("where", "AB", type="checkboxes", **follow_up_settings),
    )
    assert enter_answers(smokes="No") == ["No", HIDDEN, HIDDEN, HIDDEN]
    assert enter_answers(smokes="Yes", faculty="Law", where="B") == ["Yes", "Law", "No", "Yes"]
    assert enter_answers(faculty=DECLINED, where=DECLINED) == ["Yes", DECLINED, DECLINED, DECLINED]
    assert enter_answers(smokes="No") == ["No", HIDDEN, HIDDEN, HIDDEN]


def test_unchecked_checkboxes_are_missing_or_declined_but_never_no(open_form):
    checkbox_settings = {"options": "AB", "type": "checkboxes"}
    enter_answers = open_form(
        make_choice("needed", **checkbox_settings),
        make_choice("free", optional=True, **checkbox_settings),
    )
    assert enter_answers() == [UNANSWERED, UNANSWERED, DECLINED, DECLINED]
    assert enter_answers(needed="A", free="B") == ["Yes", "No", "No", "Yes"]
    assert enter_answers(needed="None of these", free="None of these") == ["No"] * 4
    assert enter_answers(needed="B", free=DECLINED) == ["No", "Yes", DECLINED, DECLINED]
    assert enter_answers(needed="B", free="A") == [UNANSWERED, UNANSWERED, "Yes", "No"]


def test_exclusive_checkbox_and_other_checkboxes_clear_each_other(open_form):
    enter_answers = open_form(make_choice("uses", "ABXY", type="checkboxes", exclusive=["X", "Y"]))
    enter_answers(uses="A")
    assert enter_answers(uses="B") == ["Yes", "Yes", "No", "No"]
    assert enter_answers(uses="X") == ["No", "No", "Yes", "No"]
    assert enter_answers(uses="Y") == ["No", "No", "No", "Yes"]
    assert enter_answers(uses="A") == ["Yes", "No", "No", "No"]


def test_shuffled_options_keep_their_indices_and_other_stays_last(create_page, publish_survey):
    options = [*"abcdefghijkl", "Other"]
    questions = [
        make_choice(name, options, type=name, shuffle=True) for name in ("choice", "checkboxes")
    ]
    page = create_page()
    orders = set()
    url = publish_survey(*questions)[1]
    for _ in range(2):
        page.goto(url)
        select_options(page, "choice", "c")
        select_options(page, "checkboxes", "b", "Other")
        assert page.evaluate(READ_ANSWERS_SCRIPT) == [
            2,
            *(int(label in ("b", "Other")) for label in options),
        ]
        visible_labels = page.locator("[data-question=choice] label").all_inner_texts()
        assert visible_labels[-1] == "Other"
        orders.add(tuple(visible_labels))
    assert len(orders) == 2


def test_follow_up_requires_a_listed_answer_from_every_parent(open_form):
    conditions = {"faculty": ["Arts", "Science"], "smokes": "Yes"}
    enter_answers = open_form(
        make_choice(),
        make_yes_no(),
        make_yes_no("daily", show_if=conditions),
        make_yes_no("quit", show_if={"daily": "Yes"}),
    )
    assert enter_answers(faculty="Arts", smokes="Yes", daily="Yes", quit="No")[2:] == ["Yes", "No"]
    for faculty in ("Arts", "Law", "Science"):
        for smokes in ("No", "Yes"):
            is_shown = faculty != "Law" and smokes == "Yes"
            expected = ["Yes", "No"] if is_shown else [HIDDEN, HIDDEN]
            assert enter_answers(faculty=faculty, smokes=smokes)[2:] == expected


def test_scores_and_unsent_questions_match_the_oracle_for_all_answer_combinations(
    create_page, publish_survey
):
    questions = [
        make_yes_no("a", optional=True, send=False),
        make_choice(
            "c", "xy", type="checkboxes", optional=True, show_if={"a": ["Yes"]}, send=False
        ),
        make_choice("d", ["Low", "High", "Lost"], type="scale", values=[3, 1], unscored=["Lost"]),
        make_yes_no("e", show_if={"c": ["y"]}),
    ]
    scores = [
        make_score("a", "c", "d[High]", name="any"),
        make_score("c.2", "d", "e", name="banded", bands=[2, 4]),
    ]
    study, url = publish_survey(*questions, scores=scores)
    page = create_page()
    page.goto(url)
    expect(page.locator("#locked")).to_be_hidden()
    fill_script = """(answers) => {
        for (const block of document.querySelectorAll("[data-question]")) {
            for (const field of block.querySelectorAll("input")) {
                const label = field.closest("label").textContent.trim();
                field.checked = [answers[block.dataset.question]].flat().includes(label);
            }
        }
    }"""
    combinations = list_answer_combinations(questions)
    true_options = page.evaluate(
        f"""async (combinations) => {{
            const results = [];
            for (const answers of combinations) {{
                ({fill_script})(answers);
                results.push(await ({READ_ANSWERS_SCRIPT})());
            }}
            return results;
        }}""",
        [
            {name: value or "None of these" for name, value in combination.items()}
            for combination in combinations
        ],
    )
    variables = study.instrument.variables
    labels = [
        [variable.labels[index] for variable, index in zip(variables, indices, strict=True)]
        for indices in true_options
    ]
    assert labels == [
        compute_true_labels(questions, scores, combination) for combination in combinations
    ]


def test_score_adds_numbers_before_rounding(open_form):
    numbers = [make_number(name, min=0.1, max=0.7, send=False, optional=True) for name in "ab"]
    scores = [make_score("a", "b", at_least=0.8), make_score("a", "b", name="mean", at_least=None)]
    enter_answers = open_form(*numbers, scores=scores)
    assert enter_answers(a=0.7) == ["Yes", DECLINED]
    assert enter_answers(a=0.6) == [DECLINED, DECLINED]
    assert enter_answers(b=0.1)[0] == "No"
    assert enter_answers(a=0.7)[0] == "Yes"
    assert enter_answers(b=0.7) == ["Yes", "1.4"]
