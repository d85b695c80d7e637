"""The default mode: the browser posts each report to the site."""

from survey.privacy.design import Design
from survey.questionnaire.collection_modes.base import (
    CollectionMode,
    RespondentStatements,
    Translator,
)


class DirectMode(CollectionMode):
    """Reports are validated and stored by `services.ingestion.direct_reports`."""

    def find_direct_report_error(self) -> None:
        return None

    def build_statements(self, design: Design, translator: Translator) -> RespondentStatements:
        return RespondentStatements(
            contacts=translator.gettext("The form sets no cookie and contacts no third party.")
        )
