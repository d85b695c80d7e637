"""The context of a running site: its settings, database and optional demo state."""

from collections.abc import Mapping
from dataclasses import dataclass

from flask import current_app

from survey.common.array_types import FloatArray
from survey.settings import Settings
from survey.storage.database import Database
from survey.storage.repositories.studies import Study


@dataclass(frozen=True, eq=False)
class DemoContext:
    """The demo surveys' simulated true values, and the demo's sign-in key."""

    true_shares_by_edition: Mapping[str, FloatArray]
    # Signs anyone in as the demo's only account.
    sign_in_key: str


@dataclass(frozen=True)
class SiteContext:
    """The dependencies that both apps share."""

    settings: Settings
    database: Database
    demo: DemoContext | None = None

    def find_simulated_truth(self, study: Study) -> FloatArray | None:
        """Return the simulated true values if `study` is a demo survey, and None otherwise."""
        return self.demo.true_shares_by_edition.get(study.edition) if self.demo else None


def get_site_context() -> SiteContext:
    site: SiteContext = current_app.extensions["site"]
    return site
