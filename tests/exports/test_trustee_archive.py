"""Archives of surveys with a trustee."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import survey
from survey.analysis.planning.simulation import simulate_survey
from survey.errors import SurveyError
from survey.exports.archive import stream_archive
from survey.exports.codebook import build_codebook
from survey.services import lifecycle
from survey.services.results.result_tables import ResultTables
from tests.exports.test_archive import (
    AUDIENCES,
    KEY_COLUMNS,
    SPECIAL_CHARACTER_LABELS,
    build_archive,
    build_readme_text,
    compute_r_and_python_estimates,
    read_csv_as_text,
    run_rscript,
)
from tests.harness.factories import (
    create_open_study,
    make_choice,
    make_instrument,
    make_number,
    make_yes_no,
)
from tests.harness.trustee import TRUSTEE
from tests.services.counting.test_counting import count_reports, send_reports

INSTRUMENT = make_instrument(
    make_yes_no("drinks"),
    make_choice(options=[*SPECIAL_CHARACTER_LABELS, *"abcd", "Law"], background=True, epsilon=1),
    make_yes_no(optional=True),
    make_yes_no("remote", background=True),
    make_choice("why", SPECIAL_CHARACTER_LABELS, show_if={"smokes": ["Yes"]}),
    make_choice("uses", ["Vape", "-Pipe"], type="checkboxes"),
    make_yes_no("mood", type="scale", min=0, max=3),
    make_yes_no("senior", background=True),
    make_number(),
    trustee=TRUSTEE,
    audiences=AUDIENCES,
)
PROTECTED_ONLY_INSTRUMENT = make_instrument(make_yes_no(), make_choice(), trustee=TRUSTEE)


def simulate_reports(instrument=INSTRUMENT, stratifiers=("remote",), report_count=900):
    return simulate_survey(instrument, report_count, 0.3, stratifiers=stratifiers).reports


def simulate_incomplete_count():
    """Return reports with an uncounted audience, an unopened envelope and unreadable entries."""
    reports = simulate_reports()
    first, *others = (stratum for stratum in reports.strata if stratum.audience != AUDIENCES[2])
    (no_count, yes_count), *other_counts = first.option_counts
    first = replace(
        first,
        opened_count=first.opened_count - 1,
        option_counts=((no_count - 3, yes_count), *other_counts),
        unreadable_counts=(2, *first.unreadable_counts[1:]),
    )
    return replace(reports, strata=(first, *others), simulated=False)


def simulate_counts_with_different_stratifiers():
    reports = simulate_reports()
    strata = [s for s in reports.strata if s.audience == AUDIENCES[0]]
    split_strata = simulate_reports(stratifiers=["remote", "faculty"]).strata
    return replace(
        reports, strata=(*strata, *(s for s in split_strata if s.audience == AUDIENCES[1]))
    )


def write_archive(reports, tmp_path):
    path = tmp_path / "reports.zip"
    path.write_bytes(b"".join(stream_archive(reports)))
    return path


def write_edited_archive(tmp_path, edit_content, filename="counts.csv"):
    """Write an archive in which `edit_content` has changed a file, or removed it with None."""
    source, path = build_archive(simulate_reports()), tmp_path / "edited.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            content = edit_content(source.read(name)) if name == filename else source.read(name)
            if content is not None:
                archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "make_reports",
    [
        simulate_reports,
        simulate_incomplete_count,
        simulate_counts_with_different_stratifiers,
        lambda: replace(simulate_reports(), strata=()),
        lambda: replace(simulate_reports(), strata=(), packed={}),
        lambda: simulate_reports(PROTECTED_ONLY_INSTRUMENT, ()),
    ],
)
def test_archive_restores_reports_and_strata(make_reports, tmp_path):
    reports = make_reports()
    restored = survey.read_reports(write_archive(reports, tmp_path))
    assert (restored.strata, restored.simulated) == (reports.strata, reports.simulated)
    np.testing.assert_equal(dict(restored.packed), dict(reports.packed))


def test_archive_of_a_stored_study_has_its_counts(database, tmp_path):
    questions = make_choice(background=True), make_yes_no(), make_choice("why")
    study = create_open_study(
        database, *questions, trustee=TRUSTEE, epsilon=8, budget=16, audiences=["May", "June"]
    )
    send_reports(database, study, 5, faculty=1)
    send_reports(database, study, 3, faculty=2)
    request = count_reports(database, study, stratifiers=["faculty"])
    send_reports(database, study, 2, audience="June")
    tables = ResultTables(database, lifecycle.load_study(database, study.slug))
    path = tmp_path / "reports.zip"
    path.write_bytes(b"".join(tables.stream_archive()))
    restored = survey.read_reports(path)
    assert restored.strata == request.strata
    assert restored.counts().uncounted_report_count == 2


def test_archive_reproduces_every_table(tmp_path):
    reports = simulate_incomplete_count()
    restored = survey.read_reports(write_archive(reports, tmp_path))
    for compute_table in (
        lambda source: survey.estimates(source, by="remote"),
        lambda source: survey.estimates(source, weights={"remote": {"Yes": 1, "No": 1}}),
        lambda source: survey.differences(source, by="remote"),
        lambda source: survey.regress_reports(source, "drinks ~ remote + audience"),
    ):
        actual, expected = compute_table(restored), compute_table(reports)
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
        assert actual.notes == expected.notes


@pytest.mark.parametrize(
    ("column", "row_index", "value", "message"),
    [
        ("count", 0, "-1", "“count” is “-1”, but must be an integer"),
        ("count", 0, "", "“count” is “”, but must be an integer"),
        ("count", 1, "100000", "“drinks” would have"),
        ("count", 3, "1", "“entries” is"),
        ("opened", 0, "5000", "“opened” is more than “reports”"),
        ("opened", 1, "7", "“opened” is “7”, but the design and the other cells give"),
        ("reports", slice(None), "299", "more reports for “.*” than reports.csv"),
        ("audience", 0, "Mars", "“Mars” is not an audience"),
        ("remote.0", 0, "2", "can't produce this report of “remote”"),
        ("label", 0, "Yes", "“label” is “Yes”"),
        ("expected_dummies", 0, "1", "“expected_dummies” is “1”"),
        ("rate_if_true", 0, "0.5", "“rate_if_true” is “0.5”"),
        ("extra", 0, "1", "its columns are not those of this design"),
    ],
)
def test_inconsistent_counts_are_rejected(column, row_index, value, message, tmp_path):
    def edit_cell(content):
        table = read_csv_as_text(io.BytesIO(content))
        table.loc[row_index, column] = value
        return table.to_csv(index=False)

    with pytest.raises(SurveyError, match=f"counts.csv is damaged or inconsistent: .*{message}"):
        survey.read_reports(write_edited_archive(tmp_path, edit_cell))


@pytest.mark.parametrize(
    ("edit_content", "message"),
    [
        (lambda content: None, "counts.csv is missing"),
        (lambda content: b"", "its columns are not"),
        (lambda content: content + b"\xff", "counts.csv is damaged"),
        (lambda content: content[:-30], "stratum 6 lacks rows or cells"),
        (lambda content: content[: content.index(b"\n6,6,")], "5 strata, but “strata” is 6"),
    ],
)
def test_damaged_counts_are_rejected(edit_content, message, tmp_path):
    with pytest.raises(SurveyError, match=message):
        survey.read_reports(write_edited_archive(tmp_path, edit_content))


def test_files_describe_the_trustee_and_have_only_background_columns(tmp_path):
    reports = simulate_incomplete_count()
    build_archive(reports).extractall(tmp_path)
    design_json = json.loads((tmp_path / "design.json").read_text())
    assert design_json["trustee"] == TRUSTEE | {"delta": 1e-6}
    report_columns = read_csv_as_text(tmp_path / "reports.csv").columns
    assert {name.partition(".")[0] for name in report_columns[1:]} == {
        "faculty",
        "remote",
        "senior",
    }
    for table, metadata in (
        pyreadstat.read_dta(tmp_path / "labelled.dta"),
        pyreadstat.read_sav(tmp_path / "labelled.sav"),
    ):
        assert list(table) == ["audience", "remote", "senior"]
        assert metadata.file_label.startswith("Noisy background reports")
    readme = build_readme_text(reports)
    assert "300 reports wait to be counted" in readme
    assert "only in counts.csv: drinks, smokes, why," in readme
    assert "only in reports.csv: faculty." in readme
    assert "budget" not in readme


def test_codebook_has_the_rates_and_epsilons_of_counted_options():
    instrument = make_instrument(
        make_yes_no(), make_choice(show_if={"smokes": ["Yes"]}), trustee=TRUSTEE
    )
    yes_row = build_codebook(instrument).set_index(["question", "option"]).loc["smokes", "Yes"]
    assert list(yes_row[["column", "counted_item", "counted_codes"]]) == ["", "smokes", "1 2 3"]
    # Of the four paths, the true one is sent 49 times in 50, and three have “Yes”.
    assert yes_row["rate_if_true"] == pytest.approx(0.98 + 0.02 * 2 / 3)
    assert yes_row["rate_if_false"] == pytest.approx(0.02)
    assert yes_row["epsilon"] == pytest.approx(np.log(3), abs=1e-3)
    assert yes_row["local_epsilon"] == pytest.approx(np.log(49 * 3))


@pytest.mark.parametrize(
    "make_reports",
    [
        simulate_incomplete_count,
        lambda: simulate_reports(PROTECTED_ONLY_INSTRUMENT, ()),
        lambda: replace(simulate_reports(), strata=()),
    ],
)
def test_r_script_reproduces_the_estimates(make_reports, tmp_path):
    r_estimates, python_estimates = compute_r_and_python_estimates(make_reports(), tmp_path)
    r_estimates = r_estimates.set_index(KEY_COLUMNS)
    expected = python_estimates.dropna(subset="unbiased").set_index(KEY_COLUMNS)
    assert list(r_estimates.index) == list(expected.index)
    for column in ("unbiased", "std_error", "estimate"):
        np.testing.assert_allclose(r_estimates[column], expected[column], atol=1e-7)


def test_r_script_reproduces_shares_within_a_group(tmp_path):
    true_shares = {"faculty": [0.05] * 8 + [0.6]}
    reports = simulate_survey(INSTRUMENT, 900, 0.3, true_shares, stratifiers=["faculty"]).reports
    build_archive(reports).extractall(tmp_path)
    script = 'source("estimates.R"); cat(shares_within("why", "{}", "{}"))'
    output = run_rscript(tmp_path, "-e", script.format("faculty", "Law")).stdout
    table = survey.estimates(reports, by="faculty", questions=["why"])
    expected = table.query("group == 'Law' and base == 'everyone'")["unbiased"]
    actual = list(map(float, output.splitlines()[-1].split()))
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    error_output = run_rscript(tmp_path, "-e", script.format("remote", "Yes")).stderr
    assert "count was not split by `by`" in error_output
