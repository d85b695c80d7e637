import io
import json
import os
import shutil
import subprocess
import zipfile
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from survey.analysis.estimation.estimates import estimates
from survey.analysis.planning.simulation import simulate_survey
from survey.analysis.reports import Reports
from survey.errors import SurveyError
from survey.exports import archive_documentation, labelled_dataset
from survey.exports.archive import read_archive, stream_archive
from survey.exports.spreadsheets import encode_csv, escape_formula
from survey.questionnaire.instrument.design_json import build_design_json
from survey.services.results.result_tables import ResultTables
from tests.harness.factories import (
    ALL_TYPES_INSTRUMENT,
    create_open_study,
    ingest_reports,
    make_choice,
    make_instrument,
    make_number,
    make_report_body,
    make_score,
    make_yes_no,
)
from tests.harness.processes import require_program

KEY_COLUMNS = ["question", "statistic", "option", "base"]
VALUE_COLUMNS = ["unbiased", "std_error", "estimate"]
SPECIAL_CHARACTER_LABELS = ["NA", "=1+1", 'Süd, "west"', "法学 🎓"]
AUDIENCES = ['Nord, "Süd"', "=West", "NA"]
READERS_BY_FILENAME = {"labelled.dta": pyreadstat.read_dta, "labelled.sav": pyreadstat.read_sav}
INDEPENDENT_QUESTIONS = (
    make_yes_no(),
    make_yes_no("NA", optional=True),
    make_choice(options=SPECIAL_CHARACTER_LABELS, background=True),
    make_choice("letter", "abcdefg", optional=True),
    make_choice("uses", ["Vape", "-Pipe"], type="checkboxes"),
    make_yes_no("mood", type="scale", min=0, max=6),
    make_choice("often", ["Often", "Rarely", "Unsure"], type="scale", unscored=["Unsure"]),
    make_number(optional=True, epsilon=2),
    make_number("age", min=18, max=90, background=True),
    make_yes_no("hidden", send=False),
)
UNCONSTRAINED_INSTRUMENT = make_instrument(
    *INDEPENDENT_QUESTIONS, scores=[make_score("hidden")], audiences=AUDIENCES, budget=100
)
BUDGETED_INSTRUMENT = make_instrument(
    *INDEPENDENT_QUESTIONS, scores=[make_score("hidden")], budget=4
)
DEPENDENT_QUESTIONS = (
    make_yes_no(optional=True),
    make_choice(show_if={"smokes": ["Yes"]}),
    make_number(show_if={"smokes": ["Yes"]}),
    make_choice("uses", ["Vape", "Pipe"], type="checkboxes", optional=True),
)


def simulate_reports(instrument, report_count=600, *, simulated=False):
    return replace(
        simulate_survey(instrument, report_count, prevalence=0.3).reports, simulated=simulated
    )


def build_archive(reports, notes=()):
    return zipfile.ZipFile(io.BytesIO(b"".join(stream_archive(reports, notes))))


def build_readme_text(reports, notes=()):
    return " ".join(build_archive(reports, notes).read("README.txt").decode().split())


def read_csv_as_text(source):
    return pd.read_csv(source, dtype=str, keep_default_na=False)


def read_estimates_csv(source):
    key_dtypes = dict.fromkeys(KEY_COLUMNS, str)
    na_values = {name: [""] for name in VALUE_COLUMNS}
    return pd.read_csv(source, dtype=key_dtypes, keep_default_na=False, na_values=na_values)


def run_rscript(output_directory, *arguments, locale="C.UTF-8"):
    program = require_program("R", shutil.which("Rscript"))
    environment = os.environ | {"LC_ALL": locale}
    return subprocess.run(
        [program, *arguments], cwd=output_directory, env=environment, capture_output=True, text=True
    )


def compute_r_and_python_estimates(reports, output_directory, locale="C.UTF-8"):
    build_archive(reports).extractall(output_directory)
    assert run_rscript(output_directory, "estimates.R", locale=locale).stderr == ""
    r_estimates = read_estimates_csv(output_directory / "estimates.csv").drop(columns="meaning")
    return r_estimates, read_estimates_csv(io.BytesIO(encode_csv(estimates(reports))))


