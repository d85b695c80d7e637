"""Split a study's uncounted envelopes into strata, and write the request for the trustee."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from survey.common.labels import find_label_index
from survey.errors import ConfirmationRequiredError, SurveyError
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.report_encoding import build_item_mask
from survey.questionnaire.instrument.strata import MAX_STRATA, Stratum, resolve_stratifiers
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL
from survey.services import lifecycle
from survey.services.counting import file_formats
from survey.storage.database import Database
from survey.storage.repositories import count_requests, envelopes, tombstones
from survey.storage.repositories.count_requests import CountRequest
from survey.storage.repositories.studies import Study

# The part of a request's entries that may be dummies. Reports past the rest wait for another count.
MAX_DUMMIES = 400_000
CANCELLATION_ADVICE = (
    "Its reports are kept. Ask the trustee not to answer it. If they already have, use that "
    "response."
)
CANCELLED_REQUEST_WARNING = (
    "Its response is still accepted. But the trustee must refuse it if they have answered another "
    "request for any of its reports."
)


@dataclass(frozen=True)
class CountPlan:
    """The strata that a request would have, and the digests of their envelopes in that order."""

    strata: tuple[Stratum, ...]
    digests: Sequence[bytes]


def count_waiting_reports(database: Database, study: Study) -> dict[str, int]:
    """Return the number of uncounted reports by audience, in survey order and by display name."""
    with database.begin_read() as connection:
        counts = envelopes.count_waiting_envelopes(connection, study.id)
    names = (*study.survey.audiences, "")
    return {name or NO_AUDIENCE_LABEL: counts[name] for name in names if name in counts}


def list_requests(database: Database, study: Study) -> list[CountRequest]:
    with database.begin_read() as connection:
        return count_requests.list_requests(connection, study.id)


def require_request(connection: Connection, study: Study, number: int) -> CountRequest:
    for request in count_requests.list_requests(connection, study.id):
        if request.number == number:
            return request
    raise SurveyError(f"“{study.slug}” has no request {number}.")


def check_countable(study: Study) -> None:
    """Raise SurveyError unless `study` has a trustee and has opened."""
    if not study.survey.trustee:
        raise SurveyError(f"“{study.slug}” has no trustee, so there is nothing to count.")
    if study.state == "draft":
        raise SurveyError(f"“{study.slug}” is a draft, so there is nothing to count yet.")


def compute_max_reports(instrument: Instrument) -> int:
    return (file_formats.MAX_ENTRIES - MAX_DUMMIES) // len(instrument.design.counted_items)


def compute_max_strata(instrument: Instrument) -> int:
    items = instrument.design.counted_items
    dummy_count = sum(item.option_count * item.dummies.center for item in items)
    return min(MAX_STRATA, MAX_DUMMIES // dummy_count)


def describe_excess_strata(instrument: Instrument, stratum_count: int) -> str:
    return (
        f"This count would have {stratum_count:,} strata, and the maximum for this survey is "
        f"{compute_max_strata(instrument):,}. Split it by fewer questions, or count fewer "
        "audiences."
    )


def mask_report(report: bytes, mask: bytes) -> bytes:
    """Return the packed `report` with only the bits that are set in `mask`."""
    return (int.from_bytes(report) & int.from_bytes(mask)).to_bytes(len(report))


def list_reports_to_count(
    database: Database, study: Study, audiences: Collection[str] | None
) -> list[tuple[bytes, str, bytes]]:
    """Return the digest, audience and background report of the envelopes for one request.

    None means all audiences. Raise SurveyError if no envelope is waiting.
    """
    check_countable(study)
    stored_names = (*study.survey.audiences, "")
    labels = (*study.survey.audiences, NO_AUDIENCE_LABEL)
    selected_names = [
        stored_names[find_label_index(labels, label, "audience")]
        for label in (labels if audiences is None else audiences)
    ]
    with database.begin_read() as connection:
        rows = envelopes.list_waiting_reports(
            connection, study.id, selected_names, compute_max_reports(study.instrument)
        )
    if not rows:
        scope = "" if audiences is None else " in the chosen audiences"
        raise SurveyError(f"No reports{scope} are waiting to be counted.")
    return rows


def plan_count(
    database: Database,
    study: Study,
    audiences: Collection[str] | None = None,
    stratifiers: Collection[str] | None = None,
) -> CountPlan:
    """Return the strata of the uncounted reports of `audiences`, split by `stratifiers`.

    None means all audiences, and the questions that the survey's `[results]` use.
    """
    instrument = study.instrument
    rows = list_reports_to_count(database, study, audiences)
    item_indices = resolve_stratifiers(instrument, stratifiers)
    mask = build_item_mask(instrument, item_indices).tobytes()
    # Rows come by digest, so the order of the strata tells the trustee nothing of their labels.
    digests_by_key: dict[tuple[str, bytes], list[bytes]] = defaultdict(list)
    for digest, audience, report in rows:
        digests_by_key[audience, mask_report(report, mask)].append(digest)
    if len(digests_by_key) > compute_max_strata(instrument):
        raise SurveyError(describe_excess_strata(instrument, len(digests_by_key)))
    return CountPlan(
        tuple(
            Stratum(audience, item_indices, background_report.hex(), len(digests))
            for (audience, background_report), digests in digests_by_key.items()
        ),
        [digest for digests in digests_by_key.values() for digest in digests],
    )


def create_request(
    database: Database,
    study: Study,
    audiences: Collection[str] | None = None,
    stratifiers: Collection[str] | None = None,
    confirm: Callable[[ConfirmationRequiredError], bool] = lambda _: False,
) -> CountRequest:
    """Store a request for `plan_count`'s strata, and return it. The same choice gives the same one.

    `confirm` is asked if the trustee may already have opened some of its envelopes.
    """
    plan = plan_count(database, study, audiences, stratifiers)
    title = study.survey.title
    file_hash = hashlib.sha256()
    with database.begin_read() as connection:
        for piece in _encode_request(connection, study, title, plan):
            file_hash.update(piece)
        request_id = file_hash.hexdigest()
        earlier_requests = count_requests.list_requests(connection, study.id)
        warnings = [
            *map(_describe_conflict, _list_conflicts(connection, study, request_id, plan)),
            *_list_deleted_request_warnings(connection, study, request_id, earlier_requests),
        ]
    _check_earlier_stratifiers(study, plan, earlier_requests)
    if warnings and not confirm(warning := ConfirmationRequiredError(warnings, [])):
        raise warning

    with lifecycle.lock_study(database, study.slug) as (connection, locked_study):
        requests = count_requests.list_requests(connection, study.id)
        same_request = next((request for request in requests if request.id == request_id), None)
        if (
            locked_study.id != study.id
            or (same_request and not same_request.is_answerable)
            # A double click may have stored this very request meanwhile.
            or [r for r in requests if r.id != request_id]
            != [r for r in earlier_requests if r.id != request_id]
        ):
            raise SurveyError("Someone changed this survey's counts just now. Look, and try again.")
        number = 1 + max((request.number for request in requests), default=0)
        request = CountRequest(request_id, number, "pending", title, plan.strata)
        if same_request:
            # The file is the same, so both choices of stratifiers split the reports alike.
            strata = tuple(map(_merge_stratifiers, same_request.strata, plan.strata))
            request = replace(same_request, state="pending", strata=strata)
        count_requests.save_request(connection, study.id, request, plan.digests)
    return request


def read_request_file(database: Database, study: Study, number: int) -> bytes:
    """Return the file of a pending or cancelled request. It is the same every time."""
    with database.begin_read() as connection:
        request = require_request(connection, study, number)
        if not request.is_answerable:
            raise SurveyError(
                f"Reports of request {number} have been counted, so it can't be sent again."
            )
        digests = count_requests.read_digests(connection, study.id, request.id)
        plan = CountPlan(request.strata, digests)
        return b"".join(_encode_request(connection, study, request.title, plan))


def cancel_request(database: Database, study: Study, number: int) -> None:
    """Allow other requests for this one's reports. Its own response is still accepted."""
    with lifecycle.lock_study(database, study.slug) as (connection, locked_study):
        request = require_request(connection, locked_study, number)
        if not request.is_answerable:
            raise SurveyError(f"Reports of request {number} have been counted already.")
        count_requests.set_request_state(connection, locked_study.id, request.id, "cancelled")


