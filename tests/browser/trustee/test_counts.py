"""Counting with the trustee's file from disk: the review, the refusals and the ledger."""

import json
import math

import pytest
from playwright.sync_api import expect

from survey.privacy.dummies import Dummies
from survey.services.counting import responses
from tests.harness.chromium import (
    PHONE_VIEWPORT,
    RequestRecorder,
    assert_accessible,
    expect_text,
)
from tests.harness.trustee import TRUSTEE_PUBLIC_KEY
from tests.harness.trustee_page import (
    choose_request,
    confirm_count,
    count_with_trustee_file,
    enroll_trustee,
    save_download,
    unlock_trustee_file,
)

MARKUP_TITLE = "<img src=x> {date} & $& study"
# Of an envelope with one item.
ENVELOPE_BYTES = 163
# Holds a count at its last step, the response's HMAC, until `resumeCount` is called.
PAUSE_COUNT_SCRIPT = """() => {
    const sign = crypto.subtle.sign.bind(crypto.subtle);
    crypto.subtle.sign = async (algorithm, key, data) => {
        if (data[0] === "{".charCodeAt(0)) await new Promise((done) => window.resumeCount = done);
        return sign(algorithm, key, data);
    };
}"""


@pytest.fixture(scope="module")
def enrollment(chromium, tmp_path_factory):
    with chromium.new_context() as context:
        return enroll_trustee(context.new_page(), tmp_path_factory.mktemp("trustee"))


@pytest.fixture
def file_path(enrollment):
    return enrollment[0]


@pytest.fixture
def public_key(enrollment):
    return enrollment[1]


@pytest.fixture
def page(create_page, file_path):
    page = create_page(viewport=PHONE_VIEWPORT)
    unlock_trustee_file(page, file_path)
    return page


def write_edited_request(path, edit_body=bytes, **changes):
    line, _, body = path.read_bytes().partition(b"\n")
    edited_path = path.with_name("edited.request")
    header = json.dumps(json.loads(line) | changes).encode()
    edited_path.write_bytes(header + b"\n" + edit_body(body))
    return edited_path


def start_paused_count(page, request_path):
    page.evaluate(PAUSE_COUNT_SCRIPT)
    choose_request(page, request_path)
    confirm_count(page)
    page.wait_for_function("() => 'resumeCount' in window")


def test_count_with_a_stratum_of_one_is_accepted_and_uses_no_network(
    page, file_path, public_key, create_request, sqlite_database, tmp_path
):
    study, request_path = create_request(public_key, title=MARKUP_TITLE, epsilon=math.log(3))
    recorder = RequestRecorder(page)
    console_messages = []
    page.on("console", lambda message: console_messages.append(message.text))
    unlock_trustee_file(page, file_path)
    choose_request(page, request_path)
    expect(page.locator("dd")).to_have_text(
        [MARKUP_TITLE, "5", "1", "2", "1"]
        + ["At most 75% sure (ε = 1.1)"] * 2
        + ["At most 1 in 3,100,000"]
    )
    assert 1 / study.instrument.design.counted_items[0].dummies.failure_probability // 1e5 == 31
    expect(page.locator("#weak-warning")).to_be_hidden()
    expect(page.locator("#count")).to_be_disabled()
    page.check("#history-incomplete")
    expect_text(page, "Don't count here")
    expect(page.locator("#count")).to_be_disabled()
    page.check("#history-lost")
    page.dblclick("#count")
    response_path = save_download(page, "#save-response", tmp_path)
    assert response_path.name == "habits.response"
    count = responses.apply_response(sqlite_database, study, response_path.read_bytes())
    assert sorted(stratum.opened_count for stratum in count.strata) == [1, 4]
    assert [request.url for request in recorder.requests] == [file_path.as_uri()]
    assert console_messages == []
    assert_accessible(page)


def test_review_states_weak_protection(page, public_key, create_request):
    _, request_path = create_request(public_key)
    item = {"options": 2, "decay": math.log(3), "center": 15}
    failure_denominator = math.floor(1 / (2 * Dummies(0.5, 3).failure_probability))
    for items, expected_texts in [
        ([item] * 3, ["At most 75%", "At most 97%", "all of them together only weakly"]),
        ([item, item | {"options": 3, "decay": 1.5}], ["At most 96%", "at least one question"]),
        ([item, item | {"decay": 4.9}], ["at least one question"]),
        ([{"options": 3, "decay": 0.5, "center": 3}], [f"1 in {failure_denominator}", "too few"]),
    ]:
        body = bytes(81 + 82 * len(items))
        path = write_edited_request(request_path, lambda _, b=body: b, items=items, strata=[1])
        choose_request(page, path)
        for text in expected_texts:
            expect_text(page, text)
        page.click("#cancel")