def assert_estimates_equal(r_estimates, python_estimates):
    # The tolerance allows for the codebook's rates, which have ten significant digits.
    pd.testing.assert_frame_equal(
        r_estimates, python_estimates, check_dtype=False, rtol=1e-7, atol=1e-7
    )


@pytest.mark.parametrize(
    ("instrument", "report_count", "locale"),
    [
        (UNCONSTRAINED_INSTRUMENT, 600, "C.UTF-8"),
        (UNCONSTRAINED_INSTRUMENT, 7, "C"),
        (BUDGETED_INSTRUMENT, 600, "C"),
        (BUDGETED_INSTRUMENT, 1, "C"),
    ],
    ids=["unconstrained", "few_reports", "budgeted", "one_report"],
)
def test_r_script_matches_python_estimates(tmp_path, instrument, report_count, locale):
    r_estimates, python_estimates = compute_r_and_python_estimates(
        simulate_reports(instrument, report_count), tmp_path, locale
    )
    assert_estimates_equal(r_estimates, python_estimates[KEY_COLUMNS + VALUE_COLUMNS])


@pytest.mark.parametrize("budget", [20, 2.5])
def test_r_script_matches_joint_estimates_of_blocks(tmp_path, budget):
    instrument = make_instrument(*DEPENDENT_QUESTIONS, scores=[make_score("uses")], budget=budget)
    assert len(instrument.blocks) == 2
    r_estimates, python_estimates = compute_r_and_python_estimates(
        simulate_reports(instrument, 3000), tmp_path
    )
    pd.testing.assert_frame_equal(
        r_estimates, python_estimates[KEY_COLUMNS + VALUE_COLUMNS], check_dtype=False, atol=2e-4
    )
    score_rows = read_csv_as_text(tmp_path / "estimates.csv").query("question == 'total'")
    assert list(score_rows["base"]) == ["everyone"] * 3
    assert list(score_rows["meaning"]) == ["", "", "Unknown: the respondent skipped a part"]


def test_r_shares_within_matches_python_group_estimates(tmp_path):
    reports = simulate_reports(BUDGETED_INSTRUMENT)
    build_archive(reports).extractall(tmp_path)
    r_code = 'source("estimates.R"); cat(shares_within("mood", "faculty", "NA"))'
    r_estimates = run_rscript(tmp_path, "-e", r_code).stdout.splitlines()[-1].split()
    python_estimates = estimates(reports, by="faculty").query(
        "group == 'NA' and question == 'mood' and statistic == 'share'"
    )
    assert list(map(float, r_estimates)) == pytest.approx(
        list(python_estimates["unbiased"]), abs=1e-5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('"mood", "smokes", "Yes"', "must be a background question"),
        ('"mood", "age", "18"', "can't be a number"),
        ('"mood", "faculty", "Law"', "must be an option"),
        ('"faculty", "faculty", "NA"', "other than `by`"),
    ],
)
def test_r_shares_within_rejects_invalid_arguments(tmp_path, arguments, message):
    build_archive(simulate_reports(UNCONSTRAINED_INSTRUMENT)).extractall(tmp_path)
    r_code = f'source("estimates.R"); shares_within({arguments})'
    assert message in run_rscript(tmp_path, "-e", r_code).stderr


def test_empty_archive_has_empty_labelled_files_and_r_script_reports_error(tmp_path):
    build_archive(Reports(UNCONSTRAINED_INSTRUMENT, {})).extractall(tmp_path)
    assert read_csv_as_text(tmp_path / "labelled.csv").empty
    for name, read_file in READERS_BY_FILENAME.items():
        assert read_file(tmp_path / name)[0].empty
    assert "no reports" in run_rscript(tmp_path, "estimates.R").stderr


