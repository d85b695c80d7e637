import io
import math
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from survey.cli import main
from survey.storage.budget_ledger import get_ledger_path

SALARIES_PATH = Path(__file__).parents[2] / "examples" / "salaries.csv"
MEAN_OPTIONS = "--mean salary --bounds 0,200000 --epsilon 1"
LOW_NOISE_OPTIONS = "--epsilon 1e6 --budget 1e6"


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SURVEY_DATA_DIR", "data")


def run_release(path, options, *extra_arguments):
    arguments = ["release", str(path), "--format", "csv", *shlex.split(options), *extra_arguments]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def parse_csv_output(result):
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout))


def write_csv(text, name="pay.csv"):
    Path(name).write_text(text)
    return name


def test_mean_noise_scale_is_range_over_n_epsilon():
    row = parse_csv_output(run_release(SALARIES_PATH, MEAN_OPTIONS)).iloc[0]
    assert row["scale"] == pytest.approx(200_000 / 1000, rel=0.04)
    assert 200 * math.log(20) < row["error_bound"] < 680
    assert 0 < abs(row["value"] - pd.read_csv(SALARIES_PATH)["salary"].mean()) < 200 * 20
    assert row["n"] == 1000
    assert row["budget_left"] == 7
    assert not row["repeat"]


def test_files_with_one_name_share_a_budget_but_not_results():
    for year, salary in (("2025", 40_000), ("2026", 50_000)):
        Path(year).mkdir()
        write_csv(f"id,salary\n1,{salary}\n", f"{year}/payroll.csv")
    query = "--mean salary --bounds 0,200000 --epsilon 1e5 --budget 1e6"
    results = [run_release(f"{year}/payroll.csv", query) for year in (2025, 2026, 2025)]
    rows = pd.concat(map(parse_csv_output, results))
    assert rows["value"].tolist() == pytest.approx([40_000, 50_000, 40_000], abs=60)
    assert rows["repeat"].tolist() == [False, False, True]
    assert rows["budget_left"].tolist() == [900_000, 800_000, 800_000]
    assert "A repeat" in results[2].stderr


@pytest.mark.parametrize(
    ("options", "expected_mean"), [("", 40_000), ("--fill 0", 36_000), ("--all-rows", 56_000)]
)
def test_mean_skips_empty_cells_and_a_closing_total(options, expected_mean):
    path = write_csv("id,salary\n" + "1,40000\n" * 9 + "2,\nTotal,360000\n")
    result = run_release(path, f"--mean salary --bounds 0,200000 {LOW_NOISE_OPTIONS} {options}")
    assert parse_csv_output(result)["value"][0] == pytest.approx(expected_mean, abs=1)


@pytest.mark.parametrize("last_row", ["Total,30", "Subtotal,30", ",EUR", "Source: payroll,"])
@pytest.mark.parametrize("query", ["--sum salary --bounds 10,50", "--missing salary"])
def test_summary_row_changes_neither_n_nor_scale_nor_notes(last_row, query):
    expected = run_release(write_csv("id,salary\n1,20\n2,10\n3,30\n"), f"{query} --epsilon 1")
    get_ledger_path().unlink()
    actual = run_release(write_csv(f"id,salary\n1,20\n2,10\n{last_row}\n"), f"{query} --epsilon 1")
    assert actual.stderr == expected.stderr
    assert (
        parse_csv_output(actual)
        .drop(columns="value")
        .equals(parse_csv_output(expected).drop(columns="value"))
    )


def test_copy_with_same_name_shares_budget():
    run_release(SALARIES_PATH, MEAN_OPTIONS, "--budget", "1")
    copy_path = write_csv(SALARIES_PATH.read_text())
    result = run_release(copy_path, "--missing salary --epsilon 1 --name Salaries.csv")
    assert result.exit_code == 1
    assert result.stdout == ""


@pytest.mark.parametrize("cell", ["", "NA", "secret", "1e999", "-5", "9999999", '"1.234,5"'])
@pytest.mark.parametrize(
    "query",
    [
        MEAN_OPTIONS,
        "--histogram salary --categories 10,20 --epsilon 1",
        "--most-common salary --categories 10,20 --epsilon 1",
    ],
)
def test_cell_content_affects_only_noisy_columns(cell, query):
    expected = run_release(write_csv("id,salary\n1,20\n2,10\n"), query)
    get_ledger_path().unlink()
    actual = run_release(write_csv(f"id,salary\n1,{cell}\n2,10\n"), query)
    assert actual.stderr == expected.stderr
    # A mean's error bound and scale are computed from its noisy count.
    noisy_columns = ["value", "error_bound", "scale"] if query == MEAN_OPTIONS else ["value"]
    assert (
        parse_csv_output(actual)
        .drop(columns=noisy_columns)
        .equals(parse_csv_output(expected).drop(columns=noisy_columns))
    )


