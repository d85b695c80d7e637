import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from survey.errors import ReportRejectedError, SurveyError
from survey.services import invitations, lifecycle
from survey.services.ingestion.direct_reports import ReportRequestBody
from survey.services.results import report_loader
from tests.harness.factories import (
    create_open_study,
    ingest_and_list_rejection_codes,
    make_report_body,
    make_survey,
    make_yes_no,
)


def test_duplicate_key_is_counted_once_with_first_body(database):
    study = create_open_study(database)
    first_body = make_report_body(study, [[1], [2]])
    assert ingest_and_list_rejection_codes(database, first_body, first_body) == [None, None]
    lifecycle.close_study(database, "habits")
    assert ingest_and_list_rejection_codes(
        database, first_body | {"items": [[0], [0]]}, make_report_body(study)
    ) == [None, "closed"]
    assert list(report_loader.load_counts(database, study).total.option_counts) == [0, 1, 0, 0, 1]


def test_invalid_report_does_not_reject_rest_of_group(database):
    study = create_open_study(database, audiences=["North"])
    invalid_bodies = [
        make_report_body(study, [[1]]),
        make_report_body(study, [[1], [3]]),
        make_report_body(study, audience="South"),
    ]
    codes = ingest_and_list_rejection_codes(
        database,
        *invalid_bodies,
        make_report_body(study, fingerprint="0"),
        make_report_body(study, audience="North"),
    )
    assert codes == ["invalid"] * len(invalid_bodies) + ["fingerprint", None]
    assert {
        name: tally.report_count
        for name, tally in report_loader.load_counts(database, study).groups.items()
    } == {"North": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"items": [[True], [0]]},
        {"items": [[1.0], [0]]},
        {"key": "z" * 32},
        {"audience": ["North"]},
        {"answers": ["Yes"]},
    ],
)
def test_report_body_rejects_unknown_fields_and_wrong_types(change):
    body = {"key": "a" * 32, "fingerprint": "", "items": [[0], [0]]}
    assert ReportRequestBody.from_json(json.dumps(body)).items == [[0], [0]]
    with pytest.raises(ReportRejectedError, match=f"“{next(iter(change))}” is wrong"):
        ReportRequestBody.from_json(json.dumps(body | change))


def test_invitation_is_valid_only_for_its_audience(database):
    study = create_open_study(database, audiences=["Law", "Arts"])
    for invited_audience in ("Law", ""):
        (token,) = invitations.create_invitations(
            database, lifecycle.load_study(database, "habits"), 1, invited_audience
        )
        audiences = [name for name in ("Law", "Arts", "") if name != invited_audience] + [
            invited_audience
        ]
        bodies = [make_report_body(study, invitation=token, audience=name) for name in audiences]
        assert ingest_and_list_rejection_codes(database, *bodies) == [
            "invitation",
            "invitation",
            None,
        ]


def test_report_for_deleted_survey_is_rejected_by_successor_with_same_design(database):
    stale_body = make_report_body(create_open_study(database, make_yes_no(text="Do you smoke?")))
    lifecycle.delete_study(database, "habits")
    draft = lifecycle.create_study(database, make_survey(make_yes_no(text="Have you stolen?")))
    successor = lifecycle.open_study(database, "habits")
    assert ingest_and_list_rejection_codes(database, stale_body, make_report_body(successor)) == [
        "fingerprint",
        None,
    ]
    # Opening keeps the fingerprint that the draft's privacy sheet showed the ethics board.
    assert successor.instrument.fingerprint == draft.instrument.fingerprint


def test_draft_rejects_reports(database):
    assert ingest_and_list_rejection_codes(
        database, make_report_body(lifecycle.create_study(database, make_survey()))
    ) == ["not_found"]


def test_cap_is_exact_and_duplicates_still_succeed(database):
    study = create_open_study(database, cap=2)
    bodies = [make_report_body(study) for _ in range(3)]
    assert (
        ingest_and_list_rejection_codes(database, *bodies)
        == ingest_and_list_rejection_codes(database, *bodies)
        == [None, None, "full"]
    )


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Honolulu"])
def test_opening_and_closing_times_use_survey_timezone(database, zone):
    def format_local_time(offset_minutes):
        return f"{datetime.now(ZoneInfo(zone)) + timedelta(minutes=offset_minutes):%Y-%m-%dT%H:%M}"

    study = create_open_study(database)
    for opening_offset, closing_offset, expected in (
        (5, 9, "not_open"),
        (-5, 5, None),
        (-9, -5, "closed"),
    ):
        scheduled_survey = make_survey(
            timezone=zone,
            opens_at=format_local_time(opening_offset),
            closes_at=format_local_time(closing_offset),
        )
        study = lifecycle.revise_study(database, study, scheduled_survey)
        assert ingest_and_list_rejection_codes(database, make_report_body(study)) == [expected]


def test_invitation_is_consumed_once_and_only_by_stored_report(database):
    study = create_open_study(database, cap=2)
    first_token, second_token, third_token = invitations.create_invitations(database, study, 3)
    first_body = make_report_body(study, invitation=first_token)
    assert ingest_and_list_rejection_codes(
        database,
        make_report_body(study),
        make_report_body(study, [[9], [9]], invitation=first_token),
    ) == [
        "invitation",
        "invalid",
    ]
    assert ingest_and_list_rejection_codes(
        database, first_body, make_report_body(study, invitation=first_token), first_body
    ) == [
        None,
        "invitation",
        None,
    ]
    assert ingest_and_list_rejection_codes(
        database,
        make_report_body(study, invitation=second_token),
        make_report_body(study, invitation=third_token),
    ) == [
        None,
        "full",
    ]
    assert invitations.count_used_invitations(database, study) == 2


def test_revision_of_stale_study_is_rejected(database):
    study = lifecycle.create_study(database, make_survey())
    lifecycle.revise_study(database, study, make_survey(title="First"))
    with pytest.raises(SurveyError, match="Someone else changed"):
        lifecycle.revise_study(database, study, make_survey(title="Second"))