def test_labelled_files_match_reports_csv_row_by_row(tmp_path, monkeypatch):
    monkeypatch.setattr(labelled_dataset, "CHUNK_BYTES", 1000)
    packed_reports = simulate_reports(UNCONSTRAINED_INSTRUMENT).packed
    build_archive(
        Reports(UNCONSTRAINED_INSTRUMENT, {"": packed_reports["NA"][:5], **packed_reports})
    ).extractall(tmp_path)
    bits = read_csv_as_text(tmp_path / "reports.csv")
    codebook = read_csv_as_text(tmp_path / "codebook.csv").merge(
        read_csv_as_text(tmp_path / "columns.csv")
    )
    expected = {"audience": list(bits["audience"].replace("", "(general link)"))}
    for name, options in codebook[codebook["set_size"] == "1"].groupby(
        "labelled_column", sort=False
    ):
        option_indexes = (bits[options["column"]] == "1").to_numpy().argmax(1)
        expected[name] = list(options["option"].iloc[option_indexes])

    assert {"faculty", "uses_2", "total"} <= set(expected)
    assert read_csv_as_text(tmp_path / "labelled.csv").to_dict("list") == expected
    for name, read_file in READERS_BY_FILENAME.items():
        actual, _ = read_file(tmp_path / name, apply_value_formats=True, formats_as_category=False)
        assert actual.map(escape_formula).to_dict("list") == expected
        assert set(actual["faculty"]) == set(SPECIAL_CHARACTER_LABELS)


@pytest.mark.parametrize("filename", READERS_BY_FILENAME)
def test_stata_and_spss_variable_names_are_valid_and_unique(tmp_path, filename):
    long_name = "x" * 40
    names = ["in", "BY", "str8", "_n", "audience", "uses_1", f"{long_name}a", f"{long_name}b"]
    checkbox_questions = [
        make_choice(name, "ab", type="checkboxes") for name in ("uses", long_name)
    ]
    build_archive(
        simulate_reports(make_instrument(*checkbox_questions, *map(make_yes_no, names)), 5)
    ).extractall(tmp_path)
    assert READERS_BY_FILENAME[filename](tmp_path / filename)[1].column_names == [
        *["audience", "uses_1_2", "uses_2", f"{long_name[:30]}_1", f"{long_name[:30]}_2"],
        *[
            "v_in",
            "v_BY",
            "v_str8",
            "v_n",
            "audience_2",
            "uses_1",
            long_name[:32],
            f"{long_name[:30]}_3",
        ],
    ]


@pytest.mark.parametrize("letter", ["x", "я", "语", "🎓"])
def test_long_labels_are_truncated_and_stay_unique(tmp_path, letter):
    options = [f"{letter * 140}{index}{letter * 140}" for index in range(250)]
    instrument = make_instrument(
        make_choice(options=options, background=True),
        make_choice("uses", ["Vape", "Pipe"], type="checkboxes", text=letter * 300),
    )
    build_archive(simulate_reports(instrument, 300)).extractall(tmp_path)
    full_labels = read_csv_as_text(tmp_path / "labelled.csv")["faculty"]

    for filename, read_file in READERS_BY_FILENAME.items():
        codes, metadata = read_file(tmp_path / filename)
        labels = metadata.variable_value_labels["faculty"].values()
        assert len(set(labels)) == len(options), filename
        assert all(label.startswith(letter * 10) for label in labels), filename
        assert all(len(label.encode()) <= 120 for label in labels), filename
        assert metadata.column_names_to_labels["uses_2"].endswith(f"{letter} — Pipe"), filename
        assert list(full_labels) == list(np.array(options)[codes["faculty"].astype(int)]), filename


def test_simulated_archive_has_simulation_marker_in_every_file(tmp_path):
    path = tmp_path / "a.zip"
    path.write_bytes(
        b"".join(stream_archive(simulate_reports(UNCONSTRAINED_INSTRUMENT, simulated=True)))
    )
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path)
        for entry in archive.infolist():
            prefix = archive.read(entry)[:200]
            assert b"simulated" in (prefix + entry.comment).lower(), entry.filename
    assert read_archive(path).simulated
    assert "SIMULATED" in run_rscript(tmp_path, "estimates.R").stdout
    for name in ("labelled.csv", "estimates.csv"):
        assert set(read_csv_as_text(tmp_path / name)["simulated"]) == {"Yes"}