def _encode_request(
    connection: Connection, study: Study, title: str, plan: CountPlan
) -> Iterator[bytes]:
    def iter_contents() -> Iterator[bytes]:
        for row in envelopes.iter_envelopes(connection, study.id, plan.digests):
            if row.envelope is None:
                raise SurveyError("Someone counted these reports just now. Look, and try again.")
            yield row.envelope

    return file_formats.encode_request(study, title, plan.strata, iter_contents())


def _list_conflicts(
    connection: Connection, study: Study, request_id: str, plan: CountPlan
) -> list[CountRequest]:
    """Return the other cancelled requests for `plan`'s envelopes. Raise if one is pending."""
    overlapping = count_requests.list_overlapping_requests(connection, study.id, plan.digests)
    conflicts = [request for request in overlapping if request.id != request_id]
    for request in conflicts:
        if request.state == "pending":
            raise SurveyError(
                f"Request {request.number} already asks the trustee to count some of these "
                "reports. Upload its response, or cancel it first."
            )
    return conflicts


def _describe_conflict(request: CountRequest) -> str:
    return (
        f"Some of these reports were in request {request.number}, which was cancelled. If the "
        "trustee answered it, they must refuse this one, because a report is opened only "
        "once. In that case, ask them for that response, and upload it."
    )


