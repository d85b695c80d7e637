"""Convert ODK's Markdown, which allows headings and some HTML, to the survey's subset."""

import html
import re

from survey.questionnaire.xlsform.sheets import XlsformRow

HTML_ATTRIBUTES_PATTERN = r"(?:\s[^<>]*)?/?"
IMAGE_PATTERN = re.compile(r"<img\s[^<>]*>|!\[[^\[\]]*\]\([^()]*\)", re.IGNORECASE)
STYLED_ELEMENT_PATTERN = re.compile(
    r"<(?:font|u|big|small|center)\b|<\w+\s[^<>]*\bstyle\b", re.IGNORECASE
)
STYLE_TAG_PATTERN = re.compile(
    rf"</?(?:span|font|u|big|small|center|sup|sub){HTML_ATTRIBUTES_PATTERN}>", re.IGNORECASE
)
# (pattern, replacement) pairs, applied in order.
MARKDOWN_SUBSTITUTIONS = [
    # Escape an asterisk between digits: 2*3*4 is arithmetic, not emphasis.
    (r"(?<=\d)\*(?=\d)", r"\\*"),
    (r"""<a\s[^<>]*?href=["']([^"'<>\s]*)["'][^<>]*>([^<>]*)</a>""", r"[\2](\1)"),
    (r"\]\((?=[\w-]+(?:\.[\w-]+)+[/)])", "](https://"),
    (r"<br ?/?>", "\n"),
    (rf"<li{HTML_ATTRIBUTES_PATTERN}>", "\n- "),
    (rf"</?(?:p|div|ul|ol){HTML_ATTRIBUTES_PATTERN}>", "\n\n"),
    (rf"<(?:i|em){HTML_ATTRIBUTES_PATTERN}>( ?)([^<>]*[^<>\s])(\s?)</(?:i|em)>", r"\1*\2*\3"),
    (rf"<(?:b|strong){HTML_ATTRIBUTES_PATTERN}>([^<>]+)</(?:b|strong)>", r"**\1**"),
    (rf"<h[1-6]{HTML_ATTRIBUTES_PATTERN}>([^<>]+)</h[1-6]>", r"\n\n# \1\n\n"),
    (rf"</?(?:a|li|i|em|b|strong|h[1-6]){HTML_ATTRIBUTES_PATTERN}>", ""),
    # ODK allows a space inside the ** delimiters.
    (r"\*\*( ?)([^*\n]*[^*\s])( ?)\*\*", r"\1**\2**\3"),
    (r"\n{3,}", "\n\n"),
]
# Does not match “#1”, which is a number.
HEADING_PATTERN = re.compile(r"^(?:#{1,6} |#{2,6}|#(?=[^\W\d]))(.+)", re.MULTILINE)


def convert_odk_markdown(text: str, row: XlsformRow) -> str:
    """Return `text` in the survey's Markdown, and record dropped images and styles on `row`.

    >>> row = XlsformRow("survey", 2)
    >>> convert_odk_markdown("## Help<br>Ask <b>us </b>[here](example.org)", row)
    '**Help**\\nAsk **us** [here](https://example.org)'
    """
    if IMAGE_PATTERN.search(text):
        row.record_change("its picture, sound or video is not shown")
    text = IMAGE_PATTERN.sub("", text.replace("\r\n", "\n"))
    if STYLED_ELEMENT_PATTERN.search(text):
        row.record_change("its colours, fonts and alignment are not kept")
    text = STYLE_TAG_PATTERN.sub("", text)
    for pattern, replacement in MARKDOWN_SUBSTITUTIONS:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    text = HEADING_PATTERN.sub(lambda heading: format_bold(heading[1]), text)
    return re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text).strip()


def format_bold(text: str) -> str:
    """Return `text` as one line of bold Markdown, or "" if it is blank."""
    line = " ".join(text.replace("**", "").split())
    return f"**{line}**" if line else ""
