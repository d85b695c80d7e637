"""Exceptions whose messages are shown to users verbatim."""

import hashlib
from typing import Literal

RejectionReason = Literal["not_open", "closed", "full"]
REJECTION_MESSAGES: dict[RejectionReason, str] = {
    "not_open": "This survey has not opened yet.",
    "closed": "This survey has closed.",
    "full": "This survey has all the reports that it needs.",
}


class SurveyError(ValueError):
    """An error that commands and pages show verbatim.

    The message says what was wrong, where, and what to do next.
    """


class ConfirmationRequiredError(SurveyError):
    """The change is valid, but the user must first confirm its `warnings` and `rewordings`.

    `digest` is a hash of the message, which ties a confirmation to the text that was shown.
    """

    def __init__(self, warnings: list[str], rewordings: list[tuple[str, str, str]]) -> None:
        lines = [f"{name}: “{old}” becomes “{new}”" for name, old, new in rewordings]
        super().__init__("\n".join([*warnings, *lines]))
        self.warnings, self.rewordings = warnings, rewordings
        self.digest = hashlib.sha256(str(self).encode()).hexdigest()[:16]


class PermissionDeniedError(SurveyError):
    """The caller's role in the survey does not permit the operation."""


class DatabaseUnavailableError(SurveyError):
    """The database is locked or unreachable, or the disk is full.

    Nothing was stored, so retrying is safe.
    """


class ReportRejectedError(SurveyError):
    """A report was not stored. `code` is the machine-readable rejection reason."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
