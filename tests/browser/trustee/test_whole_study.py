"""One study from enrollment to CSV, with the real form, pages and trustee's file."""

import io
import uuid

import pandas as pd
import pytest
from playwright.sync_api import expect

from survey.services import lifecycle
from tests.harness.chromium import click_button, expect_thank_you_page, select_options, sign_up
from tests.harness.factories import make_choice, make_survey, make_yes_no
from tests.harness.trustee_page import count_with_trustee_file, enroll_trustee, save_download

QUESTIONS = [
    make_choice("team", ["Sales", "Support"], background=True, epsilon=8),
    make_yes_no("bullied"),
    make_choice("by", ["A manager", "A colleague"], show_if={"bullied": ["Yes"]}),
]
ANSWERS = [("Sales", "Yes", "A colleague")] * 4 + [("Support", "No", None)] * 2


def test_answers_reach_the_csv_through_the_trustee(create_page, site, site_database, tmp_path):
    slug = uuid.uuid4().hex[:12]
    researcher, trustee = create_page(), create_page()
    sign_up(researcher, site, site_database, slug)
    # At ε = 8 there is almost no noise, so that six respondents are enough to check the result.
    trustee_config = {"name": "The works council", "local_epsilon": 8}
    draft = make_survey(*QUESTIONS, slug=slug, epsilon=8, trustee=trustee_config)
    lifecycle.create_study(site_database, draft, slug)
    trustee_path, public_key = enroll_trustee(trustee, tmp_path)
    key_id = trustee.inner_text("#key-id")
    researcher.goto(f"{site.url}/surveys/{slug}/trustee")
    researcher.get_by_label("Trustee's public key").fill(public_key)
    click_button(researcher, "Save")
    expect(researcher.get_by_text(key_id)).to_be_visible()
    lifecycle.open_study(site_database, slug)

    for team, bullied, offender in ANSWERS:
        respondent = create_page()
        respondent.goto(f"{site.url}/s/{slug}")
        assert key_id in " ".join(respondent.text_content("main").split())
        select_options(respondent, "team", team)
        select_options(respondent, "bullied", bullied)
        select_options(respondent, "by", *filter(None, [offender]))
        click_button(respondent, "Send")
        expect_thank_you_page(respondent)
        respondent.close()

    researcher.reload()
    researcher.get_by_label("Team?").check()
    click_button(researcher, "Make the request")
    request_path = save_download(researcher, "text=Download request 1", tmp_path)
    response_path = count_with_trustee_file(trustee, trustee_path, request_path)
    researcher.get_by_label("The trustee's response").set_input_files(response_path)
    click_button(researcher, "Upload and count")
    expect(researcher.get_by_text("6 report(s) are now in the results")).to_be_visible()

    csv_text = researcher.request.get(f"{site.url}/surveys/{slug}/estimates.csv?by=team").text()
    table = pd.read_csv(io.StringIO(csv_text), comment="#", keep_default_na=False)
    shares = table.query("base == 'everyone'").set_index(["group", "question", "option"])
    assert set(table["n"]) == {6}
    assert float(shares["estimate"]["Sales", "by", "A colleague"]) == pytest.approx(1, abs=0.3)
