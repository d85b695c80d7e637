import gzip
import re

from hypothesis import given
from hypothesis import strategies as st

from survey.services import lifecycle
from tests.harness.factories import (
    create_open_study,
    make_choice,
    make_number,
    make_report_body,
    make_survey,
)
from tests.harness.flask_client import SiteClient, extract_page_text, make_site_app

REPORTS_PATH = "/s/habits/reports"


def test_form_response_has_exactly_the_expected_headers(client, database):
    create_open_study(database)
    headers = dict(client.get("/s/habits?PROLIFIC_PID=abc").headers)
    assert headers.pop("Content-Length")
    assert headers == {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
        "img-src data:; connect-src 'self'; form-action 'none'; base-uri 'none'",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
        "X-DNS-Prefetch-Control": "off",
        "X-Robots-Tag": "noindex",
        "Cache-Control": "no-store",
        "Vary": "Accept-Encoding",
    }


def test_gzipped_form_decompresses_to_the_plain_form(client, database):
    create_open_study(database)
    compressed = client.get("/s/habits", headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(compressed.data) == client.get("/s/habits").data


def test_design_json_lists_fingerprint_budget_and_items(client, database):
    study = create_open_study(database, make_choice(options="abcdefg"), epsilon=1)
    design = client.get("/s/habits/design.json").json
    assert design["fingerprint"] == study.instrument.fingerprint
    assert design["budget"] == 8
    assert design["offset"] == 0
    assert design["items"] == [
        {"name": "faculty", "options": 7, "size": 2, "epsilon": 1, "labels": list("abcdefg")}
    ]


def test_each_rejection_has_a_status_and_a_reason(client, database):
    study = create_open_study(database, cap=1)
    responses = [
        client.post(REPORTS_PATH, json=make_report_body(study)),
        client.post(REPORTS_PATH, json=make_report_body(study)),
        client.post(REPORTS_PATH, json=make_report_body(study, [[0, 1], [0]])),
        client.post(REPORTS_PATH, data="[" * 50_000, content_type="application/json"),
        client.post(REPORTS_PATH, data=" " * 64_001, content_type="application/json"),
        client.post(REPORTS_PATH, data={"smokes": "Yes"}),
        client.post("/s/habits", data={"smokes": "Yes"}),
        client.post("/s/other/reports", json=make_report_body(study)),
    ]
    assert [response.status_code for response in responses] == [
        204,
        409,
        400,
        400,
        413,
        415,
        405,
        404,
    ]
    assert all(response.json["reason"] for response in responses[1:])
    assert responses[6].headers["Allow"] == "GET, HEAD"
    assert not any("Set-Cookie" in response.headers for response in responses)


def test_invalid_report_body_causes_a_client_error(client, database):
    study = create_open_study(database, invitation_only=True)
    value_strategy = st.recursive(
        st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=5
    )

    @given(
        st.sampled_from(["key", "fingerprint", "items", "audience", "invitation"]), value_strategy
    )
    def assert_rejected(field, value):
        assert (
            400
            <= client.post(REPORTS_PATH, json=make_report_body(study) | {field: value}).status_code
            < 500
        )

    assert_rejected()


def test_rate_limit_applies_per_ip_address(settings, database):
    study = create_open_study(database)
    client = SiteClient(make_site_app(settings.model_copy(update={"rate_limit": 3}), database))
    addresses = ["127.0.0.2"] * 4 + ["127.0.0.3"]
    responses = [
        client.post(
            REPORTS_PATH, json=make_report_body(study), environ_base={"REMOTE_ADDR": address}
        )
        for address in addresses
    ]
    assert [response.status_code for response in responses] == [204, 204, 204, 429, 204]
    assert responses[3].headers["Retry-After"] == "5"


def test_draft_exposes_only_its_privacy_sheet_and_only_by_edition(client, database):
    study = lifecycle.create_study(database, make_survey())
    for path in ("/design.json", "/worker.js", "/privacy", "/privacy?draft=guess"):
        assert client.get(f"/s/habits{path}").data == client.get(f"/s/absent{path}").data
    assert "This survey is a draft" in client.get(f"/s/habits/privacy?draft={study.edition}").text


def test_draft_url_shows_a_localized_not_open_page(client, database):
    lifecycle.create_study(database, make_survey(translations={"es": {}}))
    assert "The link is right" in extract_page_text(client.get("/s/habits"))
    spanish_html = client.get("/s/habits", headers={"Accept-Language": "es"}).text
    assert '<html lang="es"' in spanish_html
    assert not re.search("Habits|Smokes|The link", spanish_html)
    assert '<html lang="fr"' in client.get("/s/absent?lang=fr").text


def test_malformed_url_resolves_to_the_intended_form(client, database):
    create_open_study(database, audiences=["Law", "Law School"], shared_device=True)
    for url, canonical_url in {
        "/s/habits.": "/s/habits",
        "/S/Habits)": "/s/habits",
        "/s/habits%23invitation=i1": "/s/habits",
        "/s/habits/%23invitation=i1": "/s/habits",
        "/s/habits&PID=7": "/s/habits",
        "/s/habits?Audience=law.": "/s/habits?audience=Law",
        "/s/habits?audience=Law%23invitation=i1": "/s/habits?audience=Law",
        "/s/habits?PID=7&amp;audience=Law+School?x=1": "/s/habits?audience=Law+School",
        "/s/habits?device=Shared.": "/s/habits?device=shared",
    }.items():
        response = client.get(url, follow_redirects=True)
        assert response.status_code == 200, url
        assert response.text == client.get(canonical_url).text, url
    for url in ("/s/habit", "/s/habits2", "/s/habits?audience=La", "/s/habits?audience=Lawn"):
        assert client.get(url).status_code == 404


def test_shared_device_url_redirects_to_the_canonical_path(client, database):
    create_open_study(database, shared_device=True)
    assert client.get("/s/Habits?device=shared").location == "/s/habits?device=shared&lang=en"


def test_form_shows_the_institution_and_embeds_the_logo_once(client, database):
    logo = "data:image/svg+xml;base64,PHN2Zy8+"
    create_open_study(database, institution="Open College", logo=logo)
    page = client.get("/s/habits")
    assert "Open College" in extract_page_text(page)
    assert page.text.count(logo) == 1


def test_large_number_is_formatted_without_an_exponent(client, database):
    create_open_study(database, make_number(max=1_000_000))
    page = client.get("/s/habits")
    assert "A number from 0 to 1000000" in extract_page_text(page)
    assert '"1,000,000"' in page.text
    assert "1e+0" not in page.text


def test_trailing_slash_redirects_to_the_form(client, database):
    create_open_study(database, audiences=["Law"])
    assert "group “Law”" in client.get("/s/habits/?audience=Law", follow_redirects=True).text


def test_revision_invalidates_the_form_cache(client, database):
    study = create_open_study(database)
    assert "Habits" in client.get("/s/habits").text
    lifecycle.revise_study(database, study, make_survey(title="Customs"))
    assert "Customs" in client.get("/s/habits").text
