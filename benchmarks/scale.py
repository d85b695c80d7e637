"""Measure the form's size and worst-case speed, and commands' time and memory at scale.

The commands run on one million and on ten million reports.
"""

import math
import subprocess
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa
from playwright.sync_api import sync_playwright

from benchmarks.measuring import (
    create_simulated_batches,
    measure_median_seconds,
    print_markdown_table,
)
from survey.common.resource_paths import EXAMPLES_DIRECTORY
from survey.questionnaire.files import read_survey_file
from survey.services import lifecycle
from survey.settings import Settings
from survey.storage.database import Database
from survey.web.respondent.assets import ASSET_VERSION
from tests.harness.chromium import CHROMIUM_EXECUTABLE, measure_gzipped_bytes
from tests.harness.factories import create_open_study, make_choice, make_instrument, make_yes_no
from tests.harness.processes import SURVEY_EXECUTABLE, ServerProcess, build_environment

COMMANDS = (
    ["export", "habits"],
    ["crosstab", "habits", "q0", "q1"],
    ["archive", "habits", "a.zip"],
    ["close", "habits"],
    ["backup", "b"],
)
MAX_SIZE_QUESTIONS = [
    make_choice(f"q{index}", map(str, range(2 + index % 9)), epsilon=0.4 + math.sqrt(index) / 5)
    for index in range(300)
]
INSERT_KEYS_SQL = """
WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < :count)
INSERT INTO spent_keys SELECT :study, randomblob(16) AS key FROM counter ORDER BY key
"""


def measure_time_and_peak_memory(command: list[str], data_directory: Path) -> str:
    """Run `command`, and return its duration and peak memory as text.

    Read the peak from /proc, because a child's resource usage includes its parent's peak.
    """
    start_time = time.perf_counter()
    peak_megabytes = 0
    with subprocess.Popen(
        [SURVEY_EXECUTABLE, *command],
        env=build_environment(data_dir=data_directory),
        cwd=data_directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        while process.poll() is None:
            status_parts = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")
            peak_megabytes = (
                int(status_parts[1].split()[0]) // 1024 if len(status_parts) > 1 else peak_megabytes
            )
            time.sleep(0.02)
    assert process.returncode == 0
    return f"{time.perf_counter() - start_time:.1f} s, {peak_megabytes} MB"


def measure_commands(report_count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        database = Database.open(Settings(data_dir=Path(temporary_directory)))
        study = create_open_study(database, *(make_yes_no(f"q{index}") for index in range(10)))
        create_simulated_batches(database, study, report_count)
        with database.begin_write() as connection:
            connection.execute(sa.text(INSERT_KEYS_SQL), {"count": report_count, "study": study.id})
        database.disconnect()
        return [
            measure_time_and_peak_memory(command, Path(temporary_directory)) for command in COMMANDS
        ]


def measure_form() -> list[list[str]]:
    compile_seconds = measure_median_seconds(
        {"": lambda: make_instrument(*MAX_SIZE_QUESTIONS)}, round_count=5
    )[""]
    rows = [["300 items of mixed ε: compiling", f"{1000 * compile_seconds:.0f} ms"]]
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        ServerProcess(Path(temporary_directory)) as server,
        sync_playwright() as playwright,
    ):
        database = server.open_database()
        browser = playwright.chromium.launch(executable_path=CHROMIUM_EXECUTABLE)
        for name in ("wellbeing", "integrity", "campus"):
            lifecycle.create_study(
                database, read_survey_file(EXAMPLES_DIRECTORY / f"{name}.toml")[0]
            )
            lifecycle.open_study(database, name)
            page = browser.new_page()
            gzipped_bytes = measure_gzipped_bytes(page, f"{server.url}/s/{name}")
            rows.append(
                [
                    f"examples/{name}.toml: the form with everything, gzipped",
                    f"{gzipped_bytes / 1000:.1f} KB",
                ]
            )
        page.goto(f"{server.url}/s/{create_open_study(database, *MAX_SIZE_QUESTIONS).slug}")
        randomize_milliseconds = page.evaluate(
            f"""async () => {{
                const {{randomize}} = await import("/s/_/{ASSET_VERSION}/randomizer.js");
                const {{design}} = JSON.parse(document.getElementById("config").textContent);
                const started = performance.now();
                randomize(design, design.items.map(() => 0));
                return performance.now() - started;
            }}"""
        )
    return [
        *rows,
        ["300 items of mixed ε: the first draw in Chromium", f"{randomize_milliseconds:.0f} ms"],
    ]


if __name__ == "__main__":
    print_markdown_table(["the form", "figure"], measure_form())
    print()
    measurements = zip(
        COMMANDS, measure_commands(1_000_000), measure_commands(10_000_000), strict=True
    )
    print_markdown_table(
        ["command", "a million reports", "ten million"],
        ([command[0], *cells] for command, *cells in measurements),
    )
