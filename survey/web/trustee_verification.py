"""The checks of `survey verify` that concern a trustee: a form's keys and dummies, and the file."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from survey.common.hpke import is_valid_public_key
from survey.errors import SurveyError
from survey.privacy.design import Design
from survey.privacy.dummies import TRUSTEE_DELTA, compute_delta
from survey.questionnaire.collection_modes.trustee import compute_key_id
from survey.questionnaire.instrument.compiler import compile_design, compile_items
from survey.questionnaire.instrument.trustee_design import MAX_DUMMIES_PER_STRATUM
from survey.questionnaire.models.survey import Survey
from survey.web.trustee.trustee_file import check_trustee_file

# An uncompressed P-256 point is the byte 4, and then 32 bytes each of x and y.
PUBLIC_KEY_BYTES, X_COORDINATE = 65, slice(1, 33)
# Below this, P(z = 0) can't be computed accurately. No permitted center would meet δ there.
MIN_DECAY = 1e-9
# Allows for another processor's rounding.
EPSILON_TOLERANCE = 1e-9


def verify_trustee_file(path: Path) -> str:
    """Return the verdict on the trustee's file at `path`. Raise SurveyError if it is altered."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SurveyError(f"Can't read {path}: {error.strerror}.") from None
    verdict = "PASSED: this is this release's trustee's file."
    if not (public_key := check_trustee_file(content)):
        return f"{verdict} It holds no key yet."
    return (
        f"{verdict}\nIts key has the id {compute_key_id(public_key)}. "
        "The survey's form must show the same id."
    )


def parse_trustee_design(data: dict[str, Any]) -> Design:
    """Return the design in a form's untrusted JSON, with the type of each field validated."""
    return TypeAdapter(Design).validate_python(asdict(Design.from_json(data)))


def find_key_error(trustee_key: bytes, site_key: bytes) -> str | None:
    """Return why the two public keys are unacceptable, or None."""
    for owner, key in (("trustee's", trustee_key), ("site's", site_key)):
        if len(key) != PUBLIC_KEY_BYTES or not is_valid_public_key(key):
            return f"the {owner} public key is not a point on P-256"
    # A point and its negation share x, and either private key gives the other.
    if trustee_key[X_COORDINATE] == site_key[X_COORDINATE]:
        return "the trustee's key is also the site's key"
    return None


def find_trustee_design_error(survey: Survey, design: Design) -> str | None:
    """Return why `design` does not give the guarantees of `survey`, or None.

    The dummies must meet the survey's ε values, budget and δ, but need not be the fewest that do.
    """
    expected = compile_design(survey)
    if not expected.counted_items or _describe_structure(design) != _describe_structure(expected):
        return "its items and paths are not those that its questions compile to"
    if not all(map(math.isclose, _list_local_epsilons(design), _list_local_epsilons(expected))):
        return "its local ε values are not those of its questions"
    requested_items = compile_items(survey)
    for item in design.counted_items:
        max_epsilon = min(requested_items[index].epsilon for index in item.variable_indices)
        if not (
            item.dummies.decay >= MIN_DECAY and item.epsilon <= max_epsilon + EPSILON_TOLERANCE
        ):
            return f"the decay of {item.name!r} does not meet its ε of {max_epsilon:.6g}"
        if not 1 <= item.dummies.center <= MAX_DUMMIES_PER_STRATUM:
            return f"the center of {item.name!r} is not from 1 to {MAX_DUMMIES_PER_STRATUM:,}"
    shifts = [item.dummies for item in design.counted_items for _ in range(item.shift_count)]
    # This δ includes P(z = 0) of every shift, so it also bounds the δ of each answer.
    if (delta := compute_delta(shifts, survey.budget)) > TRUSTEE_DELTA:
        return (
            f"its dummies give δ = {delta:.3g} at the budget of {survey.budget:g}, "
            f"and the maximum is {TRUSTEE_DELTA:g}"
        )
    return None


def _describe_structure(design: Design) -> tuple[object, ...]:
    """Return all of `design` but its dummies and local ε values, for an exact comparison."""
    return (
        (design.budget, design.offset, design.step),
        [(item.name, item.options, item.size, item.background) for item in design.items],
        [(item.name, item.variable_indices, item.paths) for item in design.counted_items],
    )


def _list_local_epsilons(design: Design) -> list[float]:
    return [
        *(item.epsilon for item in design.items),
        *(item.local_epsilon for item in design.counted_items),
    ]
