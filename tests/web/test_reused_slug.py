"""Invitations, links and pages of a deleted survey are invalid for a new one with its slug."""

import pytest

from survey.services import invitations, lifecycle, urls
from tests.harness.factories import (
    create_open_study,
    ingest_and_list_rejection_codes,
    make_report_body,
    make_survey,
)
from tests.harness.html_forms import HtmlPage


@pytest.mark.parametrize("invitation_only", [False, True])
def test_old_invitations_are_rejected(database, invitation_only):
    old_study = create_open_study(database)
    used_token, unused_token = invitations.create_invitations(database, old_study, 2)
    assert ingest_and_list_rejection_codes(
        database, make_report_body(old_study, invitation=used_token)
    ) == [None]
    lifecycle.delete_study(database, "habits")
    study = create_open_study(database)
    if invitation_only:
        invitations.create_invitations(database, study, 1)
    bodies = (make_report_body(study, invitation=token) for token in (used_token, unused_token))
    assert ingest_and_list_rejection_codes(database, *bodies) == ["invitation", "invitation"]


def test_old_draft_sheet_link_is_not_found(client, database):
    draft = lifecycle.create_study(database, make_survey())
    link = urls.build_privacy_sheet_url("", draft.survey, draft.edition)
    lifecycle.open_study(database, "habits")
    assert client.get(link).status_code == 200
    lifecycle.delete_study(database, "habits")
    create_open_study(database)
    assert client.get(link).status_code == 404


def test_stale_page_cannot_modify_the_new_survey(owner, database):
    create_open_study(database)
    tab = HtmlPage(owner, "/surveys/habits/share")
    lifecycle.delete_study(database, "habits")
    expected = create_open_study(database)
    for form_marker, changes in (("cap", {"cap": "5"}), ("count", {"count": "3"}), ("/close", {})):
        assert tab.submit(changes, form_marker=form_marker).response.status_code == 409
    study = lifecycle.load_study(database, "habits")
    assert (study.revision, study.state, study.invited) == (expected.revision, "open", 0)
