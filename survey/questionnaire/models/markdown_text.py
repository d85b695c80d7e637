"""Render the Markdown subset for survey text: emphasis, lists and links, but no HTML or images."""

import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from markupsafe import Markup

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

ENABLED_MARKDOWN_RULES = ["emphasis", "list", "link", "autolink", "linkify", "newline", "escape"]
ALLOWED_LINK_PATTERN = re.compile(r"(https?://|mailto:|tel:)", re.IGNORECASE)
MARKUP_CHARACTER_PATTERN = re.compile(r"[*_\[\\]")


@cache
def _get_parser() -> "MarkdownIt":
    # Import lazily, because most commands never render survey text.
    from markdown_it import MarkdownIt

    class RestrictedLinkParser(MarkdownIt):
        def validateLink(self, url: str) -> bool:  # noqa: N802
            return bool(ALLOWED_LINK_PATTERN.match(url))

    parser = RestrictedLinkParser("zero", {"breaks": True, "linkify": True}).enable(
        ENABLED_MARKDOWN_RULES
    )
    assert parser.linkify is not None
    parser.linkify.set({"fuzzy_link": False})
    return parser


def render_markdown(text: str, *, inline: bool = False) -> Markup:
    """Render `text` as HTML. Links open in a new tab, so that following one loses no answers.

    >>> print(render_markdown("**Help**: [call](tel:116123) <b>", inline=True))
    <strong>Help</strong>: <a href="tel:116123" target="_blank" rel="noreferrer">call</a> &lt;b&gt;
    """
    parser = _get_parser()
    tokens = parser.parseInline(text) if inline else parser.parse(text)
    for token in (child for block in tokens for child in block.children or ()):
        if token.type == "link_open":
            token.attrs |= {"target": "_blank", "rel": "noreferrer"}
    return Markup(parser.renderer.render(tokens, parser.options, {}))


@lru_cache(maxsize=2048)
def strip_markdown(text: str) -> str:
    """Return `text` without inline markup, for display in results.

    >>> strip_markdown("In the **last** [year](https://example.org), 2 * 3?")
    'In the last year, 2 * 3?'
    """
    if not MARKUP_CHARACTER_PATTERN.search(text):
        return text
    tokens = (child for block in _get_parser().parseInline(text) for child in block.children or ())
    return (
        "".join("\n" if token.type.endswith("break") else token.content for token in tokens) or text
    )
