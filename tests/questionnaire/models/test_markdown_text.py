"""Rendering and sanitization of Markdown in survey text."""

import re
from html.parser import HTMLParser

from hypothesis import example, given
from hypothesis import strategies as st

from survey.questionnaire.models.markdown_text import render_markdown

MARKUP_FRAGMENTS = [
    *"[]()<>!*_\"'\\\n :",
    *("](", "![", "- ", "&#106;", "x", "javascript:", "data:", "https://a.example", "tel:1"),
    *("<script>", "<img src=x>", " onclick="),
]


def test_render_markdown_supports_emphasis_lists_and_links():
    html = render_markdown(
        "*Ask*:\n\n- [call](tel:116123)\n- help@example.org\n- https://example.org."
    )
    assert "<em>Ask</em>" in html
    assert html.count("<li>") == 3
    assert re.findall('href="(.*?)" target="_blank"', html) == [
        "tel:116123",
        "mailto:help@example.org",
        "https://example.org",
    ]


class AllowlistAssertingParser(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert tag in ("p", "br", "em", "strong", "ul", "ol", "li", "a")
        assert dict(attrs).keys() <= {"href", "title", "target", "rel", "start"}
        assert tag != "a" or re.match("(?i)https?://|mailto:|tel:", dict(attrs)["href"])


@given(st.lists(st.sampled_from(MARKUP_FRAGMENTS), min_size=4).map("".join))
@example("[x](javascript:alert(1)) [x](&#106;avascript:x) <javascript:x> [x](data:text/html,x)")
@example("![x](https://a.example/pixel) <img src=x> [x](//a.example) [x](/s/habits)")
@example('[x](https://a.example "a\\" onclick=\\"x") <https://a.example/"onclick="x>')
def test_render_markdown_emits_only_allowed_tags_attributes_and_url_schemes(text):
    for inline in (False, True):
        AllowlistAssertingParser().feed(render_markdown(text, inline=inline))
