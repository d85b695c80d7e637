"""Write a backup: one consistent snapshot of the studies, accounts and release ledger."""

from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection

from survey.errors import SurveyError
from survey.services import lifecycle
from survey.storage import budget_ledger
from survey.storage.backup import backup_file, study_copy
from survey.storage.database import Database
from survey.storage.repositories import accounts, site_metadata, studies, tombstones
from survey.storage.repositories.accounts import Account
from survey.storage.repositories.studies import Study


@dataclass
class CopySummary:
    """The slugs of the studies that a backup or restore copied, and notes for the user."""

    slugs: list[str]
    notes: list[str] = field(default_factory=list)


def create_backup(database: Database, backup_path: Path, slug: str | None = None) -> CopySummary:
    """Back up the whole site to `backup_path`, or only the study `slug` and its members."""
    _require_new_file(backup_path)
    with (
        backup_file.open_backup_for_writing(backup_path) as backup,
        database.begin_read() as source,
    ):
        selected_studies, selected_accounts = select_studies_and_accounts(source, slug)
        if not (selected_studies or selected_accounts):
            raise SurveyError(
                "The database holds no surveys or accounts, so there is nothing to back up. Run "
                "this command with the server's SURVEY_DATA_DIR and SURVEY_DATABASE_URL."
            )
        summary = CopySummary([study.slug for study in selected_studies])
        with backup.begin_write() as target:
            account_id_map = {
                account.id: study_copy.copy_account(source, target, account)
                for account in selected_accounts
            }
            if slug is None:
                tombstones.copy_tombstones(source, target, account_id_map)
                summary.notes += _copy_ledger(target)
        for study in selected_studies:
            copy_id = study_copy.create_hidden_copy(source, backup, study.id)
            study_copy.copy_study_rows(source, backup, study.id, copy_id)
            with backup.begin_write() as target:
                study_copy.finalize_copy(source, target, study.id, copy_id)
                for account_id, role in accounts.read_roles_by_account_id(source, study.id).items():
                    accounts.set_role(target, copy_id, account_id_map[account_id], role)
    return summary


def create_ledger_backup(backup_path: Path) -> list[str]:
    """Write a backup that holds only the release ledger, and return any warnings."""
    _require_new_file(backup_path)
    with backup_file.open_backup_for_writing(backup_path) as backup, backup.begin_write() as target:
        warnings = _copy_ledger(target)
        if site_metadata.find_ledger_json(target) is None:
            raise SurveyError(" ".join([*warnings, "There is no release ledger to back up."]))
    return warnings


def select_studies_and_accounts(
    source: Connection, slug: str | None
) -> tuple[list[Study], list[Account]]:
    """Return all studies and accounts, or the study `slug` and its members, oldest first."""
    if slug is None:
        return studies.list_studies(source)[::-1], accounts.list_accounts(source)
    study = lifecycle.require_study(source, slug)
    members = accounts.read_roles_by_account_id(source, study.id)
    return [study], [account for account in accounts.list_accounts(source) if account.id in members]


def _require_new_file(path: Path) -> None:
    if path.exists():
        raise SurveyError(f"{path} already exists. Choose a new name, so that no backup is lost.")


def _copy_ledger(backup: Connection) -> list[str]:
    """Store the release ledger in `backup`, and return any warnings."""
    ledger_json, warnings = budget_ledger.export_ledger()
    if ledger_json:
        site_metadata.store_ledger_json(backup, ledger_json)
    return warnings
