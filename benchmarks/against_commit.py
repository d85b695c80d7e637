"""Compare the CPU time of archives, large files and command startup with a baseline commit.

python -m benchmarks.against_commit [COMMIT [ROUNDS [PART OF A TASK'S NAME]]]

Each figure is the minimum CPU time of a whole process, so other load on the machine matters little.
The baseline commit writes the data directories that both checkouts start from. It runs on this
environment's libraries: if it needs others, put them on PYTHONPATH (5c4d232 needs flask-babel 4).
"""

import io
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import print_markdown_table

REPOSITORY_ROOT = Path(__file__).parents[1]
DEFAULT_BASELINE_COMMIT = "5c4d232"
# The caller's PYTHONPATH, made absolute because the tasks run in another directory.
LIBRARY_DIRECTORIES = [
    str(Path(path).resolve()) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path
]
ROW_COUNT = 1_000_000
# Runs inside the baseline checkout, so it must use the module and function names of that commit.
# These are the names in 6e38c6d and 5c4d232.
CREATE_SURVEYS_SCRIPT = f"""
from functools import partial
from benchmarks.measuring import fill
from survey.settings import Settings
from survey.store.database import Database
from tests.harness.surveys import choice, number, opened, yes_no

factories = (
    yes_no,
    partial(choice, epsilon=2),
    partial(number, epsilon=1.5),
    partial(yes_no, optional=True),
    partial(choice, options="1234567", type="scale", epsilon=0.8),
)
for slug, question_count, report_count in (("small", 3, 30), ("large", 200, {ROW_COUNT})):
    database = Database.open(Settings(data_dir=slug))
    questions = (factories[i % len(factories)](f"q{{i}}") for i in range(question_count))
    study = opened(database, *questions, slug=slug, audiences=["North", "South"])
    fill(database, study, report_count)
    database.disconnect()
"""


def build_cli_arguments(command_line: str) -> list[str]:
    return ["from survey.cli import main; main()", *shlex.split(command_line)]


DESIGN_OPTION = "--design warner:0.75"
RELEASE_OPTIONS = "--mean x --bounds -4,4 --epsilon 0.01 --fresh"
# For each task, its data directory and the arguments of `python -c`.
TASKS = {
    "archive: write": ("large", build_cli_arguments("archive large reports.zip")),
    "archive: read": ("large", ["import survey; survey.read_reports('reports.zip')"]),
    "million rows: estimate": (
        "small",
        build_cli_arguments(f"estimate ../large.csv --answer y {DESIGN_OPTION}"),
    ),
    "million rows: regress": (
        "small",
        build_cli_arguments(f"regress ../large.csv 'y ~ x' {DESIGN_OPTION}"),
    ),
    "million rows: release": (
        "small",
        build_cli_arguments(f"release ../large.csv {RELEASE_OPTIONS}"),
    ),
    "start: --help": ("small", build_cli_arguments("--help")),
    "start: list": ("small", build_cli_arguments("list")),
    "start: user list": ("small", build_cli_arguments("user list")),
    "start: export": ("small", build_cli_arguments("export small")),
    "start: archive": ("small", build_cli_arguments("archive small small.zip")),
    "start: plan": (
        "small",
        build_cli_arguments("plan ../baseline_source/examples/substance-use.toml"),
    ),
    "start: estimate": (
        "small",
        build_cli_arguments(f"estimate ../small.csv --answer y {DESIGN_OPTION}"),
    ),
    "start: regress": (
        "small",
        build_cli_arguments(f"regress ../small.csv 'y ~ x' {DESIGN_OPTION}"),
    ),
}


@dataclass(frozen=True)
class Checkout:
    """One version of the source code, and the directory in which its tasks run."""

    source_directory: Path
    working_directory: Path

    def measure_cpu_seconds(self, data_dir: str, arguments: list[str]) -> float:
        """Run `python -c` with `arguments`, and return its CPU time. Exit if it fails."""
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.pathsep.join([str(self.source_directory), *LIBRARY_DIRECTORIES]),
            # Both checkouts use cached bytecode, as an installed package does.
            "PYTHONPYCACHEPREFIX": str(self.working_directory.parent / "compiled"),
            # Idle threads spin, which would count as CPU time.
            "OPENBLAS_NUM_THREADS": "1",
            "SURVEY_DATA_DIR": data_dir,
            "HOME": str(self.working_directory),
        }
        start_seconds = _get_child_cpu_seconds()
        result = subprocess.run(
            [sys.executable, "-c", *arguments],
            env=environment,
            cwd=self.working_directory,
            capture_output=True,
        )
        if result.returncode:
            sys.exit(f"{arguments} failed in {self.source_directory}:\n{result.stderr.decode()}")
        return _get_child_cpu_seconds() - start_seconds


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def prepare_checkouts(commit: str, temporary_directory: Path) -> tuple[Checkout, Checkout]:
    """Extract `commit`, create the test data, and return the baseline and current checkouts."""
    archive_bytes = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY_ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as tar:
        tar.extractall(temporary_directory / "baseline_source", filter="data")
    x = np.random.default_rng(0).normal(size=ROW_COUNT).round(3)
    table = pd.DataFrame({"y": np.arange(ROW_COUNT) % 5 // 3, "x": x})
    table.to_csv(temporary_directory / "large.csv", index=False)
    table.head(1000).to_csv(temporary_directory / "small.csv", index=False)

    baseline, current = (
        Checkout(temporary_directory / "baseline_source", temporary_directory / "baseline"),
        Checkout(REPOSITORY_ROOT, temporary_directory / "current"),
    )
    baseline.working_directory.mkdir()
    baseline.measure_cpu_seconds("small", [CREATE_SURVEYS_SCRIPT])
    shutil.copytree(baseline.working_directory, current.working_directory)
    # Migrate each data directory now, so that no task is timed with the migration.
    for data_dir in ("small", "large"):
        current.measure_cpu_seconds(data_dir, build_cli_arguments("list"))
    return baseline, current


def compare_task(baseline: Checkout, current: Checkout, task: str, round_count: int) -> list[str]:
    """Return the table row for `task`: each checkout's minimum CPU time, and their ratio."""
    timings = [
        [checkout.measure_cpu_seconds(*TASKS[task]) for checkout in (baseline, current)]
        for _ in range(round_count)
    ]
    baseline_seconds, current_seconds = np.min(timings, axis=0)
    return [
        task,
        f"{baseline_seconds:.2f}",
        f"{current_seconds:.2f}",
        f"{current_seconds / baseline_seconds:.2f}",
    ]


def main(
    commit: str = DEFAULT_BASELINE_COMMIT, round_count: str = "3", name_filter: str = ""
) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        baseline, current = prepare_checkouts(commit, Path(temporary_directory))
        rows = (
            compare_task(baseline, current, task, int(round_count))
            for task in TASKS
            if name_filter in task
        )
        print_markdown_table(["task", f"{commit}, s", "now, s", "ratio"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
