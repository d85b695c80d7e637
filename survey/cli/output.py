"""Command output: tables, messages, confirmation prompts and a progress spinner."""

import itertools
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from survey.errors import SurveyError

if TYPE_CHECKING:
    import pandas as pd

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PROGRESS_DELAY_SECONDS = 1.5

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv"]),
    default="table",
    show_default=True,
    help="How to print the result.",
)
confidence_option = click.option(
    "--confidence", default=0.95, show_default=True, help="The confidence level of intervals."
)


def print_table(table: "pd.DataFrame", output_format: str) -> None:
    """Print `table` to stdout in `output_format`, then its notes to stderr."""
    if output_format == "csv":
        from survey.exports.spreadsheets import encode_csv

        click.echo(encode_csv(table), nl=False)
    elif table.empty:
        click.echo("None.")
    else:
        printed_table = table.loc[:, (table.notna() & (table != "")).any()]
        if {"estimate", "statistic", "ci_low"} <= set(printed_table):
            printed_table = printed_table.assign(estimate=_mask_uninformative_estimates(table))
        click.echo(printed_table.to_string(index=False, na_rep="", float_format="{:.6g}".format))
    print_to_stderr(*table.attrs.get("notes", ()))


def print_rows(
    column_names: list[str], rows: Sequence[Sequence[object]], output_format: str
) -> None:
    """Print `rows` like `print_table`, but without the slow pandas import unless CSV is needed."""
    if output_format == "csv":
        import pandas as pd

        print_table(pd.DataFrame(rows, columns=column_names), output_format)
    elif not rows:
        click.echo("None.")
    else:
        lines = [column_names, *([str(cell) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            click.echo(" ".join(map(str.rjust, line, widths)))


def _mask_uninformative_estimates(table: "pd.DataFrame") -> list[float | str]:
    """Return the `estimate` column, with a label in place of each uninformative estimate.

    A mean is never replaced, because the table does not include its possible range.
    """
    from survey.analysis.intervals.interval_methods import (
        UNINFORMATIVE_INTERVAL_LABEL,
        is_uninformative_interval,
    )

    return [
        UNINFORMATIVE_INTERVAL_LABEL
        if row["statistic"] != "mean"
        and is_uninformative_interval(row["estimate"], row["ci_low"], row["ci_high"])
        else row["estimate"]
        for row in table.to_dict("records")
    ]


def print_to_stderr(*messages: str) -> None:
    """Print `messages` to stderr, so that they stay out of a redirected table."""
    for message in messages:
        click.echo(message, err=True)


def confirm_warning(warning: Exception | str, *, assume_yes: bool) -> bool:
    """Print `warning`, and return True if the user confirms it. Raise SurveyError otherwise."""
    print_to_stderr(str(warning))
    with suppress(click.Abort):
        if assume_yes or click.confirm("Go ahead?", err=True):
            return True
    raise SurveyError("Nothing was changed. To skip this confirmation, add --yes.")


@contextmanager
def show_progress(description: str) -> Iterator[None]:
    """Show a spinner and the elapsed time on a terminal, after PROGRESS_DELAY_SECONDS."""
    finished = threading.Event()
    start_time = time.monotonic()

    def animate_spinner() -> None:
        if not sys.stderr.isatty() or finished.wait(PROGRESS_DELAY_SECONDS):
            return
        for frame in itertools.cycle("|/-\\"):
            click.echo(
                f"\r{frame} {description} ({time.monotonic() - start_time:.0f} s)",
                nl=False,
                err=True,
            )
            if finished.wait(0.2):
                break
        click.echo("\r\x1b[K", nl=False, err=True)

    spinner_thread = threading.Thread(target=animate_spinner, daemon=True)
    spinner_thread.start()
    try:
        yield
    finally:
        finished.set()
        spinner_thread.join()
