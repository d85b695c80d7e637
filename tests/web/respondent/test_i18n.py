import re
from pathlib import Path

import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

from survey.common.resource_paths import TEMPLATES_DIRECTORY
from survey.questionnaire import collection_modes
from survey.web.respondent import i18n
from tests.harness.factories import create_open_study


def test_lang_parameter_takes_precedence_over_accept_language(client, database):
    create_open_study(
        database, translations={"ar": {"title": "عادات"}, "it": {"title": "Abitudini"}}
    )
    arabic_html = client.get("/s/habits", headers={"Accept-Language": "ar-EG,en;q=0.5"}).text
    assert '<html lang="ar" dir="rtl">' in arabic_html
    assert "إرسال" in arabic_html
    italian_html = client.get("/s/habits?lang=it", headers={"Accept-Language": "ar"}).text
    assert "Abitudini" in italian_html
    assert 'id="buttons" lang="en" dir="ltr"' in italian_html
    assert ">Send<" in italian_html


@pytest.mark.parametrize("language", ["ar", "de", "es", "fr", "pt"])
def test_catalogue_translates_every_message_with_its_placeholders(language):
    methods_by_directory = {
        TEMPLATES_DIRECTORY / "respondent": [("*.html", "jinja2.ext:babel_extract")],
        i18n.CATALOGUE_DIRECTORY.parent: [("**.py", "python")],
        Path(collection_modes.__file__).parent: [("*.py", "python")],
    }
    message_ids = {
        extracted_message[2]
        for directory, methods in methods_by_directory.items()
        for extracted_message in extract_from_dir(directory, methods)
    }
    with (i18n.CATALOGUE_DIRECTORY / f"{language}.po").open("rb") as file:
        translations = {message.id: message.string for message in read_po(file) if message.id}
    assert translations.keys() == message_ids
    for message_id, translation in translations.items():
        assert translation
        assert sorted(re.findall(r"%\S{,12}?\)s", translation)) == sorted(
            re.findall(r"%\S{,12}?\)s", message_id)
        )
