"""Two Flask apps at one origin: the minimal respondent app under /s/, and the researcher app."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flask import Flask


def create_app() -> "Flask":
    """Create the site from the SURVEY_* environment variables, for gunicorn or `flask run`."""
    # A deferred import, so that importing the respondent app does not import the researcher app.
    from survey.web.dispatcher import create_app_from_environment

    return create_app_from_environment()
