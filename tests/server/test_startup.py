"""Start-up and shutdown of `survey serve` and `survey demo`."""

import re
import signal
import socket
import subprocess
import urllib.error

import pytest

from tests.harness.factories import create_open_study
from tests.harness.fault_injection import execute_sql
from tests.harness.http_client import ResearcherHttpClient
from tests.harness.load_generator import send_request
from tests.harness.processes import SURVEY_EXECUTABLE, ServerProcess, build_environment


def read_directory_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_serve_prints_single_use_link_and_binds_only_loopback(tmp_path):
    with ServerProcess(tmp_path) as server:
        startup_log = server.log_path.read_text()
        (token,) = re.findall(rf"{server.url}/welcome/(\w+)", startup_log)
        assert ResearcherHttpClient(server.url).fetch("/").url.startswith(f"{server.url}/login")
        ResearcherHttpClient(server.url).sign_up(token)
        with pytest.raises(urllib.error.HTTPError, match="400") as error_info:
            ResearcherHttpClient(server.url).fetch(f"/welcome/{token}")
        error_info.value.close()

        # A server bound to all interfaces would accept this connection too.
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", server.port))
        data_directory = server.settings["data_dir"]
        assert data_directory.stat().st_mode & 0o777 == 0o700
        assert {path.stat().st_mode & 0o777 for path in data_directory.glob("*.sqlite3*")} == {
            0o600
        }

        server.process.terminate()
        assert server.process.wait(30) == 0
        assert server.log_path.read_text() == startup_log


def test_demo_prints_two_links_and_does_not_modify_real_data(
    tmp_path, sqlite_database, monkeypatch
):
    create_open_study(sqlite_database)
    sqlite_database.disconnect()
    data_directory, temporary_directory = tmp_path / "data", tmp_path / "scratch"
    original_files = read_directory_files(data_directory)
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    settings = {
        "database_url": f"sqlite:///{data_directory}/survey.sqlite3",
        "public_url": "https://example.org/real",
    }

    with ServerProcess(tmp_path, ("demo",), **settings) as demo:
        startup_log = demo.log_path.read_text()
        form_path, dashboard_path = re.findall(rf"{demo.url}(/\S+)", startup_log)
        assert "simulated" in send_request(demo, form_path).text
        page = ResearcherHttpClient(demo.url).fetch(dashboard_path)
        assert page.url.startswith(f"{demo.url}/surveys/demo")
        assert "simulated" in page.text.lower()
        assert send_request(demo, "/s/habits").status == 404

        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait(30) == 0
        assert demo.log_path.read_text() == startup_log
    assert read_directory_files(data_directory) == original_files
    assert list(temporary_directory.iterdir()) == []


def test_serve_rejects_database_from_newer_release_with_clear_error(database, settings):
    execute_sql(database, "UPDATE alembic_version SET version_num = '9999'")
    result = subprocess.run(
        [SURVEY_EXECUTABLE, "serve", "--port", "0"],
        env=build_environment(data_dir=settings.data_dir, database_url=settings.database_url),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    assert result.stdout == ""
    assert re.fullmatch(
        r"Error: .* format 9999, from a newer release; .* Upgrade ldp-survey\. .*\n", result.stderr
    )
    with database.begin_read() as connection:
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").all() == [("9999",)]