def test_real_archive_has_no_simulation_marker(tmp_path):
    path = tmp_path / "a.zip"
    path.write_bytes(b"".join(stream_archive(simulate_reports(UNCONSTRAINED_INSTRUMENT))))
    assert not read_archive(path).simulated
    with zipfile.ZipFile(path) as archive:
        assert (
            json.loads(archive.read("design.json")).keys()
            == build_design_json(UNCONSTRAINED_INSTRUMENT).keys()
        )
        for name in set(archive.namelist()) - {"estimates.R"}:
            assert b"simulated" not in archive.read(name).lower(), name


def test_archive_files_have_fixed_timestamp(tmp_path):
    archive = build_archive(simulate_reports(UNCONSTRAINED_INSTRUMENT))
    archive.extractall(tmp_path)
    assert {entry.date_time for entry in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
    for name, read_file in READERS_BY_FILENAME.items():
        assert read_file(tmp_path / name)[1].creation_time == datetime(1980, 1, 1)


def test_archive_rows_are_sorted_instead_of_in_arrival_order(database):
    study = create_open_study(database, make_choice())
    ingest_reports(
        database, study.slug, [make_report_body(study, [[option]]) for option in (1, 0, 2, 0, 1)]
    )
    archive = zipfile.ZipFile(io.BytesIO(b"".join(ResultTables(database, study).stream_archive())))
    labels = read_csv_as_text(archive.open("labelled.csv"))["faculty"]
    assert list(labels) == ["Science", "Law", "Law", "Arts", "Arts"]


def test_readme_includes_notes_budget_and_omitted_items():
    readme = build_readme_text(simulate_reports(UNCONSTRAINED_INSTRUMENT), ["It cost $5."])
    assert "It cost $5." in readme
    assert "each item's noise is independent" in readme
    assert "only in reports.csv: letter, mood" in readme
    assert "(epsilon = 4) does tie them" in build_readme_text(simulate_reports(BUDGETED_INSTRUMENT))


@pytest.mark.parametrize(
    ("limit_name", "size_per_report", "filenames"),
    [
        ("MAX_STATA_SPSS_CELLS", 2, ["labelled.dta", "labelled.sav"]),
        ("MAX_CSV_BYTES", len("(general link),Yes\n"), ["labelled.csv"]),
    ],
)
def test_files_over_size_limit_are_omitted_and_listed_in_readme(
    monkeypatch, limit_name, size_per_report, filenames
):
    monkeypatch.setattr(archive_documentation, limit_name, 10 * size_per_report)
    reports_at_limit, reports_over_limit = (
        simulate_reports(make_instrument(make_yes_no()), report_count) for report_count in (10, 11)
    )
    assert set(build_archive(reports_at_limit).namelist()) - set(
        build_archive(reports_over_limit).namelist()
    ) == set(filenames)
    assert "Nothing is left out" in build_readme_text(reports_at_limit)
    assert (
        f"{' and '.join(filenames)} {'are' if filenames[1:] else 'is'} left out"
        in build_readme_text(reports_over_limit)
    )


@pytest.mark.parametrize("report_count", [0, 500])
def test_archive_round_trip_preserves_estimates_exactly(tmp_path, report_count):
    reports = simulate_survey(ALL_TYPES_INSTRUMENT, 500).reports
    reports = type(reports)(
        ALL_TYPES_INSTRUMENT, {"": reports.packed["NA"], **reports.packed} if report_count else {}
    )
    (tmp_path / "a.zip").write_bytes(b"".join(stream_archive(reports)))
    restored_estimates = estimates(read_archive(tmp_path / "a.zip").counts(), by_audience=True)
    pd.testing.assert_frame_equal(
        restored_estimates, estimates(reports.counts(), by_audience=True), check_exact=True
    )


def test_read_archive_rejects_invalid_reports(tmp_path):
    original = zipfile.ZipFile(
        io.BytesIO(b"".join(stream_archive(simulate_survey(ALL_TYPES_INSTRUMENT, 9).reports)))
    )
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as edited:
        for name in original.namelist():
            edited.writestr(name, original.read(name).replace(b",0,0,", b",1,1,"))
    with pytest.raises(SurveyError, match="a report that the design can't produce"):
        read_archive(tmp_path / "a.zip")
