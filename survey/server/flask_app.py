"""The Flask class of the site and the relay."""

from typing import Any

from flask import Flask

from survey.common.log_redaction import log_redacted_error


class RedactedLoggingFlask(Flask):
    def log_exception(self, exc_info: Any) -> None:
        """Log the failure of an error handler. Flask's own line would hold the time and path."""
        log_redacted_error(exc_info[1])
