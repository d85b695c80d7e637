"""The dashboard's estimates, summaries, warnings and charts."""

import re
from xml.etree import ElementTree

import numpy as np

import survey
from survey.analysis.reports import Reports
from survey.services import lifecycle
from survey.services.results import report_loader
from survey.storage import schema
from tests.harness.factories import (
    create_batches,
    create_open_study,
    ingest_reports,
    make_choice,
    make_number,
    make_report_body,
    make_yes_no,
)
from tests.harness.flask_client import extract_page_text
from tests.web.researcher.factories import SURVEY_PATH, create_campus_reports


def test_dashboard_renders_with_zero_one_and_ten_reports(owner, database):
    study = create_open_study(database, make_yes_no(), make_number(optional=True))
    assert "No reports yet" in owner.get(f"{SURVEY_PATH}/").text
    for new_report_count in (1, 9):
        ingest_reports(
            database,
            "habits",
            [make_report_body(study, [[index % 2], [0]]) for index in range(new_report_count)],
        )
        page = owner.get(f"{SURVEY_PATH}/").text
        assert "could be anywhere from" in page
        assert "to ±3 points, you need about" in page
        assert "nan" not in page


def test_dashboard_shows_noisy_share_beside_estimate(owner, database):
    study = create_open_study(database, make_yes_no())
    ingest_reports(
        database, "habits", [make_report_body(study, [[int(index < 40)]]) for index in range(100)]
    )
    page = owner.get(f"{SURVEY_PATH}/").text
    assert "About 30.0% would answer “Yes” (95% interval: 11.4% to 50.0%)." in page
    assert "noisy 40.0%" in page
    assert "11.4% to 50" not in owner.get(f"{SURVEY_PATH}/?confidence=0.99").text
    assert "11.4% to 50" not in owner.get(f"{SURVEY_PATH}/?anytime=on").text


def test_dashboard_warns_of_ballot_stuffing(owner, database):
    study = create_open_study(database, make_yes_no())
    ingest_reports(database, "habits", [make_report_body(study, [[1]]) for _ in range(60)])
    assert "could hardly have come from honest browsers" in owner.get(f"{SURVEY_PATH}/").text


def test_summary_names_top_option_only_if_intervals_do_not_overlap(owner, database):
    study = create_open_study(database, make_choice())
    ingest_reports(
        database, "habits", [make_report_body(study, [[index % 3]]) for index in range(400)]
    )
    assert (
        "are too close to say which answer is the commonest." in owner.get(f"{SURVEY_PATH}/").text
    )
    ingest_reports(database, "habits", [make_report_body(study, [[1]]) for _ in range(150)])
    assert "would answer “Law”" in owner.get(f"{SURVEY_PATH}/").text


def test_latest_wave_is_headline_and_trend_shows_every_wave(owner, database):
    study = create_open_study(database, make_yes_no(), audiences=["Q1", "Q2"], waves=True)
    for wave, yes_count in (("Q1", 73), ("Q2", 98)):
        ingest_reports(
            database,
            "habits",
            [
                make_report_body(study, [[int(index < yes_count)]], audience=wave)
                for index in range(200)
            ],
        )
    for page in ("", "report"):
        text = extract_page_text(owner.get(f"{SURVEY_PATH}/{page}"))
        assert "About 48.0% would answer" in text
        assert re.search(r"Q1 23.0% .* Q2 48.0%", text)


def test_uninformative_estimate_is_replaced_by_label(owner, database):
    create_campus_reports(database, 8)
    for page in ("", "groups", "report", "charts/daily.svg", "crosstab?rows=smokes&columns=daily"):
        text = extract_page_text(owner.get(f"{SURVEY_PATH}/{page}"))
        assert "too few to say" in text, page
        assert not re.search(r"% \(?0.0% to 100.0%", text), page


def test_stated_margin_accounts_for_anytime_intervals(owner, database):
    study = create_open_study(database, make_yes_no())
    ingest_reports(
        database, "habits", [make_report_body(study, [[int(index < 600)]]) for index in range(1700)]
    )
    assert "is within about ±5" in owner.get(f"{SURVEY_PATH}/?margin=5").text
    assert "you need about" in owner.get(f"{SURVEY_PATH}/?margin=5&anytime=on").text


def test_svg_chart_does_not_truncate_long_labels_in_any_script(owner, database):
    labels = ["Something rather long " * 8, "这是一个很长的选项" * 9, "خيار طويل جدا " * 9]
    create_batches(
        database,
        survey.simulate(create_open_study(database, make_choice(options=labels)).instrument, 50),
    )
    svg = ElementTree.fromstring(owner.get(f"{SURVEY_PATH}/charts/faculty.svg").data)
    svg_text = "".join("".join(svg.itertext()).split())
    assert all("".join(label.split()) in svg_text for label in labels)


def test_joint_counts_are_read_from_tallies_and_rebuilt_if_missing(database):
    reports = create_campus_reports(database, 500)
    study = lifecycle.load_study(database, "habits")
    with database.begin_write() as connection:
        connection.execute(schema.tallies.update().values(joint=None))
    assert (
        report_loader.load_counts(database, study).total.block_counts.tolist()
        == reports.counts().total.block_counts.tolist()
    )
    create_batches(database, reports)
    with database.begin_write() as connection:
        connection.execute(schema.batches.delete())
    doubled_reports = Reports(reports.instrument, {"": np.vstack([reports.packed[""]] * 2)})
    assert survey.estimates(report_loader.load_counts(database, study)).equals(
        survey.estimates(doubled_reports)
    )
