"""Append the text of note rows and headings to the survey's text fields, in every language."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from survey.questionnaire.models import validators
from survey.questionnaire.xlsform.layout.markdown_conversion import format_bold
from survey.questionnaire.xlsform.sheets import XlsformRow, sanitize_excerpt
from survey.questionnaire.xlsform.translations import XlsformLanguages

TextsByLanguage = dict[str, str]
LINE_TEXT_ADAPTER, PARAGRAPH_TEXT_ADAPTER, PAGE_TEXT_ADAPTER = (
    TypeAdapter[str](text_type)
    for text_type in (validators.LineText, validators.ParagraphText, validators.PageText)
)


@dataclass(frozen=True)
class MultilingualTextBuilder:
    """Concatenate texts separately for each of a form's languages."""

    languages: XlsformLanguages

    def format_note(self, row: XlsformRow, *, as_heading: bool = False) -> TextsByLanguage:
        """Return the label and hint of `row` as paragraphs, with a bold label if `as_heading`."""
        label = self.languages.read_texts(row, "label")
        if as_heading:
            label = {language: format_bold(text) for language, text in label.items()}
        return self._join_texts([label, self.languages.read_texts(row, "hint")], "\n\n")

    def append_text(
        self,
        model_data: dict[str, Any],
        field_name: str,
        row: XlsformRow,
        texts: TextsByLanguage,
        type_adapter: TypeAdapter[str] = PAGE_TEXT_ADAPTER,
        separator: str = "\n\n",
    ) -> bool:
        """Append `texts` to `model_data[field_name]` and its translations, and return True.

        If `type_adapter` rejects the result, leave the field unchanged, record the error on `row`
        and return False.
        """
        fields_by_language = model_data.get("translations", {}) | {
            self.languages.main_language: model_data
        }
        existing_texts = {
            language: fields[field_name]
            for language, fields in fields_by_language.items()
            if field_name in fields
        }
        try:
            joined_texts = self._join_texts([existing_texts, texts], separator)
            validated_texts = {
                language: type_adapter.validate_python(text)
                for language, text in joined_texts.items()
            }
        except ValidationError as error:
            row.record_change(
                f"some of its text is not shown. {sanitize_excerpt(error.errors()[0]['msg'])}"
            )
            return False
        self.languages.set_translated_field(model_data, field_name, validated_texts)
        return True

    def _join_texts(self, fragments: list[TextsByLanguage], separator: str) -> TextsByLanguage:
        """Join `fragments` with `separator` in each language.

        An untranslated fragment falls back on the main language, so that it is not omitted.
        """

        def select_fragments(language: str) -> Iterable[str]:
            return filter(
                None,
                (
                    fragment.get(language) or fragment.get(self.languages.main_language)
                    for fragment in fragments
                ),
            )

        languages = dict.fromkeys(
            language for fragment in fragments for language, text in fragment.items() if text
        )
        return {language: separator.join(select_fragments(language)) for language in languages}
