"""Panel ids, credit and return links."""

import pytest
from playwright.sync_api import expect

from survey.services import lifecycle
from tests.harness.chromium import (
    RequestRecorder,
    assert_only_hashes,
    click_button,
    expect_text,
    expect_thank_you_page,
    select_options,
    submit_yes_answer,
    write_storage,
)
from tests.harness.factories import ingest_reports, make_report_body, make_yes_no
from tests.harness.processes import wait_until

PANEL_URL = "https://panel.example"
PANEL_SETTINGS = {
    "completion_url": f"{PANEL_URL}/done",
    "completion_code": "C0DE",
    "panel_parameter": "survey_code",
}


def expect_return_link(page, path):
    expect(page.get_by_role("link", name="Finish")).to_have_attribute("href", PANEL_URL + path)


def expect_no_credit(page):
    expect(page.locator(f"a[href^='{PANEL_URL}/done']:visible, .code:visible")).to_have_count(0)


def test_credit_goes_only_to_the_id_that_finished(create_page, publish_survey, site_database):
    study, url = publish_survey(make_yes_no(), **PANEL_SETTINGS)
    page = create_page()
    for panel_id in (1001, 2002):
        page.goto(f"{url}?survey_code={panel_id}")
        expect(page.get_by_role("radio", name="Yes")).to_be_enabled()
        expect_no_credit(page)
        submit_yes_answer(page)
        expect_return_link(page, f"/done?survey_code={panel_id}")
    page.goto(url)
    expect_text(page, "a different link")
    expect_no_credit(page)
    page.goto(f"{url}?survey_code=1001")
    expect_return_link(page, "/done?survey_code=1001")
    assert_only_hashes(page)
    assert lifecycle.load_study(site_database, study.slug).received == 2


def test_queued_report_is_credited_to_its_own_id(create_page, publish_survey, site_database):
    study, url = publish_survey(make_yes_no(), **PANEL_SETTINGS)
    page = create_page()
    page.goto(f"{url}?survey_code=1001")
    page.route("**/reports", lambda route: route.abort())
    submit_yes_answer(page)
    expect_text(page, "Not sent yet")
    page.goto("about:blank")
    page.unroute_all()
    page.goto(f"{url}?survey_code=2002", wait_until="networkidle")
    assert wait_until(lambda: lifecycle.load_study(site_database, study.slug).received) == 1
    expect(page.get_by_role("radio", name="Yes")).to_be_enabled()
    page.goto(f"{url}?survey_code=1001")
    expect_return_link(page, "/done?survey_code=1001")


@pytest.mark.parametrize(
    ("first_query", "later_query"),
    [("?survey_code=1001", "?survey_code=2002"), ("?survey_code=1001", ""), ("", "")],
)
def test_later_visitor_gets_no_credit_for_a_rejected_report(
    create_page, publish_survey, site_database, first_query, later_query
):
    study, url = publish_survey(make_yes_no(), **PANEL_SETTINGS)
    page = create_page()
    page.goto(url + first_query)
    lifecycle.close_study(site_database, study.slug)
    submit_yes_answer(page)
    expect_text(page, "C0DE")
    page.goto(url + later_query, wait_until="networkidle")
    expect_text(page, "This survey has closed.")
    expect_no_credit(page)


@pytest.mark.parametrize("query", ["", "?survey_code=1001"])
def test_credit_for_a_rejected_report_survives_a_reload_only_with_a_panel_id(
    create_page, publish_survey, site_database, query
):
    panel_parameter = "survey_code" if query else ""
    study, url = publish_survey(
        make_yes_no(), **PANEL_SETTINGS | {"panel_parameter": panel_parameter}
    )
    page = create_page()
    page.goto(url + query)
    lifecycle.close_study(site_database, study.slug)
    submit_yes_answer(page)
    expect_return_link(page, f"/done{query}")
    page.reload()
    expect_text(page, "Your answers were not stored")
    expect(page.get_by_role("link", name="Finish")).to_be_visible(visible=bool(query))
    expect(page.locator("#credit .code")).to_be_visible(visible=bool(query))


