"""A score end to end: the builder, the form and the stored report."""

from playwright.sync_api import expect

from survey.services import lifecycle
from survey.services.results import report_loader
from tests.harness.chromium import (
    PHONE_VIEWPORT,
    RequestRecorder,
    assert_accessible,
    expect_thank_you_page,
    sign_up,
)
from tests.harness.factories import make_choice, make_survey, make_yes_no


def test_score_builder_shows_the_cost_and_the_form_sends_the_score(
    create_page, site, site_database
):
    page = create_page(viewport=PHONE_VIEWPORT)
    sign_up(page, site, site_database, "scorer")
    page.wait_for_url(f"{site.url}/")
    mood = make_choice("mood", ["Low", "Fair", "High"], type="scale")
    lifecycle.create_study(
        site_database,
        make_survey(make_yes_no(), mood, make_choice(background=True), slug="scored"),
        "scorer",
    )

    page.goto(f"{site.url}/surveys/scored/build")
    page.get_by_role("link", name="Add a score").click()
    page.get_by_label("Kind").select_option("top")
    expect(page.locator("#counted")).to_contain_text("Fair, High")
    expect(page.locator("#cost-score")).to_contain_text("3,586 respondents")
    expect(page.locator("#odds-both")).to_contain_text("90 in 100 sure of one answer")
    assert_accessible(page)
    page.get_by_label("What it measures").fill("Content")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Yes if mood[Fair] + mood[High] is at least 1")).to_be_visible()

    study = lifecycle.open_study(site_database, "scored")
    page.goto(f"{site.url}/s/scored")
    recorder = RequestRecorder(page)
    for answer in ("No", "High", "Law"):
        page.get_by_role("radio", name=answer, exact=True).check()
    page.get_by_role("button", name="Send").click()
    expect_thank_you_page(page)
    assert page.locator("#receipt dt").all_inner_texts() == ["Smokes?", "Faculty?", "Content"]
    assert len(recorder.post_bodies[0]["items"]) == 3
    assert report_loader.load_counts(site_database, study).total.report_count == 1
