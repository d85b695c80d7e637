"""Timing, output and test data helpers that the benchmarks share."""

import itertools
import statistics
import time
from collections.abc import Callable

import numpy as np

from survey.analysis.planning.simulation import simulate_survey
from survey.services import lifecycle
from survey.services.results import report_loader
from survey.storage.repositories import report_batches


def measure_median_seconds(
    jobs: dict[str, Callable[[], object]], round_count: int = 15
) -> dict[str, float]:
    """Return the median duration of each of `jobs` over `round_count` rounds.

    The jobs are interleaved, so that transient load slows them all equally.
    """
    durations: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(round_count):
        for name, job in jobs.items():
            start_time = time.perf_counter()
            job()
            durations[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(times) for name, times in durations.items()}


def print_markdown_table(headers: list[str], rows) -> None:
    for cells in itertools.chain([headers, ["---"] * len(headers)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def create_simulated_batches(database, study, report_count: int, batch_size: int = 5000) -> None:
    """Store `report_count` simulated reports as compacted batches, as heavy load would produce."""
    for start in range(0, report_count, 200_000):
        reports = simulate_survey(
            study.instrument, min(200_000, report_count - start), 0.3, seed=start
        ).reports
        with lifecycle.lock_study(database, study.slug) as (connection, study):
            for audience, rows in reports.packed.items():
                for batch in np.array_split(rows, len(rows) // batch_size + 1):
                    report_loader.sort_reports(type(reports)(study.instrument, {audience: batch}))
                    report_batches.append_batches(connection, study, {audience: batch.tobytes()})