def test_same_id_is_warned_before_a_later_wave(create_page, publish_survey):
    _, url = publish_survey(make_yes_no(), audiences=["W1", "W2"], **PANEL_SETTINGS)
    page = create_page()
    page.goto(f"{url}?audience=W1&survey_code=1001")
    submit_yes_answer(page)
    expect_thank_you_page(page)
    page.goto(f"{url}?audience=W2&survey_code=1001")
    expect_text(page, "A second set of answers gives away as much again")
    expect_no_credit(page)


def test_stored_report_without_panel_id_does_not_credit_a_later_panel_id(
    create_page, publish_survey
):
    study, url = publish_survey(make_yes_no(), **PANEL_SETTINGS)
    body = make_report_body(study)
    page = create_page()
    page.goto(f"{url}/privacy")
    write_storage(
        page, study.edition, {f"personal:{body['key']}": {"report": body, "outcome": "sent"}}
    )
    page.goto(f"{url}?survey_code=2002")
    expect_text(page, "A second set of answers gives away as much again")
    expect_no_credit(page)


@pytest.mark.parametrize(
    ("configured_path", "expected_path"),
    [
        ("/c?experiment_id=9&survey_code=XXXX", "/c?experiment_id=9&survey_code=1111"),
        ("/c?survey_code=${e://Field/id}", "/c?survey_code=1111"),
        ("/c?id=9&survey_code=XXXX", "/c?id=9&survey_code=1111"),
        ("/c?rid=XXXX", "/c?rid=1111"),
        ("/c/{id}", "/c/1111"),
        ("/c?survey_code=AB12", "/c?survey_code=AB12&id=1111"),
    ],
)
def test_id_replaces_the_placeholder(create_page, publish_survey, configured_path, expected_path):
    _, url = publish_survey(
        make_yes_no(), completion_url=PANEL_URL + configured_path, panel_parameter="id"
    )
    page = create_page()
    page.goto(f"{url}?id=1111")
    submit_yes_answer(page)
    expect_return_link(page, expected_path)


def test_language_change_keeps_the_id_without_sending_it(create_page, publish_survey):
    _, url = publish_survey(make_yes_no(), translations={"es": {}}, **PANEL_SETTINGS)
    page = create_page()
    page.goto(f"{url}?lang=es&survey_code=unmistakable")
    expect(page.locator("#locked")).to_be_hidden()
    recorder = RequestRecorder(page)
    page.get_by_role("link", name="English").click()
    page.wait_for_url("**lang=en*")
    submit_yes_answer(page)
    expect_return_link(page, "/done?survey_code=unmistakable")
    assert "mistakable" not in str([request.url for request in recorder.requests])


def test_each_exit_has_its_own_return_link(create_page, publish_survey, site_database):
    return_urls = {
        f"{name}_url": f"{PANEL_URL}/{name}" for name in ("declined", "screened_out", "full")
    }
    questions = make_yes_no("adult", continue_if=["Yes"]), make_yes_no()
    study, url = publish_survey(*questions, consent="OK?", cap=1, **PANEL_SETTINGS, **return_urls)
    page = create_page()
    page.goto(f"{url}?survey_code=1")
    click_button(page, "I don't want to take part")
    expect_return_link(page, "/declined?survey_code=1")
    for panel_id, adult_answer in ((2, "No"), (3, "Yes")):
        page.goto(f"{url}?survey_code={panel_id}")
        click_button(page, "I agree to take part")
        select_options(page, "adult", adult_answer)
        click_button(page, "Next")
        if adult_answer == "No":
            expect_return_link(page, "/screened_out?survey_code=2")
    ingest_reports(site_database, study.slug, [make_report_body(study)])
    submit_yes_answer(page)
    expect_return_link(page, "/full?survey_code=3")
    expect_no_credit(page)
    page.goto(f"{url}?survey_code=4")
    expect_return_link(page, "/full?survey_code=4")
    expect_no_credit(page)
