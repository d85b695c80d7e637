"""Editing translations, and keeping them consistent with edits to their source text."""

import re

from survey.services import lifecycle
from tests.harness.factories import make_choice, make_number, make_survey
from tests.harness.html_forms import HtmlPage
from tests.web.researcher.factories import FACULTY_QUESTION_PATH, SURVEY_PATH


def test_translation_can_be_saved_and_removed(owner, database, load_survey):
    lifecycle.create_study(database, make_survey())
    translation_url = f"{SURVEY_PATH}/translation?language=es"
    HtmlPage(owner, translation_url).submit(
        {"t---title": "Hábitos", f"t-questions-faculty-options-{b'Law'.hex()}": "Derecho"}
    )
    assert load_survey().translate("es").questions[1].options == ("Arts", "Derecho", "Science")
    assert "4 to translate" in owner.get(f"{SURVEY_PATH}/build").text
    assert "Hábitos" in owner.get(translation_url).text
    owner.submit(translation_url, {"remove": "yes"})
    assert load_survey().languages == ("en",)


def test_new_option_does_not_inherit_a_removed_options_translation(
    owner, translated_study, load_survey
):
    HtmlPage(owner, FACULTY_QUESTION_PATH).submit(
        {"option": ["1", "x", "3"], "option-x-label": "Medicine"}
    )
    assert load_survey().translate("es").questions[0].options == ("Artes", "Medicine", "Ciencias")


def test_deleting_text_removes_its_translation_and_editing_flags_it_for_review(
    owner, translated_study, load_survey
):
    outline_page = HtmlPage(owner, f"{SURVEY_PATH}/about").submit({"consent": "", "title": "Vices"})
    assert load_survey().translate("es").consent == ""
    assert "1 to review" in outline_page.text
    assert (
        "to review" not in HtmlPage(owner, f"{SURVEY_PATH}/translation?language=es").submit().text
    )


def test_changing_main_language_swaps_text_with_a_complete_translation(
    owner, database, load_survey
):
    italian = {"it": {"text": "Umore?", "options": ["Basso", "Alto", "Non so"]}}
    mood = make_choice("mood", ["Low", "High", "Don't know"], type="scale", translations=italian)
    days = make_number(show_if={"mood": ["Low"]}, translations={"it": {"text": "Giorni?"}})
    lifecycle.create_study(database, make_survey(mood, days, translations={"it": {}}))
    assert (
        "1 to translate" in HtmlPage(owner, f"{SURVEY_PATH}/about").submit({"language": "it"}).text
    )
    HtmlPage(owner, f"{SURVEY_PATH}/translation?language=it").submit({"t---title": "Abitudini"})
    HtmlPage(owner, f"{SURVEY_PATH}/about").submit({"language": "it"})
    HtmlPage(owner, f"{SURVEY_PATH}/about").submit({"title": "Vizi"})
    assert [load_survey().translate(code).title for code in load_survey().languages] == [
        "Vizi",
        "Habits",
    ]
    assert load_survey().questions[1].show_if == {"mood": ("Basso",)}
    assert load_survey().questions[0].build_variables()[0].values == (1, 2, None)


def test_review_flag_persists_until_the_translation_is_edited(owner, translated_study, load_survey):
    for change in ({"option-2-label": "Medicine"}, {"option": ["3", "2", "1"]}):
        assert "1 to review" in HtmlPage(owner, FACULTY_QUESTION_PATH).submit(change).text
    assert (
        "1 to review"
        not in HtmlPage(owner, FACULTY_QUESTION_PATH).submit({"option-2-in-es": "Medicina"}).text
    )


def test_privacy_sheet_is_translated_lists_follow_ups_and_survives_a_slug_change(
    owner, client, translated_study
):
    sheet_url = re.search(r"/s/habits/privacy\?draft=\w+", owner.get(f"{SURVEY_PATH}/share").text)[
        0
    ]
    HtmlPage(owner, f"{SURVEY_PATH}/about").submit({"slug": "vices"})
    sheet = client.get(f"{sheet_url}&lang=es").text
    assert re.search(r"Pregunta de seguimiento[^<]*<code>faculty</code>:\s*Ciencias", sheet)
    assert all(text in sheet for text in ("¿Facultad?", "Acepto", "Qué se guarda"))
