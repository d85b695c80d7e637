import pytest

from survey.services.counting import requests
from tests.harness.factories import create_open_study, ingest_reports, make_choice, make_yes_no
from tests.harness.trustee import TRUSTEE, make_sealed_report


@pytest.fixture
def create_request(sqlite_database, tmp_path):
    """A function that opens a survey, and returns it with the path of a request for its reports."""

    def write_request(public_key, stratum_sizes=(1, 4), questions=None, **overrides):
        questions = questions or [make_yes_no()]
        study = create_open_study(
            sqlite_database,
            make_choice(background=True),
            *questions,
            trustee=TRUSTEE | {"public_key": public_key},
            **overrides,
        )
        bodies = [
            make_sealed_report(study, [1] * len(questions), [faculty])
            for faculty, size in enumerate(stratum_sizes)
            for _ in range(size)
        ]
        assert ingest_reports(sqlite_database, study.slug, bodies) == [None] * len(bodies)
        request = requests.create_request(sqlite_database, study, stratifiers=["faculty"])
        path = tmp_path / f"{study.slug}.request"
        path.write_bytes(requests.read_request_file(sqlite_database, study, request.number))
        return study, path

    return write_request
