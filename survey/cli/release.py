"""`survey release`, for one noisy statistic of a confidential table, and `survey merge-ledger`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from survey.cli.output import (
    EXISTING_FILE,
    format_option,
    print_rows,
    print_table,
    print_to_stderr,
    show_progress,
)
from survey.errors import SurveyError

if TYPE_CHECKING:
    import pandas as pd

    from survey.central import Curator

# The options that each statistic accepts. The first one is required.
OPTIONS_BY_STATISTIC = {
    "mean": ["bounds", "fill"],
    "sum": ["bounds", "fill"],
    "count": ["equals"],
    "missing": [],
    "histogram": ["categories"],
    "most_common": ["categories"],
}


def parse_bounds(text: str) -> tuple[float, float]:
    """Parse the value of --bounds, LOW,HIGH."""
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(
            "write two numbers with one comma between them, such as 0,200000."
        ) from None
    return low, high


def parse_categories(text: str) -> list[str]:
    """Parse the value of --categories as one line of CSV."""
    try:
        return next(csv.reader([text], skipinitialspace=True, strict=True))
    except csv.Error:
        raise click.BadParameter(
            'write them on one line, and quote any that holds a comma: Arts,"Law, civil".'
        ) from None


@click.command()
@click.argument("file", type=EXISTING_FILE)
@click.option("--mean", metavar="COLUMN", help="The mean. Needs --bounds.")
@click.option("--sum", metavar="COLUMN", help="The sum. Needs --bounds.")
@click.option("--count", metavar="COLUMN", help="How many rows hold the value given by --equals.")
@click.option("--missing", metavar="COLUMN", help="How many rows hold no number.")
@click.option("--histogram", metavar="COLUMN", help="A count for each of --categories.")
@click.option("--most-common", metavar="COLUMN", help="The most common of --categories.")
@click.option(
    "--bounds",
    metavar="LOW,HIGH",
    type=parse_bounds,
    help="Values are clamped to these. Choose them without looking at the data.",
)
@click.option(
    "--fill",
    type=float,
    help="What a cell with no number counts as.  [default: skipped in a mean, 0 in a sum]",
)
@click.option("--equals", metavar="VALUE", help="The value to count.")
@click.option(
    "--categories",
    metavar="A,B,…",
    type=parse_categories,
    help="List them without looking at the data.",
)
@click.option("--epsilon", type=float, required=True, help="What this release costs.")
@click.option(
    "--budget",
    type=float,
    help="The data set's total epsilon. It can be lowered later, but not raised.  [default: 8]",
)
@click.option("--name", help="The data set's name in the ledger.  [default: the file's name]")
@click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The decimal mark in a cell like 1,234.  [default: a comma if the delimiter is ;]",
)
@click.option("--fresh", is_flag=True, help="Pay for a new answer to a query asked before.")
@click.option("--all-rows", is_flag=True, help="Count rows labelled as totals as people too.")
@format_option
def release(
    file: Path,
    epsilon: float,
    budget: float | None,
    name: str | None,
    decimal: str | None,
    fresh: bool,
    all_rows: bool,
    output_format: str,
    **query: Any,
) -> None:
    """Publish a statistic of a confidential table.

    The result is differentially private, and its cost is taken from the data set's budget before
    it is shown. The same query on an unchanged table repeats the result at no cost.

    \b
    survey release examples/salaries.csv --mean salary --bounds 0,200000 --epsilon 1
    """
    try:
        from survey.central import Curator
    except ModuleNotFoundError as error:
        raise SurveyError(str(error)) from None

    statistic, column, statistic_options = parse_statistic_options(
        {key: value for key, value in query.items() if value is not None}
    )
    with show_progress("Reading the table"):
        curator = Curator(
            file, name, budget=budget, decimal=decimal, fresh=fresh, all_rows=all_rows
        )
        result = getattr(curator, statistic)(column, epsilon=epsilon, **statistic_options)
    if output_format == "table" and statistic in ("mean", "sum"):
        # A table's usual six digits can be coarser than the error bound.
        result["value"] = result["value"].map("{:.10g}".format)
    print_table(result, output_format)
    print_release_notes(curator, result.iloc[0], statistic_options)


def parse_statistic_options(options: dict[str, Any]) -> tuple[str, str, dict[str, Any]]:
    """Return the statistic that `options` selects, its column and its remaining options.

    Raise UsageError unless there is exactly one statistic, with options that are valid for it.
    """
    statistics = [key for key in options if key in OPTIONS_BY_STATISTIC]
    if len(statistics) != 1:
        raise click.UsageError(
            f"Give exactly one of {', '.join(map(format_option_flag, OPTIONS_BY_STATISTIC))}."
        )
    statistic = statistics[0]
    column = options.pop(statistic)
    accepted_options = OPTIONS_BY_STATISTIC[statistic]
    if accepted_options and accepted_options[0] not in options:
        raise click.UsageError(
            f"{format_option_flag(statistic)} needs {format_option_flag(accepted_options[0])}, "
            "chosen without looking at the data."
        )
    if unexpected_options := [key for key in options if key not in accepted_options]:
        raise click.UsageError(
            f"{format_option_flag(unexpected_options[0])} does not go with "
            f"{format_option_flag(statistic)}."
        )
    return statistic, column, options


def format_option_flag(option_name: str) -> str:
    return f"--{option_name.replace('_', '-')}"


def print_release_notes(
    curator: "Curator", row: "pd.Series", statistic_options: dict[str, Any]
) -> None:
    """Print notes that follow from the query, the table's shape and the released `row` alone."""
    from survey.storage.budget_ledger import get_ledger_path

    print_to_stderr(*curator.notes)
    if curator.width == 1:
        print_to_stderr(
            "An empty line is not a row, and n is public. Write NA where a value is missing."
        )
    if not curator.all_rows:
        print_to_stderr(
            "Any row labelled as a total, as units or as a footnote is excluded (--all-rows), "
            "but n still counts it."
        )
    if bounds := statistic_options.get("bounds"):
        print_to_stderr(
            describe_missing_cells(
                row["statistic"], bounds, statistic_options.get("fill"), curator.all_rows
            ),
            "Any value outside the bounds is clamped, which the error bound does not cover. "
            f"A cell like 1{curator.decimal}234 is read as a decimal (--decimal).",
        )
    if row["repeat"]:
        print_to_stderr(
            f"A repeat of the result of {row['released_on']} for the same table, at no cost."
        )
    print_to_stderr(
        f"“{curator.name}” has {row['budget_left']:.15g} of its budget left in the ledger "
        f"{get_ledger_path()}."
    )


