"""Time estimation against multi-freq-ldpy, and at a million reports against a thousand."""

import tempfile
from functools import partial
from pathlib import Path

from multi_freq_ldpy.mdim_freq_est.SPL_solution import SPL_GRR_Aggregator_MI

import survey
from benchmarks.measuring import (
    create_simulated_batches,
    measure_median_seconds,
    print_markdown_table,
)
from survey.analysis.reports import Reports
from survey.questionnaire.instrument.report_encoding import unpack_item_options
from survey.settings import Settings
from survey.storage.database import Database
from tests.harness.factories import create_open_study, make_instrument, make_yes_no
from tests.harness.flask_client import SiteClient, make_site_app

QUESTIONS = [make_yes_no(f"q{number}") for number in range(10)]


def compare_in_memory_estimation() -> list[str]:
    reports = survey.simulate(make_instrument(*QUESTIONS), 100_000)
    rows = reports.packed[""]
    # Each library gets its native input. For multi-freq-ldpy that is a list of options per person.
    option_lists = [
        list(options)
        for options in zip(
            *(
                unpack_item_options(reports.instrument, rows, item_index).argmax(1).tolist()
                for item_index in range(10)
            ),
            strict=True,
        )
    ]
    our_seconds, peer_seconds = measure_median_seconds(
        {
            "ours": lambda: survey.estimates(Reports(reports.instrument, {"": rows}).counts()),
            "theirs": lambda: SPL_GRR_Aggregator_MI(option_lists, [2] * 10, 10, 8.0),
        }
    ).values()
    task = "100,000 × 10 in memory: multi-freq-ldpy, without intervals, against ours with them"
    return [
        task,
        f"{1000 * peer_seconds:.1f}",
        f"{1000 * our_seconds:.1f}",
        f"{peer_seconds / our_seconds:.1f}",
    ]


def compare_page_times_by_size(data_directory: Path) -> list[list[str]]:
    settings = Settings(data_dir=data_directory)
    database = Database.open(settings)
    client = SiteClient(make_site_app(settings, database)).sign_up(database, "owner")
    for slug, report_count in (("large", 1_000_000), ("small", 1000)):
        create_simulated_batches(
            database, create_open_study(database, *QUESTIONS, slug=slug), report_count
        )
    rows = []
    for name, page in (("dashboard", ""), ("CSV", "estimates.csv")):
        jobs = {slug: partial(client.get, f"/surveys/{slug}/{page}") for slug in ("large", "small")}
        assert all(job().status_code == 200 for job in jobs.values())
        large_seconds, small_seconds = measure_median_seconds(jobs).values()
        task = f"{name}: a million reports against a thousand"
        rows.append(
            [
                task,
                f"{1000 * large_seconds:.1f}",
                f"{1000 * small_seconds:.1f}",
                f"{large_seconds / small_seconds:.2f}",
            ]
        )
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_markdown_table(
            ["task", "first, ms", "second, ms", "ratio"],
            [
                compare_in_memory_estimation(),
                *compare_page_times_by_size(Path(temporary_directory)),
            ],
        )
