"""English names of languages, for select fields."""

from babel import Locale

from survey.web.respondent import i18n

EXTRA_LANGUAGE_CODES = (
    "pt-BR",
    "pt-PT",
    "zh-Hans",
    "zh-Hant",
    "fr-CA",
    "es-MX",
    "fil",
    "yue",
    "ckb",
)


def build_language_names(*preferred_codes: str) -> dict[str, str]:
    """Return names by code: `preferred_codes`, then the supported languages, then the rest."""
    english = Locale("en")
    names_by_code = {str(code): name for code, name in english.languages.items()}
    two_letter_codes = sorted(
        (code for code in names_by_code if len(code) == 2), key=names_by_code.__getitem__
    )
    names = {}
    for code in (
        *preferred_codes,
        *i18n.SUPPORTED_LANGUAGES,
        *two_letter_codes,
        *EXTRA_LANGUAGE_CODES,
    ):
        base_code, _, subtag = code.partition("-")
        subtag_name = english.territories.get(subtag) or english.scripts.get(subtag) or subtag
        names[code] = names_by_code.get(base_code, base_code) + (
            f" ({subtag_name})" if subtag_name else ""
        )
    return names