def describe_missing_cells(
    statistic: str, bounds: tuple[float, float], fill: float | None, all_rows: bool
) -> str:
    """Return a note on how a mean or a sum treats non-numeric cells and excluded rows."""
    from survey.central.curator import clamp_zero

    if statistic == "mean" and fill is None:
        return "The mean is of the cells that hold a number (--fill); --missing counts the others."
    default_fill = clamp_zero(bounds)
    description = (
        f"Any cell with no number counts as {default_fill if fill is None else fill:.15g} "
        "(--fill); --missing counts such cells."
    )
    if statistic == "sum" and default_fill and not all_rows:
        description += f" Any excluded row adds {default_fill:.15g}, because the bounds exclude 0."
    return description


@click.command("merge-ledger")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@format_option
def merge_ledger(path: Path, output_format: str) -> None:
    """Add another release ledger's spending to yours.

    PATH is a release-ledger.json, or the directory that holds one. It is not modified, and merging
    it again changes nothing.
    """
    from survey.storage.budget_ledger import get_ledger_path, merge_ledger_file

    rows = [
        (name, account.budget, account.spent_epsilon, account.remaining_epsilon)
        for name, account in sorted(merge_ledger_file(path).accounts.items())
    ]
    print_rows(["name", "budget", "spent", "budget_left"], rows, output_format)
    print_to_stderr(f"Merged {path} into the ledger {get_ledger_path()}.")


COMMANDS = [release, merge_ledger]
