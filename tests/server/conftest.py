"""Starting a server is slow, so tests share one per database backend, and each creates a survey."""

import os
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from survey.services import lifecycle
from survey.services.accounts import authentication
from survey.storage.database import Database
from tests.harness.http_client import ResearcherHttpClient
from tests.harness.load_generator import create_serial_study
from tests.harness.processes import ServerProcess


class IsolatedServerProcess(ServerProcess):
    """A server whose HOME and TMPDIR are its log's directory, so that a test can search them."""

    def spawn(self):
        directory = str(self.log_path.parent)
        with patch.dict(os.environ, HOME=directory, TMPDIR=directory):
            return super().spawn()


@dataclass
class Deployment:
    server: ServerProcess
    database: Database
    owner: ResearcherHttpClient


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def deployment(request, tmp_path_factory):
    is_postgres = request.param == "postgresql"
    url = request.getfixturevalue("postgres").create_empty_schema() if is_postgres else None
    server = IsolatedServerProcess(tmp_path_factory.mktemp("server"), database_url=url)
    database = server.open_database()
    try:
        with server:
            owner = ResearcherHttpClient(server.url).sign_up(
                authentication.create_account(database, "owner")
            )
            yield Deployment(server, database, owner)
    finally:
        database.disconnect()


@pytest.fixture
def server(deployment):
    return deployment.server if deployment.server.process else deployment.server.start()


@pytest.fixture
def server_database(deployment):
    """The test's own connection to the server's database."""
    return deployment.database


@pytest.fixture
def researcher(deployment, server):
    return deployment.owner


@pytest.fixture
def study(server_database):
    yield create_serial_study(server_database)
    # Otherwise compacting these reports could fire a later test's fault injection trigger.
    for study in lifecycle.list_studies(server_database):
        lifecycle.delete_study(server_database, study.slug)