def test_each_bad_request_has_its_message_and_records_nothing(
    page, public_key, create_request, tmp_path
):
    _, request_path = create_request(public_key)
    for changes, message in [
        ({"format": "other"}, "This is not a request"),
        ({"format": "ldp-survey count response 1"}, "This is a response"),
        ({"edit_body": lambda body: body[:-1]}, "cut short or altered"),
        ({"strata": [1] * 501}, "too large to count"),
        ({"items": [{"options": 2, "decay": 1e-300, "center": 9}]}, "cut short or altered"),
        ({"trustee_public_key": TRUSTEE_PUBLIC_KEY}, "for another key"),
        ({"edit_body": lambda body: body * 2, "strata": [5, 5]}, "the same report twice"),
    ]:
        choose_request(page, write_edited_request(request_path, **changes))
        expect_text(page, message)
    choose_request(page, write_edited_request(request_path, site_public_key=TRUSTEE_PUBLIC_KEY))
    confirm_count(page)
    expect_text(page, "No report in this request could be opened")

    oversized_path = tmp_path / "oversized.request"
    with oversized_path.open("wb") as file:
        file.truncate(250_000_001)
    page.evaluate("() => { delete Blob.prototype.arrayBuffer; }")
    choose_request(page, oversized_path)
    expect_text(page, "too large to count")
    expect_text(page, "no record of a count")


def test_ledger_repeats_a_response_and_refuses_a_counted_envelope(
    page, file_path, public_key, create_request, tmp_path
):
    _, request_path = create_request(public_key, title=MARKUP_TITLE)
    response = count_with_trustee_file(page, file_path, request_path).read_bytes()
    unlock_trustee_file(page, file_path)
    assert save_download(page, "#history button", tmp_path).read_bytes() == response
    choose_request(page, request_path)
    expect_text(page, "You already counted this request")
    assert save_download(page, "#save-response", tmp_path).read_bytes() == response
    page.click("#finish")
    later_path = write_edited_request(
        request_path, lambda body: bytes(ENVELOPE_BYTES) + body[-ENVELOPE_BYTES:], strata=[2]
    )
    choose_request(page, later_path)
    expect_text(page, f"you already counted in “{MARKUP_TITLE}”")

    _, other_path = create_request(public_key, slug="other")
    choose_request(page, other_path)
    expect(page.locator("#count")).to_be_visible()
    expect(page.locator("#history")).to_contain_text(MARKUP_TITLE)
    assert_accessible(page)


def test_dropped_request_with_a_garbage_envelope_is_counted_with_a_note(
    page, public_key, create_request
):
    _, request_path = create_request(public_key)
    path = write_edited_request(request_path, lambda body: body + bytes(ENVELOPE_BYTES), strata=[6])
    transfer = page.evaluate_handle(
        """(bytes) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "dropped.request"));
            return transfer;
        }""",
        list(path.read_bytes()),
    )
    page.dispatch_event(".drop-area", "drop", {"dataTransfer": transfer})
    confirm_count(page)
    expect_text(page, "were left out: 1.")


def test_reload_during_a_count_loses_nothing(
    page, file_path, public_key, create_request, sqlite_database
):
    study, request_path = create_request(public_key)
    start_paused_count(page, request_path)
    assert page.locator("#progress").evaluate("(bar) => bar.value") == 1
    page.reload()
    response_path = count_with_trustee_file(page, file_path, request_path)
    count = responses.apply_response(sqlite_database, study, response_path.read_bytes())
    assert sum(stratum.opened_count for stratum in count.strata) == 5


@pytest.mark.parametrize("is_same_request", [True, False])
def test_two_tabs_release_only_one_response(
    page, file_path, public_key, create_request, tmp_path, is_same_request
):
    _, request_path = create_request(public_key)
    first_path = request_path if is_same_request else write_edited_request(request_path, strata=[5])
    start_paused_count(page, first_path)
    other_tab = page.context.new_page()
    response = count_with_trustee_file(other_tab, file_path, request_path).read_bytes()
    page.evaluate("resumeCount()")
    if is_same_request:
        assert save_download(page, "#save-response", tmp_path).read_bytes() == response
    else:
        expect_text(page, "so it is refused")
        expect(page.locator("#history li")).to_have_count(1)


@pytest.mark.parametrize("failing_step", ["open", "commit"])
def test_no_response_is_released_if_the_ledger_fails(
    page, public_key, create_request, failing_step
):
    _, request_path = create_request(public_key)
    if failing_step == "open":
        page.evaluate("() => { delete window.indexedDB; }")
        choose_request(page, request_path)
    else:
        page.evaluate(
            """() => {
                const add = IDBObjectStore.prototype.add;
                IDBObjectStore.prototype.add = function (...parameters) {
                    const request = add.apply(this, parameters);
                    request.onsuccess = () => this.name === "responses" && this.transaction.abort();
                    return request;
                };
            }"""
        )
        choose_request(page, request_path)
        confirm_count(page)
    expect_text(page, "can't keep the record of past counts")
    expect(page.locator("#save-response")).to_be_hidden()
    expect(page.locator("#history li")).to_have_count(0)
