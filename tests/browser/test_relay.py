"""The form of a survey with a relay, against real collector and relay processes."""

import base64
import math
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from survey.privacy.posterior_bound import compute_max_posterior_percent
from survey.privacy.shuffling import shuffled_epsilon
from survey.services import lifecycle
from survey.services.results import report_loader
from survey.web.respondent import assets
from tests.harness.chromium import expect_text, has_unload_warning
from tests.harness.factories import create_open_study, make_choice, make_yes_no
from tests.harness.processes import ServerProcess, wait_until
from tests.relay.factories import (
    RFC_9180_VECTOR,
    create_relay_study,
    make_channel_path,
    make_rfc_entry,
)

ENCRYPT_WITH_FIXED_KEY_SCRIPT = """async ([script, jwk, recipient, info, plaintext]) => {
  const curve = { name: "ECDH", namedCurve: "P-256" };
  const { d, ...point } = jwk;
  crypto.subtle.generateKey = async () => ({
    privateKey: await crypto.subtle.importKey("jwk", jwk, curve, false, ["deriveBits"]),
    publicKey: await crypto.subtle.importKey("jwk", point, curve, true, []),
  });
  const { concatBytes, createEncryptor, decodeHex, encodeHex } = await import(script);
  const encrypt = await createEncryptor(decodeHex(recipient), concatBytes(info));
  return encodeHex(await encrypt(concatBytes(plaintext)));
}"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("relayed")
    collector = ServerProcess(data_directory / "collector", workers=1)
    relay = ServerProcess(
        data_directory / "relay", ("relay", "--survey", f"{collector.url}/s/habits"), workers=1
    )
    database = collector.open_database()
    try:
        collector.spawn()
        public_key = re.search("Key: (.+)", relay.start().log_path.read_text())[1]
        collector.wait_until_healthy()
        yield SimpleNamespace(
            base_url=collector.url, relay=relay, public_key=public_key, database=database
        )
    finally:
        relay.kill()
        collector.kill()
        database.disconnect()


def open_and_fill_form(create_page, url):
    """Return a filled-in page, its requests during loading, and a live list of later requests."""
    page = create_page()
    requests = []
    page.context.on("request", lambda request: requests.append(request))
    page.goto(url)
    expect(page.locator("#locked")).to_be_hidden()
    load_requests = requests.copy()
    requests.clear()
    for question in page.locator("[data-question]").all():
        question.get_by_role("radio").first.check()
    return page, load_requests, requests


def send_and_expect_heading(page, heading="Thank you"):
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("heading", name=heading)).to_be_visible(timeout=20_000)


def test_browser_encryption_matches_the_rfc_9180_vector(servers, create_page):
    key_components = {
        "d": RFC_9180_VECTOR["skEm"],
        "x": RFC_9180_VECTOR["enc"][1:33],
        "y": RFC_9180_VECTOR["enc"][33:],
    }
    jwk = {"kty": "EC", "crv": "P-256"} | {
        name: base64.urlsafe_b64encode(value).decode().rstrip("=")
        for name, value in key_components.items()
    }
    page = create_page()
    page.goto(f"{servers.base_url}/health")
    script_url = f"/s/_/{assets.ASSET_VERSION}/hpke.js"
    arguments = [
        script_url,
        jwk,
        RFC_9180_VECTOR["pkRm"].hex(),
        RFC_9180_VECTOR["info"].decode(),
        list(RFC_9180_VECTOR["pt"]),
    ]
    assert page.evaluate(ENCRYPT_WITH_FIXED_KEY_SCRIPT, arguments) == make_rfc_entry().hex()


def test_reports_reach_the_collector_only_through_the_relay(servers, create_page):
    questions = make_yes_no(), make_choice(options=list("ABCDEFGHIJKL"))
    study = create_relay_study(
        servers.database, servers.public_key, *questions, batch=2, url=servers.relay.url
    )
    url = f"{servers.base_url}/s/habits"
    items = study.instrument.design.items
    wait_until(lambda: "Open" in servers.relay.log_path.read_text())

    reports = []
    entries = set()
    for _ in range(3):
        page, load_requests, later_requests = open_and_fill_form(create_page, url)
        send_and_expect_heading(page)
        assert all(request.url.startswith(servers.base_url) for request in load_requests)
        assert {request.url for request in later_requests} == {
            servers.relay.url + make_channel_path(study)
        }
        assert later_requests[-1].post_data_json.keys() == {"key", "entry"}
        assert not {"cookie", "referer"} & later_requests[-1].all_headers().keys()
        entries.add(later_requests[-1].post_data_json["entry"])
        assert page.locator("#message").text_content() == later_requests[-1].post_data
        receipt_rows = zip(
            study.instrument.variables, page.locator("#receipt dd").all(), strict=True
        )
        reports.append(
            [
                list(map(variable.labels.index, description.inner_text().split(" · ")))
                for variable, description in receipt_rows
            ]
        )
    # Each entry has its own ephemeral key, and all entries have the same length.
    assert len({entry[:130] for entry in entries}) == 3
    assert {len(entry) // 2 for entry in entries} == {81 + sum(item.size for item in items)}
    assert lifecycle.load_study(servers.database, "habits").received == 0

    late_page, _, _ = open_and_fill_form(create_page, url)
    lifecycle.close_study(servers.database, "habits")
    wait_until(lambda: lifecycle.load_study(servers.database, "habits").received == 3)
    assert list(report_loader.load_counts(servers.database, study).tallies[""].option_counts) == [
        sum(option in report[index] for report in reports)
        for index, item in enumerate(items)
        for option in range(item.options)
    ]
    send_and_expect_heading(late_page, "Your answers were not stored")
    expect_text(late_page, "This survey has closed.")


@pytest.mark.parametrize(
    ("local_epsilon", "batch_size", "is_stronger"), [(math.log(3), 1000, True), (3, 100, False)]
)
def test_shuffled_guarantee_is_stated_only_if_it_is_stronger(
    servers, create_page, run_cli, local_epsilon, batch_size, is_stronger
):
    slug = f"batch-{batch_size}"
    create_relay_study(
        servers.database,
        servers.public_key,
        make_yes_no(),
        batch=batch_size,
        url=servers.relay.url,
        slug=slug,
        epsilon=local_epsilon,
    )
    page = create_page()
    url = f"{servers.base_url}/s/{slug}"
    expected_epsilons = (
        [local_epsilon, shuffled_epsilon(local_epsilon, batch_size)]
        if is_stronger
        else [local_epsilon]
    )
    for page_url in (url, f"{url}/privacy"):
        page.goto(page_url)
        text = " ".join(page.locator("main").text_content().split())
        stated_percents = set(map(int, re.findall(r"at most (\d+) in 100 sure", text)))
        assert stated_percents == set(map(compute_max_posterior_percent, expected_epsilons))
        assert ("the batch holds real people" in text) == is_stronger
        assert "The union" in text
    assert "PASSED" in run_cli("verify", url).output


def test_unacknowledged_report_is_shown_as_unconfirmed_after_the_survey_closes(
    servers, create_page
):
    create_relay_study(
        servers.database, servers.public_key, make_yes_no(), url=servers.relay.url, slug="over"
    )
    page, _, _ = open_and_fill_form(create_page, f"{servers.base_url}/s/over")
    page.route(f"{servers.relay.url}/**", lambda route: route.abort())
    send_and_expect_heading(page, "Not sent yet")
    lifecycle.close_study(servers.database, "over")
    page.reload()
    expect_text(page, "We couldn't confirm that your answers arrived")
    assert not has_unload_warning(page)


def test_survey_without_a_relay_loads_no_encryption_script(servers, create_page):
    create_open_study(servers.database, slug="plain")
    page, load_requests, later_requests = open_and_fill_form(
        create_page, f"{servers.base_url}/s/plain"
    )
    send_and_expect_heading(page)
    assert not any("hpke" in request.url for request in load_requests)
    assert [request.url for request in later_requests] == [f"{servers.base_url}/s/plain/reports"]
