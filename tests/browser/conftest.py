import uuid

import pytest

from tests.harness.factories import create_open_study
from tests.harness.processes import ServerProcess


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("site"), workers=1) as server:
        yield server


@pytest.fixture(scope="session")
def site_database(site):
    database = site.open_database()
    yield database
    database.disconnect()


@pytest.fixture
def publish_survey(site, site_database):
    """Return a function that opens a survey on `site`, and returns its study and form URL."""

    def publish_study(*questions, **overrides):
        study = create_open_study(
            site_database, *questions, **overrides | {"slug": uuid.uuid4().hex}
        )
        return study, f"{site.url}/s/{study.slug}"

    return publish_study
