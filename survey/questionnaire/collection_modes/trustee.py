"""The trustee mode: protected answers reach the site only as counts that a trustee has noised."""

import hashlib
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from survey.common.relay_protocol import ENCRYPTION_OVERHEAD_BYTES
from survey.errors import SurveyError
from survey.privacy.design import Design
from survey.privacy.dummies import TRUSTEE_DELTA
from survey.questionnaire.collection_modes.base import (
    CollectionMode,
    ResearcherNotices,
    RespondentStatements,
    Translator,
)
from survey.questionnaire.models import validators

# An entry encrypts one byte: the index of an option.
ENTRY_BYTES = ENCRYPTION_OVERHEAD_BYTES + 1
KEY_ID_DIGITS = 20


def normalize_public_key(text: str) -> str:
    """Return the key in lower case, without the whitespace that mail programs insert."""
    if not (digits := "".join(text.split()).lower()):
        return ""
    if not re.fullmatch("04[0-9a-f]{128}", digits):
        raise ValueError(
            "Paste the whole public key from the trustee's file: 130 characters, starting with 04"
        )
    # Imported here, so that other surveys' commands don't wait for the cryptography library.
    from survey.common.hpke import is_valid_public_key

    if not is_valid_public_key(bytes.fromhex(digits)):
        raise ValueError("This key has a mistake in it. Copy it again from the trustee's file")
    return digits


def compute_key_id(public_key: str) -> str:
    """Return a short hash of the hex key, for people to compare. The trustee's file shows it."""
    digest = hashlib.sha256(bytes.fromhex(public_key)).hexdigest()[:KEY_ID_DIGITS]
    return " ".join(re.findall("....", digest))


class TrusteeConfig(validators.StrictModel):
    """The `[trustee]` table of a survey file."""

    name: validators.Label
    # P-256, uncompressed, in hex. A draft may lack it until the trustee has enrolled.
    public_key: Annotated[str, Field(max_length=400), AfterValidator(normalize_public_key)] = ""
    local_epsilon: validators.Epsilon | None = None

    @property
    def key_id(self) -> str:
        return compute_key_id(self.public_key) if self.public_key else ""


def compute_envelope_size(design: Design) -> int:
    """Return the length in bytes of every envelope under `design`."""
    return ENCRYPTION_OVERHEAD_BYTES + ENTRY_BYTES * len(design.counted_items)


@dataclass(frozen=True)
class TrusteeMode(CollectionMode):
    """Reports are posted to the site with an envelope. `services.counting` counts those."""

    config: TrusteeConfig

    encrypts_reports = True
    scripts = ("hpke.js", "envelope.js", "trustee_report.js")

    @property
    def fingerprint_fields(self) -> list[Any]:
        return ["trustee", self.config.public_key]

    def check_ready_to_open(self, design: Design) -> None:
        if not design.counted_items:
            raise SurveyError(
                "This survey has a trustee, but no protected question for them to count. "
                "Add one, or remove the trustee."
            )
        if not self.config.public_key:
            raise SurveyError(
                "The trustee's public key is missing. Send them the trustee's file, and add the "
                "key that it shows them. Then open the survey."
            )

    def build_client_config(self, design: Design, public_key: bytes) -> dict[str, Any]:
        if not design.counted_items:
            return {}
        trustee = {
            "name": self.config.name,
            "public_key": self.config.public_key,
            "delta": TRUSTEE_DELTA,
        }
        return {"trustee": trustee | ({"site_public_key": public_key.hex()} if public_key else {})}

    def find_direct_report_error(self) -> None:
        return None

    def parse_envelope(self, design: Design, envelope: str | None) -> bytes:
        size = compute_envelope_size(design)
        if not (envelope and len(envelope) == 2 * size and re.fullmatch("[0-9a-f]+", envelope)):
            raise SurveyError(f"“envelope” must be {size} bytes, in lower-case hex.")
        return bytes.fromhex(envelope)

    def build_statements(self, design: Design, translator: Translator) -> RespondentStatements:
        return RespondentStatements(
            contacts=translator.gettext("The form sets no cookie and contacts no third party.")
        )

    @property
    def notices(self) -> ResearcherNotices:
        return ResearcherNotices(
            before_opening="If the trustee loses their file or its passphrase, the protected "
            "answers are lost. Ask them to keep a copy of both.",
            after_closing="Protected answers have no results until the trustee has counted them.",
            before_first_results="Background questions have results as reports arrive. Protected "
            "questions have none until the trustee has counted them.",
            methods="The browser encrypted each protected item to the site, and sealed them all "
            f"for a trustee ({self.config.name}). In each stratum, the trustee added dummy "
            "entries to every option, from a truncated two-sided geometric distribution, and "
            "shuffled the entries, so that the site learned only noisy counts (the augmented "
            "shuffle model; Murakami, Sei and Eriguchi, 2025).",
            verification=f"The trustee is {self.config.name!r}, and the key on this form has the "
            f"id {self.config.key_id}. Ask them whether their own file shows the same id.",
        )