def test_error_for_headerless_file_does_not_leak_first_row():
    result = run_release(write_csv("dean,91234\nclerk,31234\n"), MEAN_OPTIONS)
    assert result.exit_code == 1
    assert "dean" not in result.output
    assert "91234" not in result.output


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('id,salary\n1,"$52,000"\n2,1000.5\n', ""),
        ("id,salary\n1,５２０００\n2,1000.5\n", ""),
        ("id;salary\r\n1;52.000\r\n2;1000,5\r\n", ""),
        ("id;salary\n1;52,000\n2;1000.500\n", "--decimal ."),
    ],
)
def test_formatted_and_localized_numbers_are_parsed(text, options):
    result = run_release(
        write_csv(text), f"--sum salary --bounds 0,60000 {LOW_NOISE_OPTIONS} {options}"
    )
    assert parse_csv_output(result)["value"][0] == pytest.approx(53000.5, abs=1.5)


def test_categories_allow_commas_and_formulas_are_escaped():
    path = write_csv('id,team\n1,"Law, civil"\n2,=x\n3,other\n')
    result = run_release(
        path, f"--histogram team {LOW_NOISE_OPTIONS}", "--categories", '=x, "Law, civil"'
    )
    counts = parse_csv_output(result).set_index("category")["value"].to_dict()
    assert counts == {"'=x": 1, "Law, civil": 1, "(other)": 1}


def test_table_format_prints_digits_down_to_error_bound():
    path = write_csv("id,x\n1,12345678.5\n")
    result = run_release(path, "--mean x --bounds 12345678,12345679 --epsilon 8 --format table")
    assert float(result.stdout.splitlines()[1].split()[2]) == pytest.approx(12345678.5, abs=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--epsilon 1", "exactly one"),
        (f"{MEAN_OPTIONS} --sum salary", "exactly one"),
        ("--mean salary --epsilon 1", "needs --bounds"),
        ("--histogram faculty --epsilon 1", "needs --categories"),
        (f"{MEAN_OPTIONS} --equals 3", "does not go with"),
        (f"{MEAN_OPTIONS} --bounds 0,200,000", "two numbers"),
        (f"{MEAN_OPTIONS} --bounds 5,1", "lower one first"),
        (f"{MEAN_OPTIONS} --bounds 0,inf", "within"),
        (f"{MEAN_OPTIONS} --fill nan", "within the bounds"),
        (f"{MEAN_OPTIONS} --epsilon 0", "epsilon is 0"),
        (f"{MEAN_OPTIONS} --epsilon nan", "epsilon is nan"),
        (f"{MEAN_OPTIONS} --epsilon 9", "set a larger budget"),
        (f"{MEAN_OPTIONS} --budget inf", "budget is inf"),
        (f"{MEAN_OPTIONS} --mean wage", "no column “wage”"),
        (f"{MEAN_OPTIONS} --name \udcff", "not valid text"),
    ],
    ids=ascii,
)
def test_invalid_options_print_error_and_spend_no_budget(options, message):
    result = run_release(SALARIES_PATH, options)
    assert result.exit_code != 0
    assert message in result.stderr
    assert not get_ledger_path().exists()


@settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.text('01,.-e"\n naif', max_size=8))
def test_arbitrary_bounds_or_categories_give_result_or_error(text):
    path = write_csv("id,x\n1,1\n")
    for query in ("--mean x --bounds", "--histogram x --categories"):
        result = run_release(path, f"--epsilon 0.01 {query}", text)
        assert ("Error: " in result.stderr) == (result.stdout == "")


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_help_does_not_import_central_extra():
    result = run_python(
        "import sys; from survey.cli import main\n"
        "for command in ([], ['release']): main([*command, '--help'], standalone_mode=False)\n"
        "print({'opendp', 'sklearn', 'survey.central'} & sys.modules.keys())"
    )
    assert result.stdout.endswith("set()\n")


@pytest.mark.parametrize(
    ("missing_module", "code"),
    [
        ("opendp", f"main(['release', {str(SALARIES_PATH)!r}, *{MEAN_OPTIONS.split()}])"),
        ("sklearn", "import survey.central.tuning"),
    ],
    ids=["command", "import"],
)
def test_missing_central_extra_prints_install_command(missing_module, code):
    result = run_python(
        f"import sys; sys.modules['{missing_module}'] = None\nfrom survey.cli import main\n{code}"
    )
    assert result.returncode == 1
    assert result.stderr.endswith(
        'From a clone, run: pip install -c constraints.txt ".[central]"\n'
    )
    assert missing_module == "sklearn" or result.stderr.count("\n") == 1


@pytest.mark.parametrize("data_directory", ["", "data", "{}/other"])
def test_budget_is_independent_of_data_and_working_directory(tmp_path, monkeypatch, data_directory):
    assert (
        parse_csv_output(run_release(SALARIES_PATH, "--missing salary --epsilon 8"))["budget_left"][
            0
        ]
        == 0
    )
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setenv("SURVEY_DATA_DIR", data_directory.format(tmp_path))
    assert "has 0.0 of its budget" in run_release(SALARIES_PATH, MEAN_OPTIONS).stderr
