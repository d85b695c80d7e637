"""The shipped nginx configuration, in front of a real server, over HTTPS and under a prefix."""

import datetime
import html
import http.client
import ipaddress
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from survey.services import lifecycle
from survey.storage.database import Database
from tests.harness.factories import make_report_body
from tests.harness.flask_client import PASSWORD
from tests.harness.http_client import ResearcherHttpClient
from tests.harness.load_generator import (
    create_serial_study,
    load_stored_serials,
    make_serial_report,
    send_on_connection,
)
from tests.harness.processes import ServerProcess, find_free_port, require_program, wait_until

SHIPPED_CONFIG_PATH = Path(__file__).parents[2] / "deploy" / "nginx.conf"
RATE_LIMIT = 3
# Enables verbose logging, so that only the shipped file keeps respondents out of the logs.
MAIN_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log info;
events {}
http {
    access_log access.log;
    gzip on;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    include site.conf;
}
"""


@dataclass
class NginxDeployment:
    directory: Path
    port: int
    plain_port: int
    ssl_context: ssl.SSLContext
    server: ServerProcess
    database: Database

    @property
    def url(self):
        return self.server.settings["public_url"]

    def send_request(self, path, body=None, headers=None, source_address="127.0.0.1"):
        connection = http.client.HTTPSConnection(
            "127.0.0.1",
            self.port,
            timeout=30,
            source_address=(source_address, 0),
            context=self.ssl_context,
        )
        with closing(connection):
            return send_on_connection(connection, path, body, headers)


def write_certificate(directory):
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    hour = datetime.timedelta(hours=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - hour, now + hour)
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (directory / "fullchain.pem").write_bytes(certificate.public_bytes(pem))
    (directory / "privkey.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return ssl.create_default_context(cafile=directory / "fullchain.pem")


def write_configuration(directory, port, plain_port, upstream_port):
    text = SHIPPED_CONFIG_PATH.read_text()
    for original, replacement in {
        "listen 80": f"listen 127.0.0.1:{plain_port}",
        "listen [::]:80": f"listen 127.0.0.2:{plain_port}",
        "listen 443": f"listen 127.0.0.1:{port}",
        "listen [::]:443": f"listen 127.0.0.2:{port}",
        "127.0.0.1:8000;": f"127.0.0.1:{upstream_port};",
        "/etc/letsencrypt/live/example.org": str(directory),
    }.items():
        assert original in text
        text = text.replace(original, replacement)
    (directory / "site.conf").write_text(text)
    (directory / "nginx.conf").write_text(MAIN_CONFIGURATION)


@pytest.fixture(scope="module")
def nginx_deployment(tmp_path_factory):
    nginx = require_program(
        "nginx", shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    )
    directory = tmp_path_factory.mktemp("nginx")
    port = find_free_port()
    plain_port = find_free_port()
    settings = {"public_url": f"https://127.0.0.1:{port}/survey", "trusted_proxies": 1}
    with ExitStack() as stack:
        server = stack.enter_context(
            ServerProcess(directory / "app", rate_limit=RATE_LIMIT, **settings)
        )
        database = server.open_database()
        stack.callback(database.disconnect)
        ssl_context = write_certificate(directory)
        write_configuration(directory, port, plain_port, server.port)
        with (directory / "output.log").open("wb") as output:
            command = [nginx, "-p", directory, "-c", "nginx.conf"]
            process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
        stack.callback(process.kill)
        deployment = NginxDeployment(directory, port, plain_port, ssl_context, server, database)

        def is_healthy():
            assert process.poll() is None, (directory / "output.log").read_text()
            with suppress(ConnectionRefusedError):
                return deployment.send_request("/survey/health").status == 200

        wait_until(is_healthy)
        (token,) = re.findall(rf"{deployment.url}/welcome/(\w+)", server.log_path.read_text())
        ResearcherHttpClient(deployment.url, ssl_context).sign_up(token)
        yield deployment


@pytest.fixture
def site(nginx_deployment):
    if nginx_deployment.server.process is None:
        nginx_deployment.server.start()
    return nginx_deployment


@pytest.fixture
def signed_in_client(site):
    researcher = ResearcherHttpClient(site.url, site.ssl_context)
    home_page = researcher.submit("/login", sign_in_name="owner", sign_in_password=PASSWORD)
    assert home_page.url == f"{site.url}/"
    return researcher


def extract_links(page):
    """Return a dict from each absolute URL in `page` to the attribute that contains it."""
    matches = re.findall(r'\b(href|src|action)="([^"#]+)', page.text)
    return {
        urljoin(page.url, html.unescape(url)): attribute
        for attribute, url in matches
        if url[:5] != "data:"
    }


def test_survey_workflow_works_and_all_links_keep_path_prefix(site, signed_in_client):
    builder_page = signed_in_client.submit("/new", start="wellbeing")
    share_page = signed_in_client.submit("/surveys/wellbeing/open")
    assert f"{site.url}/s/wellbeing" in share_page.text
    form_page = ResearcherHttpClient(site.url, site.ssl_context).fetch("/s/wellbeing")
    assert "Set-Cookie" not in form_page.headers
    body = make_report_body(lifecycle.load_study(site.database, "wellbeing"))
    assert site.send_request("/survey/s/wellbeing/reports", body).status == 204
    estimates = signed_in_client.fetch("/surveys/wellbeing/estimates.csv").text
    assert ",everyone,1," in estimates

    pages = [
        signed_in_client.fetch("/"),
        builder_page,
        share_page,
        form_page,
        signed_in_client.fetch("/surveys/wellbeing/"),
    ]
    attributes_by_url = {
        url: attribute for page in pages for url, attribute in extract_links(page).items()
    }
    assert len(attributes_by_url) > 15
    for url, attribute in attributes_by_url.items():
        assert url.startswith(f"{site.url}/")
        if attribute != "action":
            with signed_in_client.open(url.removeprefix(site.url)) as response:
                assert urlsplit(response.url).path != "/survey/login"


def test_session_cookie_is_secure_and_scoped_to_path_prefix(site, signed_in_client):
    response = site.send_request("/survey/login")
    _, *flags = response.headers["Set-Cookie"].split("; ")
    assert set(flags) == {"Secure", "HttpOnly", "Path=/survey", "SameSite=Lax"}
    assert response.headers["Strict-Transport-Security"] == "max-age=31536000"
    assert [(cookie.secure, cookie.path) for cookie in signed_in_client.cookies] == [
        (True, "/survey")
    ]


def test_redirects_ignore_spoofed_host_headers(site):
    spoofed_headers = {"Host": "elsewhere.example", "X-Forwarded-Host": "elsewhere.example"}
    for path in ("/survey/account", "/survey/surveys/wellbeing"):
        location = site.send_request(path, headers=spoofed_headers).headers["Location"]
        assert urljoin(site.url, location).startswith(f"{site.url}/")
    with closing(http.client.HTTPConnection("127.0.0.1", site.plain_port)) as http_connection:
        location = send_on_connection(
            http_connection, "/survey/s/x?a=b", headers=spoofed_headers
        ).headers["Location"]
    assert location == "https://example.org/survey/s/x?a=b"


def test_oversized_body_gets_413_from_app_not_nginx(site):
    response = site.send_request("/survey/login", b" " * 7_000_000)
    assert response.status == 413
    assert "The limit here is 500,000 bytes." in response.text


def test_rate_limit_ignores_spoofed_forwarded_address(site):
    study = create_serial_study(site.database)

    def post_serial_report(serial, source_address):
        spoofed_headers = {"X-Forwarded-For": f"127.0.1.{serial}"}
        return site.send_request(
            f"/survey/s/{study.slug}/reports",
            make_serial_report(study, serial),
            spoofed_headers,
            source_address,
        )

    assert [post_serial_report(serial, "127.0.0.5").status for serial in range(5)] == [
        204,
        204,
        204,
        429,
        429,
    ]
    assert post_serial_report(5, "127.0.0.6").status == 204
    assert load_stored_serials(site.database, study) == [0, 1, 2, 5]


def test_nginx_logs_no_respondent_data_even_on_errors(site):
    study = create_serial_study(site.database)
    address = "127.0.0.77"

    def fetch_status(path, body=None):
        return site.send_request(
            f"{path}?PID=panelist", body, {"User-Agent": "Quokka"}, address
        ).status

    assert fetch_status(f"/survey/s/{study.slug}") == 200
    assert fetch_status(f"/survey/s/{study.slug}/reports", make_serial_report(study, 1)) == 204
    assert fetch_status(f"/survey/s/{study.slug}/reports", b" " * 64_001) == 413
    assert fetch_status("/survey/s/missing") == fetch_status("/outside") == 404
    for port in (site.port, site.plain_port):
        for text in (b"GET /?PID=panelist HTTP/1.0\r\n\r\n", b"Quokka\r\n", b"\x16\x03\x01\0\1?"):
            with socket.create_connection(("127.0.0.1", port), 30, (address, 0)) as client:
                client.sendall(text)
                with suppress(OSError):
                    client.shutdown(socket.SHUT_WR)
                    client.recv(1000)
    site.server.kill()
    assert fetch_status(f"/survey/s/{study.slug}/reports", make_serial_report(study, 2)) == 502

    contents_by_path = {
        file: file.read_bytes() for file in site.directory.rglob("*") if file.is_file()
    }
    assert contents_by_path[site.directory / "access.log"] == b""
    assert b"nginx/" in contents_by_path[site.directory / "error.log"]
    for file, content in contents_by_path.items():
        assert not re.search(rb"127\.0\.0\.77|Quokka|panelist", content), file
