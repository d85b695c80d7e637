from types import SimpleNamespace

import pytest
from werkzeug.wrappers import Request

from survey.relay import relay_store
from survey.relay.app import create_relay_app
from survey.relay.forwarder import Forwarder
from survey.services import lifecycle
from survey.settings import Settings
from tests.harness.flask_client import SiteClient, make_site_app
from tests.harness.processes import serve_on_loopback
from tests.relay import factories


@pytest.fixture
def collector(sqlite_database, tmp_path):
    """The real site on loopback. Set `intercept(request, forward)` to alter its responses."""
    site_client = SiteClient(make_site_app(Settings(data_dir=tmp_path / "data"), sqlite_database))
    state = SimpleNamespace(requests=[], batches=[], intercept=lambda request, forward: forward())

    @Request.application
    def proxy_request(request):
        body = request.get_data()
        headers = dict(request.headers)
        state.requests.append(request)
        if request.path.endswith("/batches"):
            state.batches.append(body)
        return state.intercept(
            request,
            lambda: site_client.open(
                request.path, method=request.method, data=body, headers=headers
            ),
        )

    state.count_received = lambda: lifecycle.load_study(sqlite_database, "habits").received
    with serve_on_loopback(proxy_request) as state.origin:
        state.survey_url = f"{state.origin}/s/habits"
        yield state


class RelayHarness:
    """A relay with no background thread. The test runs each forwarder step itself."""

    def __init__(self, data_directory, survey_url, **settings):
        self.settings = Settings(data_dir=data_directory, **settings)
        self.survey_url = survey_url
        self.database = relay_store.open_database(self.settings)
        self.forwarder = Forwarder(self.database, {survey_url})
        self.public_key = self.forwarder.public_key
        self.client = SiteClient(create_relay_app(self.settings, self.database, {survey_url}))

    def run_forwarder_step(self):
        return self.forwarder.sync_survey(self.survey_url)

    def post_entry(self, study, body=None, **options):
        return self.client.post(
            factories.make_channel_path(study),
            json=body or factories.make_entry_body(study),
            **options,
        )

    def post_entries(self, study, count):
        bodies = [factories.make_entry_body(study) for _ in range(count)]
        assert {self.post_entry(study, body).status_code for body in bodies} == {204}
        return bodies

    def read_data_files(self):
        return b"".join(path.read_bytes() for path in self.settings.data_dir.iterdir())


@pytest.fixture
def start_relay(tmp_path, collector):
    """A function that starts a relay. Each call is a restart on the same data directory."""
    relays = []

    def create_relay(survey_url=collector.survey_url, **settings):
        relays.append(RelayHarness(tmp_path / "relay", survey_url, **settings))
        return relays[-1]

    yield create_relay
    for relay in relays:
        relay.database.disconnect()


@pytest.fixture
def relay(start_relay):
    return start_relay()


@pytest.fixture
def study(sqlite_database, relay):
    """An open study with a batch size of 3, which the relay has already fetched."""
    study = factories.create_relay_study(sqlite_database, relay.public_key)
    relay.run_forwarder_step()
    return study
