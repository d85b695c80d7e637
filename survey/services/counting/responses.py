"""Authenticate a trustee's response, decrypt its entries, and store the counts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sqlalchemy import Connection

from survey.common.hpke import SurveyKeyPair
from survey.errors import SurveyError
from survey.questionnaire.collection_modes.trustee import ENTRY_BYTES
from survey.questionnaire.instrument.strata import Stratum
from survey.services import lifecycle
from survey.services.counting import file_formats
from survey.services.counting.file_formats import CountResponse
from survey.storage.database import Database
from survey.storage.repositories import count_requests, envelopes, site_metadata
from survey.storage.repositories.count_requests import CountRequest
from survey.storage.repositories.studies import Study


class AlreadyCountedError(SurveyError):
    """Raised for a response whose counts are already stored. Nothing is wrong, or changed."""


def apply_response(database: Database, study: Study, content: bytes) -> CountRequest:
    """Store the counts in the response file `content`, and return its request, now counted.

    Decryption holds no lock. One transaction then stores the counts and erases the envelopes, so
    an error or a crash changes nothing, and the same file can be uploaded again.
    """
    if not (study.survey.trustee and study.relay_secret):
        raise SurveyError(f"“{study.slug}” has no trustee, or has not opened.")
    response = file_formats.parse_response(content)
    with database.begin_read() as connection:
        request = _require_answerable_request(connection, study, response.header.request)
        digests = count_requests.read_digests(connection, study.id, request.id)
    key_pair = SurveyKeyPair(study.relay_secret)
    trustee_key = bytes.fromhex(study.survey.trustee.public_key)
    file_formats.authenticate_response(content, key_pair, trustee_key)
    _check_entry_counts(study, request, response)
    counted_strata = list(_count_entries(study, key_pair, request, response))

    with lifecycle.lock_study(database, study.slug) as (connection, locked_study):
        # Meanwhile another upload may have won, or a restore may have replaced the study's rows.
        current = _require_answerable_request(connection, locked_study, request.id)
        if current.strata != request.strata or envelopes.erase_envelopes(
            connection, locked_study.id, digests
        ) != len(digests):
            raise SurveyError(
                f"Request {request.number} changed, or some of its reports were counted. "
                "Nothing was changed."
            )
        request = replace(current, state="counted", strata=tuple(counted_strata))
        count_requests.save_request(connection, locked_study.id, request, digests)
        count_requests.supersede_overlapping_requests(connection, locked_study.id, digests)
        # The erased envelopes would otherwise stay in the database's free pages.
        site_metadata.request_file_rewrite(connection)
    return request


def describe_count(request: CountRequest) -> Iterator[str]:
    """Yield sentences on how many of the counted `request`'s reports could be used."""
    opened_count = sum(stratum.opened_count for stratum in request.strata)
    yield f"Request {request.number} is counted: {opened_count:,} report(s) are now in the results."
    if unopened_count := request.envelope_count - opened_count:
        yield f"The trustee could not open {unopened_count:,} more."
    if unreadable_count := sum(sum(stratum.unreadable_counts) for stratum in request.strata):
        yield f"{unreadable_count:,} answer(s) were unreadable, and are left out."


def _require_answerable_request(
    connection: Connection, study: Study, request_id: str
) -> CountRequest:
    requests = count_requests.list_requests(connection, study.id)
    request = next((request for request in requests if request.id == request_id), None)
    if request is None:
        raise SurveyError(
            f"This is the response to a request with the id "
            f"{request_id[: count_requests.SHORT_ID_DIGITS]}, and “{study.slug}” has none. "
            "It may be for another survey. If you have restored a backup from before the request, "
            "make the request again with the same choices, and then upload this."
        )
    if request.state == "counted":
        raise AlreadyCountedError(f"The response to request {request.number} is already counted.")
    if request.state == "superseded":
        raise SurveyError(
            f"Some reports of request {request.number} were counted in another request. Counting "
            "them twice would weaken their protection, so this response can't be used. Delete it."
        )
    return request


def _check_entry_counts(study: Study, request: CountRequest, response: CountResponse) -> None:
    """Raise SurveyError unless the protocol could have produced these numbers of entries."""
    items = study.instrument.design.counted_items
    summaries = response.header.strata
    is_valid = len(summaries) == len(request.strata) and all(
        summary.opened <= stratum.envelope_count
        and len(summary.entries) == len(items)
        and all(
            0 <= count - summary.opened <= 2 * item.dummies.center * item.option_count
            for count, item in zip(summary.entries, items, strict=True)
        )
        for summary, stratum in zip(summaries, request.strata, strict=True)
    )
    if not is_valid:
        raise SurveyError(
            f"This response does not fit the strata of request {request.number}. Check the "
            "trustee's file with `survey verify`."
        )


def _count_entries(
    study: Study, key_pair: SurveyKeyPair, request: CountRequest, response: CountResponse
) -> Iterator[Stratum]:
    """Yield each stratum of `request` with its counts. An invalid entry costs only itself."""
    items = study.instrument.design.counted_items
    end = 0
    for stratum, summary in zip(request.strata, response.header.strata, strict=True):
        option_counts = []
        for index, (item, entry_count) in enumerate(zip(items, summary.entries, strict=True)):
            info = file_formats.build_entry_info(study.instrument.fingerprint, index)
            start, end = end, end + entry_count * ENTRY_BYTES
            plaintexts = Counter(
                key_pair.decrypt(bytes(response.entries[offset : offset + ENTRY_BYTES]), info)
                for offset in range(start, end, ENTRY_BYTES)
            )
            option_counts.append(
                tuple(plaintexts[bytes([option])] for option in range(item.option_count))
            )
        yield replace(
            stratum,
            opened_count=summary.opened,
            option_counts=tuple(option_counts),
            unreadable_counts=tuple(
                total - sum(counts)
                for total, counts in zip(summary.entries, option_counts, strict=True)
            ),
        )
