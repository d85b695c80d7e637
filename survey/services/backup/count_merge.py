"""Keep a study's counts through a restore. A trustee opens a report once, so they can't be redone.

Requests that await a response are kept too, with their reports: the trustee may have answered.
"""

from collections import defaultdict
from dataclasses import replace

from sqlalchemy import Connection

from survey.errors import SurveyError
from survey.services.ingestion import compaction
from survey.storage.repositories import count_requests, envelopes, report_batches, studies
from survey.storage.repositories.studies import Study


def check_no_counts(connection: Connection, study: Study) -> None:
    """Raise SurveyError if replacing `study` with other fieldwork would drop its counts."""
    if count_requests.read_counted_strata(connection, study.id) and not study.is_simulated:
        raise SurveyError(
            f"“{study.slug}” has counts from its trustee, which can't be made again, and the "
            "backup holds a draft or another survey under that name. Nothing was restored. To "
            "replace it anyway, delete the survey first."
        )


def count_preserved_reports(connection: Connection, study: Study, copy_id: int) -> int:
    """Return how many reports of `study` `merge_counts` will add to the staged copy `copy_id`."""
    digests = {
        digest
        for request in count_requests.list_requests(connection, study.id)
        if request.state != "superseded"
        for digest in count_requests.read_digests(connection, study.id, request.id)
    }
    copied_rows = envelopes.iter_envelopes(connection, copy_id, sorted(digests))
    return len(digests) - sum(1 for _ in copied_rows)


def merge_counts(connection: Connection, replaced_study: Study, restored_study: Study) -> list[str]:
    """Copy the requests of `replaced_study`, and their reports, to `restored_study`."""
    source_id, target_id = replaced_study.id, restored_study.id
    backup_requests = {r.id: r for r in count_requests.list_requests(connection, target_id)}
    used_numbers = {request.number for request in backup_requests.values()}
    added_reports: dict[str, list[bytes]] = defaultdict(list)
    for request in count_requests.list_requests(connection, source_id):
        backup_request = backup_requests.get(request.id)
        if backup_request and backup_request.state == "counted":
            continue
        digests = count_requests.read_digests(connection, source_id, request.id)
        backup_digests = {
            row.digest for row in envelopes.iter_envelopes(connection, target_id, digests)
        }
        if request.state != "superseded":
            missing_digests = [digest for digest in digests if digest not in backup_digests]
            missing_rows = list(envelopes.iter_envelopes(connection, source_id, missing_digests))
            envelopes.insert_envelopes(connection, target_id, missing_rows)
            for row in missing_rows:
                added_reports[row.audience].append(row.report)
        if request.state == "counted" and len(backup_digests) != envelopes.erase_envelopes(
            connection, target_id, list(backup_digests)
        ):
            raise SurveyError(
                f"The backup and this site counted some reports of “{restored_study.slug}” in "
                "different requests, so their counts can't be combined. Nothing was restored."
            )
        number = backup_request.number if backup_request else request.number
        if not backup_request and number in used_numbers:
            number = max(used_numbers) + 1
        used_numbers.add(number)
        count_requests.save_request(connection, target_id, replace(request, number=number), digests)
    _supersede_requests(connection, target_id)
    if not added_reports:
        return []
    compaction.compact_pending_reports(connection, restored_study)
    batches = {audience: b"".join(sorted(reports)) for audience, reports in added_reports.items()}
    report_batches.append_batches(connection, restored_study, batches)
    report_count = sum(map(len, added_reports.values()))
    # It is not known which reports came from concentrated addresses, so the warning keeps them all.
    crowded = min(replaced_study.crowded, restored_study.crowded + report_count)
    studies.update_study(
        connection,
        target_id,
        merged=restored_study.state != "closed",
        crowded=max(crowded, restored_study.crowded),
    )
    return [
        f"“{restored_study.slug}” keeps {report_count:,} later report(s), which the trustee has "
        "counted or was asked to."
    ]


def _supersede_requests(connection: Connection, study_id: int) -> None:
    for request in count_requests.list_requests(connection, study_id):
        if request.state == "counted":
            digests = count_requests.read_digests(connection, study_id, request.id)
            count_requests.supersede_overlapping_requests(connection, study_id, digests)
