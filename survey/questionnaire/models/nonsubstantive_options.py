"""Recognize nonsubstantive option labels, such as “Don't know”, “None of these” and “Other”."""

import re
import unicodedata
from collections.abc import Sequence

# These patterns match labels without accents, vowel marks, spaces or punctuation, in every language
# that the form is translated into.
NONRESPONSE_PHRASE_PATTERN = (
    r"(?:"
    r"(?:i)?(?:dont|donot|cant|cannot)(?:know|say|remember|tell|judge|answer)|dk|na|noopinion"
    r"|noanswer|unknown|notapplicable(?:tome)?|does(?:nt|not)apply(?:tome)?|refused|notsure|unsure"
    r"|(?:id?|iwould)?(?:prefer|rather)not(?:to)?(?:say|answer)|declineto(?:answer|state)"
    r"|no(?:lo)?(?:se|sabe)|no(?:contesta|responde|aplica|aplicable|procede|corresponde)|ns|nc|nr"
    r"|sinopinion|prefierono(?:decirlo|decir|contestar|responder)"
    r"|(?:je)?nesai[st]pas|nsp|sans(?:objet|opinion|avis)|non(?:applicable|concernee?)"
    r"|nesappliquepas|neseprononcepas|(?:je)?preferenepas(?:repondre|ledire)"
    r"|(?:ich)?weiss(?:ich|es)?nicht|keine(?:angabe|meinung|antwort)|ka|nichtzutreffend|entfallt"
    r"|kannichnicht(?:beurteilen|sagen)"
    r"|nao(?:sei|sabe|responde|respondeu|seaplica|aplicavel)|semopiniao|prefironao(?:dizer|responder)"
    r"|لا(?:اعرف|اعلم|ادري|ينطبق|راي)|غيرمنطبق|افضلعدمالاجابة"
    r")"
)
NONRESPONSE_LABEL_PATTERN = re.compile(
    f"{NONRESPONSE_PHRASE_PATTERN}(?:(?:or|ou|o|oder|او)?{NONRESPONSE_PHRASE_PATTERN})?"
)
NONE_LABEL_PATTERN = re.compile(
    r"none(?:ofthe(?:se|above|m))?|ningun[oa](?:de(?:est[oa]s|l[oa]santeriores))?|aucune?(?:deces\w+)?"
    r"|keine[rs]?(?:davon|dergenannten)?|nichtsdavon|nenhuma?(?:dest[ae]s|d[ao]santeriores)?|لاشي\w*"
)
OTHER_LABEL_PATTERN = re.compile(
    r"others?|somethingelse|otr[oa]s?|autres?|andere[rs]?|sonstiges?|outr[oa]s?|اخر[ىي]?"
)


def is_none_option(label: str) -> bool:
    """Return whether `label` means “None of these”.

    >>> is_none_option("None of the above"), is_none_option("None of my friends know")
    (True, False)
    """
    return bool(NONE_LABEL_PATTERN.fullmatch(_extract_letters(label)))


def is_catch_all_option(label: str) -> bool:
    """Return whether `label` is a none, other or nonresponse option, which is listed last."""
    return any(
        pattern.fullmatch(_extract_letters(label))
        for pattern in (NONE_LABEL_PATTERN, OTHER_LABEL_PATTERN, NONRESPONSE_LABEL_PATTERN)
    )


def list_nonresponse_end_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """Return the nonresponse labels at either end of `labels`, which are not scale points.

    >>> labels = ["N/A", "Never", "Don’t know", "Often", "No sabe / No contesta"]
    >>> list_nonresponse_end_labels(labels)
    ('N/A', 'No sabe / No contesta')
    >>> list_nonresponse_end_labels(["Very sure", "Fairly sure", "Not sure"])
    ()
    >>> list_nonresponse_end_labels(["Unsure", "Confident", "N/A - I did not attend"])
    ('N/A - I did not attend',)
    """
    normalized_labels = [_extract_letters(label) for label in labels]
    # These can also be the lowest point of a scale of certainty or familiarity.
    ambiguous_labels = ("unsure", "notsure", "unknown")
    is_certainty_scale = (
        sum("sure" in letters or "known" in letters for letters in normalized_labels) > 1
    )
    point_indices = [
        index
        for index, letters in enumerate(normalized_labels)
        if not NONRESPONSE_LABEL_PATTERN.fullmatch(letters)
        or (letters in ambiguous_labels and (is_certainty_scale or index == 0))
    ]
    return (
        (*labels[: point_indices[0]], *labels[point_indices[-1] + 1 :])
        if len(point_indices) > 1
        else ()
    )


def _extract_letters(label: str) -> str:
    """Return the casefolded letters of `label`, up to the first spaced dash or parenthesis."""
    prefix = re.split(r" [-–—] |\(", label.casefold())[0]
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", prefix)))
