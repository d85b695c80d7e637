"""The interface of a collection mode."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from survey.errors import ReportRejectedError, SurveyError
from survey.privacy.design import Design

# The keys of a survey file that a mode may rule out. "background" is a key of a question.
Feature = Literal["audiences", "invitation_only", "cap", "background"]


class Translator(NamedTuple):
    """The functions that produce text in the respondent's language."""

    gettext: Callable[..., str]
    describe_posterior_bound: Callable[[float], str]


class RespondentStatements(NamedTuple):
    """What the form and the privacy sheet say about a mode."""

    # On the sheet: who the form contacts.
    contacts: str
    # In the form's details box.
    form_details: Sequence[str] = ()
    # A section of the sheet. It is omitted if the heading is empty.
    sheet_heading: str = ""
    sheet_paragraphs: Sequence[str] = ()
    # On the sheet: who else stores the idempotency key.
    idempotency_key_note: str = ""


class ResearcherNotices(NamedTuple):
    """What researchers and auditors are told about a mode, in English. Empty text is not shown."""

    before_opening: str = ""
    sharing: str = ""
    before_first_results: str = ""
    after_closing: str = ""
    methods: str = ""
    verification: str = ""


class CollectionMode(ABC):
    """The defaults describe reports that are posted unencrypted to the site."""

    # Features that a survey can't use in this mode, each with its validation message.
    unsupported_features: ClassVar[Mapping[Feature, str]] = {}
    # If set, opening the survey generates a key pair, and the form needs HTTPS for WebCrypto.
    encrypts_reports: ClassVar[bool] = False
    # Whether the site can observe when each report arrives, and from which address.
    exposes_arrivals: ClassVar[bool] = True
    # The form's extra scripts, imports first.
    scripts: ClassVar[tuple[str, ...]] = ()
    # The one of them that exports `buildRequest` (see transport.js), if any does.
    transport_script: ClassVar[str] = ""

    def supports(self, feature: Feature) -> bool:
        return feature not in self.unsupported_features

    @property
    def fingerprint_fields(self) -> list[Any] | None:
        """The settings that a report's meaning depends on. This is part of a stored format."""
        return None

    def check_ready_to_open(self, design: Design) -> None:  # noqa: B027
        """Raise SurveyError if a draft lacks something that this mode needs."""

    # Client configuration.

    @property
    def external_origin(self) -> str | None:
        """The origin that the form posts to, if it is not the site's own."""
        return None

    def build_client_config(self, design: Design, public_key: bytes) -> dict[str, Any]:
        """Return the keys that this mode adds to design.json. `public_key` is empty in a draft."""
        return {}

    # Ingestion.

    @abstractmethod
    def find_direct_report_error(self) -> ReportRejectedError | None:
        """Return the error for a report posted to `/s/SLUG/reports`, or None if it is allowed."""

    def parse_envelope(self, design: Design, envelope: str | None) -> bytes | None:
        """Return a report's decoded `envelope`, if this mode has them. Raise SurveyError if bad."""
        if envelope is not None:
            raise SurveyError("This survey has no trustee, so its reports have no “envelope”.")
        return None

    def describe_backlog(self, waiting_count: int, *, is_open: bool) -> str | None:
        """Return a note on the reports that were sent but are not yet in the results."""
        return None

    # Privacy statements.

    @abstractmethod
    def build_statements(self, design: Design, translator: Translator) -> RespondentStatements:
        """Return what respondents and ethics boards are told, in the translator's language."""

    @property
    def notices(self) -> ResearcherNotices:
        return ResearcherNotices()
