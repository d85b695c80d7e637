"""The demo's firm, with and without a trustee."""

import numpy as np

from survey.services import demo_firm, lifecycle
from survey.services.results import report_loader
from survey.web.context import DemoContext
from tests.harness.flask_client import SiteClient, extract_page_text, make_site_app
from tests.harness.processes import sqlite_only

pytestmark = sqlite_only


def test_both_studies_have_the_same_people_and_accept_no_reports(settings, database):
    true_shares_by_edition = demo_firm.create_firm_studies(database)
    np.testing.assert_array_equal(*true_shares_by_edition.values())
    app = make_site_app(settings, database, DemoContext(true_shares_by_edition, "key"))
    client = SiteClient(app).sign_up(database, "demo")
    text = extract_page_text(client.get("/demo"))
    assert (text.count("truth 40.0%"), text.count("truth 8.0%")) == (2, 10)
    for slug in (demo_firm.LOCAL_SLUG, demo_firm.TRUSTEE_SLUG):
        counts = report_loader.load_counts(database, lifecycle.load_study(database, slug))
        assert (counts.total.report_count, counts.uncounted_report_count) == (300, 0)
        dashboard = client.get(f"/surveys/{slug}/").text
        assert 'href="/demo"' in dashboard
        assert "Answer the form" not in dashboard
        assert lifecycle.open_study(database, slug).status == "full"


def test_comparison_page_exists_only_in_the_demo(owner):
    assert owner.get("/demo").status_code == 404