def _list_deleted_request_warnings(
    connection: Connection, study: Study, request_id: str, requests: Sequence[CountRequest]
) -> list[str]:
    """Return a warning if the study was restored without requests that it had when deleted."""
    tombstone = tombstones.find_tombstone(connection, "requests", study.edition) or {"ids": []}
    if set(tombstone["ids"]) <= {request_id, *(request.id for request in requests)}:
        return []
    return [
        "Before this survey was deleted and restored, the trustee had a request that the backup "
        "lacks. If they counted any of these reports then, they must refuse this request. "
        "Restore a later backup if you have one."
    ]


def _check_earlier_stratifiers(
    study: Study, plan: CountPlan, requests: Sequence[CountRequest]
) -> None:
    """Raise SurveyError if `plan` omits a stratifier of a count that results pool with it.

    A breakdown needs every pooled stratum to be split, so one late report could remove it for all.
    """
    audiences = {stratum.audience for stratum in plan.strata}
    earlier_indices = {
        index
        for request in requests
        if request.state == "counted"
        or (request.state == "pending" and audiences.isdisjoint(s.audience for s in request.strata))
        for stratum in request.strata
        if stratum.audience in audiences or not study.survey.waves
        for index in stratum.item_indices
    }
    if missing_indices := earlier_indices.difference(plan.strata[0].item_indices):
        name = study.instrument.variables[min(missing_indices)].name
        raise SurveyError(
            f"An earlier count was split by “{name}”, and results add the counts together. Split "
            "this one by it too, or that breakdown would be lost for the earlier reports as well."
        )


def _merge_stratifiers(first: Stratum, second: Stratum) -> Stratum:
    """Return the stratum of the same envelopes that has the stratifiers of both."""
    bits = int(first.background_report, 16) | int(second.background_report, 16)
    return replace(
        first,
        item_indices=tuple(sorted({*first.item_indices, *second.item_indices})),
        background_report=f"{bits:0{len(first.background_report)}x}",
    )
