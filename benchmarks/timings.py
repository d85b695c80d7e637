"""Measure the latency of pages and commands, in seconds, on a typical survey and on the largest.

Pages are fetched from gunicorn, and commands include Python's startup. Each figure is the minimum
of three runs, and the server recomputes each estimate.
"""

import re
import secrets
import subprocess
import tempfile
import timeit
import urllib.request
from collections.abc import Callable
from functools import partial
from http.cookiejar import CookieJar
from itertools import count
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pandas as pd

from benchmarks.measuring import create_simulated_batches, print_markdown_table
from survey.questionnaire.files import format_survey_toml
from survey.services import lifecycle
from survey.services.accounts import authentication
from tests.harness.factories import make_choice, make_number, make_score, make_survey, make_yes_no
from tests.harness.processes import SURVEY_EXECUTABLE, ServerProcess, build_environment

QUESTION_AND_REPORT_COUNTS = ((20, 1_500), (20, 100_000), (200, 1_000_000))
QUESTION_FACTORIES = (
    make_yes_no,
    partial(make_choice, epsilon=2),
    partial(make_number, epsilon=1.5),
    partial(make_yes_no, optional=True),
    partial(make_choice, options="1234567", type="scale", epsilon=0.8),
)
DESIGN, FORMULA = "warner:0.75", "q0 ~ audience"


class BenchmarkSite:
    """A running site with one survey of a given size, and the input files for its tasks."""

    def __init__(
        self, working_directory: Path, server: ServerProcess, question_count: int, report_count: int
    ) -> None:
        self.server = server
        self.working_directory = working_directory
        database = server.open_database()
        questions = (
            QUESTION_FACTORIES[index % len(QUESTION_FACTORIES)](f"q{index}")
            for index in range(question_count)
        )
        model = make_survey(
            *questions,
            make_choice(background=True),
            scores=[make_score("q0", "q1[Law]")],
            audiences=["North", "South"],
        )
        self.survey_path, self.data_path = (
            working_directory / "survey.toml",
            working_directory / "data.csv",
        )
        self.survey_path.write_text(format_survey_toml(model))
        rng = np.random.default_rng(0)
        table = pd.DataFrame(
            {"y": np.arange(report_count) % 5 // 3, "x": rng.normal(size=report_count).round(3)}
        )
        table.to_csv(self.data_path, index=False)

        self.opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(CookieJar()))
        welcome_path = f"/welcome/{authentication.create_account(database, 'owner')}"
        self.csrf_token = re.search(
            r'"csrf_token" value="([^"]+)"', self.send_request(welcome_path).decode()
        )[1]
        self.post_form(welcome_path, password="long enough to pass")
        lifecycle.create_study(database, model)
        study = lifecycle.open_study(database, "habits")
        create_simulated_batches(database, study, report_count)

    def send_request(self, path: str, data: bytes | None = None, **headers: str) -> bytes:
        request = urllib.request.Request(self.server.url + path, data, headers)
        with self.opener.open(request) as response:
            return response.read()

    def post_form(self, path: str, **fields: object) -> bytes:
        return self.send_request(
            path, urlencode({"csrf_token": self.csrf_token, **fields}).encode()
        )

    def upload_data_file(self, **fields: str) -> bytes:
        parts = [
            f'name="{name}"\r\n\r\n{value}'
            for name, value in {"csrf_token": self.csrf_token, **fields}.items()
        ]
        parts.append(f'name="file"; filename="data.csv"\r\n\r\n{self.data_path.read_text()}')
        body = (
            "".join(f"--b\r\nContent-Disposition: form-data; {part}\r\n" for part in parts)
            + "--b--"
        )
        return self.send_request(
            "/other-data", body.encode(), **{"Content-Type": "multipart/form-data; boundary=b"}
        )

    def run_command(self, *arguments: object) -> None:
        subprocess.run(
            [SURVEY_EXECUTABLE, *map(str, arguments)],
            env=build_environment(**self.server.settings),
            cwd=self.working_directory,
            capture_output=True,
            check=True,
        )

    def build_jobs(self) -> dict[str, Callable[[], object]]:
        # A different confidence level in each request bypasses the server's result cache.
        confidences = (0.95 + step / 10_000 for step in count())

        def make_page_job(path, **query):
            return lambda: self.send_request(
                f"/surveys/habits/{path}?{urlencode(query | {'confidence': next(confidences)})}"
            )

        return {
            "the respondent's form": partial(self.send_request, "/s/habits"),
            "the builder": partial(self.send_request, "/surveys/habits/build"),
            "the planner": partial(self.send_request, "/surveys/habits/plan"),
            "results": make_page_job(""),
            "results by a background question": make_page_job("groups", by="faculty"),
            "a table of two questions": make_page_job("crosstab", rows="q0", columns="q1"),
            "a regression": make_page_job("regression", formula=FORMULA),
            "the Excel workbook": make_page_job("results.xlsx"),
            "the archive of reports": partial(self.send_request, "/surveys/habits/reports.zip"),
            "other data: a regression on as many rows": partial(
                self.upload_data_file, answer="y", design=DESIGN, predictors="x"
            ),
            "`survey export`": partial(self.run_command, "export", "habits"),
            "`survey backup`": lambda: self.run_command("backup", f"backup-{secrets.token_hex(4)}"),
        }


def main() -> None:
    columns = []
    for question_count, report_count in QUESTION_AND_REPORT_COUNTS:
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            ServerProcess(Path(temporary_directory), workers=1) as server,
        ):
            jobs = BenchmarkSite(
                Path(temporary_directory), server, question_count, report_count
            ).build_jobs()
            columns.append([min(timeit.repeat(job, number=1, repeat=3)) for job in jobs.values()])
    headings = [
        f"{question_count} questions, {report_count:,} reports"
        for question_count, report_count in QUESTION_AND_REPORT_COUNTS
    ]
    rows = (
        [name, *(f"{seconds:.2f}" for seconds in durations)]
        for name, *durations in zip(jobs, *columns, strict=True)
    )
    print_markdown_table(["task", *headings], rows)


if __name__ == "__main__":
    main()
