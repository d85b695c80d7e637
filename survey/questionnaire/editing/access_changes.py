"""Describe the changes to a survey that widen access, remove consent or weaken privacy."""

import math
from collections.abc import Iterator
from datetime import datetime

from survey.questionnaire.collection_modes.trustee import TrusteeConfig
from survey.questionnaire.models.survey import Survey

PUBLIC_LINK_WARNING = (
    "The survey is open to anyone with its link. From now on it will take only invited people, "
    "and anyone who is answering by the ordinary link will be refused."
)


def describe_widened_access(before: Survey, after: Survey) -> Iterator[str]:
    """Yield a sentence for each access restriction or safeguard that `after` relaxes or removes."""
    if before.invitation_only and not after.invitation_only:
        yield "invitation_only is turned off: anyone with the link can answer, any number of times."
    if after.shared_device and not before.shared_device:
        yield "shared_device is turned on: one browser can send any number of reports."
    if (after.cap or math.inf) > (before.cap or math.inf):
        change = f"raised to {after.cap:,}" if after.cap else "removed"
        yield f"cap is {change}. It was {before.cap:,}."
    for key, sign in (("opens_at", -1), ("closes_at", 1)):
        old_time, new_time = (_get_localized_time(survey, key) for survey in (before, after))
        if old_time and not new_time:
            yield f"{key} is removed. It was {old_time.isoformat(' ', 'minutes')}."
        elif old_time and new_time and sign * (new_time - old_time).total_seconds() > 0:
            old_text, new_text = (time.isoformat(" ", "minutes") for time in (old_time, new_time))
            yield f"{key} moves from {old_text} to {new_text}."
    if after.min_group_size < before.min_group_size:
        yield (
            f"min_group_size is lowered from {before.min_group_size:,} to "
            f"{after.min_group_size:,}: viewers will see smaller groups."
        )
    if before.relay and not after.relay:
        yield "relay is removed: reports will come straight to this server."
    if before.trustee and not after.trustee:
        yield "trustee is removed: protected answers will get local noise instead."
    if before.consent and not after.consent:
        yield "consent is removed: people will no longer be asked to agree."
    if before.help and not after.help:
        yield "help is removed from every page."
    non_eligibility_names = {
        question.name for question in after.questions if not question.continue_if
    }
    for question in before.questions:
        if question.continue_if and question.name in non_eligibility_names:
            yield f"“{question.name}” no longer decides who is eligible."


def describe_weakened_privacy(before: Survey, after: Survey) -> Iterator[str]:
    """Yield a sentence for each privacy setting that `after` loosens."""
    for key in ("epsilon", "budget"):
        if (new_value := getattr(after, key)) > (old_value := getattr(before, key)):
            yield f"{key} is raised from {old_value:.4g} to {new_value:.4g}, which is less private."
    yield from _describe_trustee_changes(before.trustee, after.trustee)
    old_questions = {question.name: question for question in before.questions}
    for new in after.questions:
        if (old := old_questions.get(new.name)) is None or old.background:
            continue
        if new.background:
            yield f"“{new.name}” becomes a background question, which is not protected."
        elif new.send and not old.send:
            yield f"“{new.name}” was not sent, and now is."
        elif new.epsilon != old.epsilon and (new.epsilon or after.epsilon) > (
            old.epsilon or before.epsilon
        ):
            yield f"“{new.name}” gets a higher epsilon, and so less noise."


def _describe_trustee_changes(
    before: TrusteeConfig | None, after: TrusteeConfig | None
) -> Iterator[str]:
    if after and not before:
        yield f"trustee is added: protected answers will be safe only if “{after.name}” is honest."
    if not (before and after):
        return
    if before.public_key and after.public_key != before.public_key:
        change = f"replaced by the key {after.key_id}" if after.public_key else "removed"
        yield f"trustee.public_key is {change}. Its id was {before.key_id}."
    # The default depends on each item's options, so any explicit value may exceed it.
    if after.local_epsilon and after.local_epsilon > (before.local_epsilon or 0):
        yield (
            f"trustee.local_epsilon becomes {after.local_epsilon:.4g}, which may leave less noise "
            "if the trustee sides with the researchers."
        )


def _get_localized_time(survey: Survey, key: str) -> datetime | None:
    time: datetime | None = getattr(survey, key)
    return time and survey.localize_datetime(time)
