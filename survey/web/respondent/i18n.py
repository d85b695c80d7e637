"""Translations of the form's built-in text, and language negotiation."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path

from babel import Locale, UnknownLocaleError, numbers
from babel.messages import mofile, pofile
from babel.support import NullTranslations, Translations
from werkzeug.datastructures import LanguageAccept
from werkzeug.http import parse_accept_header

CATALOGUE_DIRECTORY = Path(__file__).parent / "translations"
SUPPORTED_LANGUAGES = ("en", *sorted(file.stem for file in CATALOGUE_DIRECTORY.glob("*.po")))

_active_language: ContextVar[str] = ContextVar("active_language", default="en")


def N_(message: str) -> str:  # noqa: N802
    """Mark `message` for extraction. It is translated later, once the language is known."""
    return message


@contextmanager
def use_language(language: str) -> Iterator[None]:
    """Translate built-in text into `language`, one of SUPPORTED_LANGUAGES, within the block."""
    token = _active_language.set(language)
    try:
        yield
    finally:
        _active_language.reset(token)


def get_active_catalogue() -> NullTranslations:
    return _load_catalogue(_active_language.get())


def gettext(message: str, **variables: object) -> str:
    """Return `message` in the active language, with `variables` in its %(name)s placeholders."""
    translated = get_active_catalogue().gettext(message)
    return translated % variables if variables else translated


def format_decimal(number: float, pattern: str) -> str:
    return numbers.format_decimal(number, pattern, locale=_active_language.get())


@cache
def _load_catalogue(language: str) -> NullTranslations:
    """Compile the .po file in memory, so that there is no .mo file to build or to go stale."""
    if language == "en":
        return NullTranslations()
    compiled = io.BytesIO()
    with (CATALOGUE_DIRECTORY / f"{language}.po").open("rb") as source:
        mofile.write_mo(compiled, pofile.read_po(source))
    compiled.seek(0)
    return Translations(compiled)


@lru_cache(maxsize=512)
def negotiate_language(available_languages: tuple[str, ...], accept_language: str) -> str:
    """Return the available language that best matches the header value `accept_language`.

    Try the browser's preferences in order, accepting another region's variant of each. Fall back to
    the first of `available_languages`.
    """
    for requested_language, _ in parse_accept_header(accept_language):
        if match := LanguageAccept([(requested_language, 1)]).best_match(available_languages):
            return match
    return available_languages[0]


def resolve_ui_language(language: str) -> str:
    """Return the language of the built-in text on a form in `language`, by default English."""
    base_code = language.partition("-")[0]
    return base_code if base_code in SUPPORTED_LANGUAGES else "en"


def get_language_name_and_direction(language: str) -> tuple[str, str]:
    """Return the native name of `language` and its text direction.

    >>> [get_language_name_and_direction(code) for code in ("es", "qqq")]
    [('Español', 'ltr'), ('qqq', 'ltr')]
    >>> get_language_name_and_direction("ar")[1]
    'rtl'
    """
    try:
        locale = Locale.parse(language, sep="-")
    except (UnknownLocaleError, ValueError):
        return language, "ltr"
    name = locale.display_name or language
    return name[:1].upper() + name[1:], locale.text_direction
