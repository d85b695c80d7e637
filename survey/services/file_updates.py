"""Update a stored survey from its file."""

from collections.abc import Callable

from survey.errors import ConfirmationRequiredError
from survey.questionnaire.editing.access_changes import (
    PUBLIC_LINK_WARNING,
    describe_weakened_privacy,
    describe_widened_access,
)
from survey.questionnaire.editing.file_merge import merge_survey_file
from survey.questionnaire.models.survey import Survey
from survey.services import lifecycle
from survey.storage.database import Database


def update_study_from_file(
    database: Database, file_survey: Survey, confirm: Callable[[ConfirmationRequiredError], bool]
) -> list[str]:
    """Merge `file_survey` into the survey with its slug, and return the keys that were kept.

    A file can be older than what was set on the site. So `confirm` is called before a change that
    widens access, removes consent, weakens privacy, disables the public link or deletes an entry.
    """
    study = lifecycle.load_study(database, file_survey.slug)
    merged = merge_survey_file(study.survey, file_survey)
    warnings = [
        *describe_widened_access(study.survey, merged.survey),
        *describe_weakened_privacy(study.survey, merged.survey),
        *merged.warnings,
    ]
    if study.is_open_to_anyone and merged.survey.invitation_only:
        warnings.append(PUBLIC_LINK_WARNING)
    lifecycle.revise_study(database, study, merged.survey, confirm=confirm, warnings=warnings)
    return merged.kept_keys
