"""Access to a study: its members' roles, and its optional public results link."""

import secrets

from survey.errors import SurveyError
from survey.services import lifecycle
from survey.services.accounts.authentication import require_account
from survey.storage.database import Database
from survey.storage.repositories import accounts, studies
from survey.storage.repositories.accounts import Account, Role
from survey.storage.repositories.studies import Study


def list_account_memberships(database: Database, account: Account) -> list[tuple[Study, Role]]:
    with database.begin_read() as connection:
        member_studies = studies.list_studies_for_account(connection, account.id)
        return [
            (study, accounts.read_roles_by_account_name(connection, study.id)[account.name])
            for study in member_studies
        ]


def find_membership(database: Database, account: Account, slug: str) -> tuple[Study, Role] | None:
    """Return the study and the account's role, or None if it is missing or not shared.

    The two cases are indistinguishable, so that the result does not reveal which studies exist.
    """
    with database.begin_read() as connection:
        study = studies.find_study(connection, slug)
        role = (
            accounts.read_roles_by_account_name(connection, study.id).get(account.name)
            if study
            else None
        )
    return (study, role) if study and role else None


def read_member_roles(database: Database, study: Study) -> dict[str, Role]:
    with database.begin_read() as connection:
        return accounts.read_roles_by_account_name(connection, study.id)


def set_member_role(database: Database, slug: str, account_name: str, role: Role | None) -> None:
    """Set a member's role, or remove the member if `role` is None. An owner must remain."""
    with lifecycle.lock_study(database, slug) as (connection, study):
        account = require_account(connection, account_name)
        accounts.set_role(connection, study.id, account.id, role)
        if Role.owner not in accounts.read_roles_by_account_name(connection, study.id).values():
            raise SurveyError("A survey needs an owner. Make someone else one first.")


def set_results_public(database: Database, slug: str, is_public: bool) -> None:
    """Publish or unpublish the results. Republishing makes a new token; the old one stays void."""
    with lifecycle.lock_study(database, slug) as (connection, study):
        token = (study.public_token or secrets.token_hex(16)) if is_public else None
        studies.update_study(connection, study.id, public_token=token)


def find_published_study(database: Database, public_token: str) -> Study | None:
    with database.begin_read() as connection:
        return studies.find_study_by_public_token(connection, public_token)
