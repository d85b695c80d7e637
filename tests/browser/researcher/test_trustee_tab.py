"""The Trustee tab on a phone: choose a trustee, open the survey, and count."""

import uuid

from playwright.sync_api import expect

from survey.services import lifecycle
from tests.harness.chromium import PHONE_VIEWPORT, assert_accessible, sign_up
from tests.harness.factories import ingest_reports, make_choice, make_survey, make_yes_no
from tests.harness.trustee import TRUSTEE, answer_request, make_sealed_report


def test_choose_a_trustee_and_count(create_page, site, site_database):
    name = uuid.uuid4().hex[:12]
    page = create_page(viewport=PHONE_VIEWPORT)
    sign_up(page, site, site_database, name)
    questions = (make_choice(background=True), make_yes_no())
    survey = make_survey(*questions, slug=name, audiences=["May", "June"])
    lifecycle.create_study(site_database, survey, name)
    page.goto(f"{site.url}/surveys/{name}/trustee")
    expect(page.get_by_label("Trustee's name")).to_be_hidden()
    page.get_by_label("With a trustee").check()
    page.get_by_label("Trustee's name").fill(TRUSTEE["name"])
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("button", name="Copy the message")).to_be_visible()
    assert_accessible(page)
    page.get_by_label("Trustee's public key").fill(TRUSTEE["public_key"])
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("The saved key's id")).to_be_visible()

    study = lifecycle.open_study(site_database, name)
    bodies = [
        make_sealed_report(study, [1], [index % 3], audience="May" if index < 120 else "June")
        for index in range(180)
    ]
    ingest_reports(site_database, name, bodies)
    page.reload()
    page.get_by_label("June: 60 reports").uncheck()
    page.get_by_label("Faculty?").check()
    expect(page.locator("#count-preview")).to_contain_text("120 reports in 3 strata")
    assert_accessible(page)
    page.get_by_role("button", name="Make the request").dblclick()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download request 1").click()
    assert_accessible(page)
    response = answer_request(download.value.path().read_bytes())
    upload = {"name": "a.response", "mimeType": "application/octet-stream", "buffer": response}
    page.get_by_label("The trustee's response").set_input_files(upload)
    page.get_by_role("button", name="Upload and count").dblclick()
    expect(page.get_by_text("120 report(s) are now in the results")).to_be_visible()
    expect(page.get_by_label("Faculty?")).to_be_checked()
    page.get_by_label("Faculty?").uncheck()
    expect(page.locator("#count-preview")).to_contain_text("An earlier count was split by")
