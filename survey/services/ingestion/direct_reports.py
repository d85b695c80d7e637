"""Validate reports from browsers against the frozen design, and store each exactly once."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, FailFast, ValidationError

from survey.common.ip_concentration import IpConcentrationCounter
from survey.errors import REJECTION_MESSAGES, ReportRejectedError, SurveyError
from survey.questionnaire.instrument.report_encoding import pack_report
from survey.questionnaire.models.validators import IdempotencyKey
from survey.storage.database import INGEST_LOCK_TIMEOUT_SECONDS, Database
from survey.storage.repositories import envelopes, invitations, pending_reports, studies
from survey.storage.repositories.envelopes import EnvelopeRow
from survey.storage.repositories.pending_reports import PendingReport
from survey.storage.repositories.studies import Study

INVALID_INVITATION_MESSAGE = (
    "This invitation is missing, mistyped, already used, or for another audience's link."
)


class ReportRequestBody(BaseModel):
    """The JSON body of a report. No field can hold a true answer, or free text that is stored."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    key: IdempotencyKey
    fingerprint: str
    # For each item, the options that the randomizer drew. Validation stops at the first error.
    items: Annotated[list[Annotated[list[int], FailFast()]], FailFast()]
    audience: str | None = None
    invitation: str | None = None
    # With a trustee: the protected items, encrypted. `items` then has only the background items.
    envelope: str | None = None

    @classmethod
    def from_json(cls, body: bytes) -> Self:
        """Parse `body`. Raise ReportRejectedError, naming the first invalid field."""
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first_error = error.errors(include_input=False)[0]
            location = f"“{first_error['loc'][0]}”" if first_error["loc"] else "The body"
            advice = (
                "Send a JSON object with “key” (32 random hex digits), “fingerprint”, “items” "
                "(a list of options for each item), and optionally “audience” and “invitation”."
            )
            raise ReportRejectedError("invalid", f"{location[:80]} is wrong. {advice}") from None


class IncomingReport(NamedTuple):
    """A parsed report and its sender's IP address."""

    report: ReportRequestBody
    # Only for `IpConcentrationCounter`, which keeps it in memory.
    sender_address: str


class ValidatedReport(NamedTuple):
    pending_report: PendingReport
    envelope_row: EnvelopeRow | None


def ingest_reports(
    database: Database,
    ip_counter: IpConcentrationCounter,
    slug: str,
    incoming_reports: Sequence[IncomingReport],
) -> list[ReportRejectedError | None]:
    """Store `incoming_reports` in one transaction, and return an outcome for each.

    An outcome is the rejection, or None if the report is on disk, including as a duplicate. The
    study's lock is held throughout, so caps and invitations are enforced exactly.
    """
    with database.begin_write(INGEST_LOCK_TIMEOUT_SECONDS) as connection:
        study = studies.find_study(connection, slug, lock=True)
        if study is None or study.state == "draft":
            return [ReportRejectedError("not_found", "There is no such survey.")] * len(
                incoming_reports
            )
        keys = [bytes.fromhex(report.key) for report, _ in incoming_reports]
        known_keys = pending_reports.select_known_keys(connection, study.id, keys)
        validated_reports = [_validate_report(study, report) for report, _ in incoming_reports]
        digests = [
            validated.envelope_row.digest
            for validated in validated_reports
            if isinstance(validated, ValidatedReport) and validated.envelope_row
        ]
        known_digests = envelopes.select_known_digests(connection, study.id, digests)
        new_reports: list[PendingReport] = []
        new_envelopes: list[EnvelopeRow] = []
        uninvited_addresses: list[str] = []

        def admit_report(
            incoming: IncomingReport, validated: ValidatedReport | ReportRejectedError
        ) -> ReportRejectedError | None:
            if isinstance(validated, ReportRejectedError):
                return validated
            (report, address), (pending_report, envelope_row) = incoming, validated
            if pending_report.idempotency_key in known_keys:
                return None
            # Under any key: a trustee refuses a request that holds one envelope twice.
            if envelope_row and envelope_row.digest in known_digests:
                return None
            if reason := study.get_rejection_reason(uncommitted_count=len(new_reports)):
                return ReportRejectedError(reason, REJECTION_MESSAGES[reason])
            if report.invitation and not study.invited:
                # The invitation is for another survey, such as a deleted one with the same slug.
                return ReportRejectedError("invitation", INVALID_INVITATION_MESSAGE)
            if not study.survey.invitation_only:
                uninvited_addresses.append(address)
            elif not invitations.consume_invitation(
                connection, study.id, pending_report.audience, report.invitation or ""
            ):
                return ReportRejectedError("invitation", INVALID_INVITATION_MESSAGE)
            known_keys.add(pending_report.idempotency_key)
            new_reports.append(pending_report)
            if envelope_row:
                known_digests.add(envelope_row.digest)
                new_envelopes.append(envelope_row)
            return None

        outcomes = list(map(admit_report, incoming_reports, validated_reports))
        if new_reports:
            pending_reports.insert_pending_reports(connection, study.id, new_reports)
            envelopes.insert_envelopes(connection, study.id, new_envelopes)
            concentrated_count = study.crowded + ip_counter.compute_concentrated_increment(
                study.edition, uninvited_addresses
            )
            received_count = study.received + len(new_reports)
            studies.update_study(
                connection, study.id, received=received_count, crowded=concentrated_count
            )
    ip_counter.record_reports(study.edition, uninvited_addresses)
    return outcomes


def _validate_report(
    study: Study, report: ReportRequestBody
) -> ValidatedReport | ReportRejectedError:
    """Validate and pack `report`. Return the rejection, without raising it, if it is invalid."""
    mode = study.survey.collection_mode
    if error := mode.find_direct_report_error():
        return error
    if report.fingerprint != study.instrument.fingerprint:
        return ReportRejectedError(
            "fingerprint", "“fingerprint” is not that of this survey's design."
        )
    if report.audience and report.audience not in study.survey.audiences:
        return ReportRejectedError("invalid", "“audience” is not one that this survey declares.")
    try:
        packed = pack_report(study.instrument, report.items)
        envelope = mode.parse_envelope(study.instrument.design, report.envelope)
    except SurveyError as error:
        return ReportRejectedError("invalid", str(error))
    audience = report.audience or ""
    pending_report = PendingReport(bytes.fromhex(report.key), audience, packed)
    if envelope is None:
        return ValidatedReport(pending_report, None)
    digest = envelopes.compute_envelope_digest(envelope)
    return ValidatedReport(pending_report, EnvelopeRow(digest, audience, packed, envelope))
