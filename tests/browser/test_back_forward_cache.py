"""History navigation restores no true answer, with or without the back/forward cache."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from survey.services import lifecycle
from tests.harness.chromium import (
    CHROMIUM_EXECUTABLE,
    click_button,
    expect_text,
    expect_thank_you_page,
    select_options,
)
from tests.harness.factories import make_number, make_yes_no
from tests.harness.processes import wait_until

QUESTIONS = (make_yes_no(), make_number())
READ_ANSWERS_SCRIPT = "[...new FormData(document.forms[0]).values()].filter(Boolean)"
RECORD_PAGESHOW_SCRIPT = (
    "addEventListener('pageshow', (event) => { window.persisted = event.persisted; })"
)


@pytest.fixture(scope="module")
def caching_browser(chromium):
    browser = chromium.browser_type.launch(
        executable_path=CHROMIUM_EXECUTABLE, ignore_default_args=["--disable-back-forward-cache"]
    )
    with closing(browser):
        yield browser


@pytest.fixture
def page(caching_browser):
    with closing(caching_browser.new_context()) as context:
        context.add_init_script(RECORD_PAGESHOW_SCRIPT)
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


def fill_form(page):
    page.get_by_role("radio").first.check()
    page.locator("#q-days").fill("41")
    assert page.evaluate(READ_ANSWERS_SCRIPT) == ["1", "41"]


def restore_from_cache(page):
    """Navigate back, and assert that the document came from the back/forward cache."""
    page.go_back(wait_until="commit")
    assert wait_until(lambda: evaluate_in_page(page, "window.persisted")) is True


def evaluate_in_page(page, expression):
    """Evaluate `expression` over CDP, because Playwright does not support restored documents."""
    session = page.context.new_cdp_session(page)
    response = session.send("Runtime.evaluate", {"expression": expression, "returnByValue": True})
    session.detach()
    assert "exceptionDetails" not in response
    return response["result"].get("value")


def test_back_on_a_shared_device_restores_no_answer(page, publish_survey, site_database):
    study, url = publish_survey(*QUESTIONS, shared_device=True, translations={"es": {}})
    page.goto(f"{url}?device=shared")
    expect_text(page, "It can start without a network.")
    page.reload()
    fill_form(page)
    page.get_by_role("link", name="Español").click()
    page.wait_for_url("**lang=es")
    fill_form(page)
    page.locator("#send").click()
    page.locator("#outcome [data-start]:visible").click()
    expect(page.locator("[data-queue=empty]")).to_be_visible()
    restore_from_cache(page)
    assert evaluate_in_page(page, READ_ANSWERS_SCRIPT) == []
    evaluate_in_page(page, "document.getElementById('send').click()")
    assert evaluate_in_page(page, "document.querySelectorAll('.invalid').length") == 2
    assert lifecycle.load_study(site_database, study.slug).received == 1


def test_back_on_a_personal_link_restores_no_answer(page, publish_survey):
    _, url = publish_survey(*QUESTIONS)
    page.goto(url)
    fill_form(page)
    page.goto(f"{url}/privacy")
    restore_from_cache(page)
    assert evaluate_in_page(page, READ_ANSWERS_SCRIPT) == []
    assert evaluate_in_page(page, "document.getElementById('fields').disabled") is False


def test_back_does_not_reveal_a_screen_out(page, publish_survey):
    _, url = publish_survey(make_yes_no("adult", continue_if=["Yes"]), make_yes_no())
    page.goto(url)
    select_options(page, "adult", "No")
    click_button(page, "Next")
    expect_text(page, "This survey is not for you")
    page.goto(f"{url}/privacy")
    restore_from_cache(page)
    assert "not for you" not in evaluate_in_page(page, "document.body.innerText")


def test_form_state_restoration_restores_no_answer(create_page, publish_survey):
    _, url = publish_survey(*QUESTIONS)
    page = create_page()
    page.add_init_script(RECORD_PAGESHOW_SCRIPT)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(url)
    fill_form(page)
    page.goto(f"{url}/privacy")
    # Without the script, nothing would overwrite values that the browser restores.
    page.route("**/page.js", lambda route: route.abort())
    page.go_back()
    assert page.evaluate("window.persisted") is False
    expect(page.locator("input:checked")).to_have_count(0)
    expect(page.locator("#q-days")).to_have_value("")


@pytest.mark.parametrize("link_name", ["Web", "Call", "Mail"])
def test_help_links_and_tab_switches_keep_the_answers(page, publish_survey, site, link_name):
    help_text = f"[Web]({site.url}/health) [Call](tel:5550100) [Mail](mailto:help@example.org)"
    _, url = publish_survey(*QUESTIONS, help=help_text)
    page.goto(url)
    fill_form(page)
    page.get_by_role("link", name=link_name, exact=True).click()
    page.context.new_page().goto(f"{url}/privacy")
    # Playwright reports every page as visible, so the event of a tab switch is dispatched here.
    page.evaluate("document.dispatchEvent(new Event('visibilitychange', {bubbles: true}))")
    page.bring_to_front()
    assert page.evaluate(READ_ANSWERS_SCRIPT) == ["1", "41"]
    page.locator("#send").dispatch_event("click")
    expect_thank_you_page(page)
