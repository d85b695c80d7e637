import pytest

from survey.common.ip_concentration import CONCENTRATION_THRESHOLD_REPORTS
from survey.services import lifecycle
from tests.harness.factories import create_open_study, make_report_body

pytestmark = pytest.mark.parametrize("database_url", [None])


def post_reports(client, study, peer_address, forwarded_addresses):
    for address in forwarded_addresses:
        response = client.post(
            "/s/habits/reports",
            json=make_report_body(study),
            headers={"X-Forwarded-For": address},
            environ_base={"REMOTE_ADDR": peer_address},
        )
        assert response.status_code == 204


@pytest.mark.parametrize(
    ("peer_address", "client_count", "expected_concentrated_count"),
    [
        ("127.0.0.1", CONCENTRATION_THRESHOLD_REPORTS, 0),
        ("172.17.0.1", CONCENTRATION_THRESHOLD_REPORTS, 0),
        ("127.0.0.1", 1, CONCENTRATION_THRESHOLD_REPORTS),
        ("203.0.113.9", CONCENTRATION_THRESHOLD_REPORTS, CONCENTRATION_THRESHOLD_REPORTS),
    ],
)
def test_forwarded_address_is_trusted_only_from_internal_peer(
    client, database, peer_address, client_count, expected_concentrated_count
):
    addresses = [
        f"192.0.2.{index % client_count}" for index in range(CONCENTRATION_THRESHOLD_REPORTS)
    ]
    post_reports(client, create_open_study(database), peer_address, addresses)
    assert lifecycle.load_study(database, "habits").crowded == expected_concentrated_count


def test_undeclared_proxy_is_logged_once_without_an_address(client, database, caplog):
    study = create_open_study(database)
    client.post("/s/habits/reports", json=make_report_body(study))
    assert caplog.messages == []
    post_reports(client, study, "127.0.0.1", ["192.0.2.1", "192.0.2.2"])
    (message,) = caplog.messages
    assert "SURVEY_TRUSTED_PROXIES" in message
    assert "192.0.2" not in message
