"""The privacy statements that differ in a survey with a trustee.

Figures from `Instrument.guarantees` need an honest trustee, and fail with probability δ in each
wave. Figures from `Instrument.local_guarantees` hold even if the trustee colludes with the site.
The longer description on the privacy sheet is in templates/respondent/privacy_trustee.html.
"""

from functools import cached_property
from typing import NamedTuple

from survey.privacy.counted_items import CountedItem
from survey.privacy.dummies import TRUSTEE_DELTA
from survey.privacy.posterior_bound import format_epsilon
from survey.questionnaire.collection_modes.trustee import TrusteeConfig
from survey.web.respondent.i18n import gettext
from survey.web.respondent.privacy.statements import (
    PrivacyStatements,
    QuestionPrivacyStatement,
    describe_posterior_bound,
    is_weak_epsilon,
)


class CountedItemRow(NamedTuple):
    """A row of the sheet's table of dummies: an item, and the questions or score that it holds."""

    source_names: list[str]
    item: CountedItem


class TrusteeStatements(PrivacyStatements):
    """The statements of a design that has counted items."""

    @property
    def trustee(self) -> TrusteeConfig:
        assert self._survey.trustee
        return self._survey.trustee

    # For respondents, in their language.

    @property
    def heading(self) -> str:
        if self.is_weak:
            return super().heading
        return gettext("Your trustee: %(name)s", name=self.trustee.name)

    @property
    def introduction(self) -> list[str]:
        if self.is_weak:
            name_statement = gettext("Trustee: %(name)s.", name=self.trustee.name)
            return [*super().introduction, f"{name_statement} {self._collusion_statement}"]
        mechanism_statement = gettext(
            "Protected answers are sent sealed. We get only totals, which the trustee has blurred."
        )
        return [
            f"{mechanism_statement} {self._limit_statement}",
            self._collusion_statement,
            *self._wave_warnings,
        ]

    def list_detailed_statements(self, translated_scores: dict[str, str]) -> list[str]:
        return [
            gettext(
                "This device seals the protected answers in an envelope. Only the trustee can "
                "open it, but they can't read what is inside. They mix in made-up answers, and "
                "only then can this site count them."
            ),
            *super().list_detailed_statements(translated_scores),
            self.conditions_statement,
            self.key_statement,
        ]

    def find_question_statement(self, question_name: str) -> QuestionPrivacyStatement | None:
        statement = super().find_question_statement(question_name)
        if statement and statement.details:
            return statement._replace(details=[*statement.details, self.conditions_statement])
        return statement

    @cached_property
    def practice_question(self) -> None:
        """None: it would demonstrate the browser's noise, which is not what protects answers."""
        return None

    @property
    def conditions_statement(self) -> str:
        """The conditions of each figure from `guarantees`. TRUSTEE_DELTA adds up over waves."""
        if self.wave_count == 1:
            return gettext(
                "These figures hold except one time in a million, if the trustee is honest and "
                "the key is theirs."
            )
        return gettext(
            "These figures hold except one time in a million for each wave, or %(count)s in a "
            "million for all waves, if the trustee is honest and the key is theirs.",
            count=self.wave_count,
        )

    @property
    def key_statement(self) -> str:
        if not self.trustee.key_id:
            return gettext("The trustee's key has not been added yet.")
        # Keep the groups of digits on one line, and in order within right-to-left text.
        digits = self.trustee.key_id.replace(" ", "\N{NO-BREAK SPACE}")
        key_id = f"\N{LEFT-TO-RIGHT ISOLATE}{digits}\N{POP DIRECTIONAL ISOLATE}"
        return gettext(
            "The id of the trustee's key is %(key_id)s. The trustee can confirm that it is theirs.",
            key_id=key_id,
        )

    @property
    def whole_report_statement(self) -> str:
        return f"{super().whole_report_statement} {self.conditions_statement}"

    @property
    def _collusion_statement(self) -> str:
        """What remains of the least protected question, over all waves, without the dummies."""
        epsilon = self.wave_count * max(self._list_local_epsilons())
        if is_weak_epsilon(epsilon):
            return gettext("If the trustee sides with the researchers, your answers can be read.")
        return gettext(
            "If the trustee sides with the researchers, only this device's noise is left: from "
            "50-50, one answer could make them %(odds)s.",
            odds=describe_posterior_bound(epsilon),
        )

    @property
    def _has_less_protected_questions(self) -> bool:
        """Background questions don't count: the introduction speaks of protected answers only."""
        return self._has_epsilon_above_typical

    @property
    def _single_hint_statement(self) -> str:
        return gettext("What we get is still a hint about you.")

    @property
    def _protected_answer_statement(self) -> str:
        return gettext("The trustee protects this answer.")

    def _describe_answer_bound(self, epsilon: float) -> str:
        sentence = gettext(
            "Suppose that a researcher sees what you sent and all the totals, and first thought "
            "it 50-50. One answer alone could make them %(odds)s.",
            odds=describe_posterior_bound(epsilon),
        )
        return self._append_all_waves(sentence, epsilon)

    def _describe_score_bound(self, score_text: str, epsilon: float) -> str:
        return gettext(
            "This device works out “%(score)s” from your answers, and seals that too. From 50-50, "
            "someone could become %(odds)s of it.",
            score=score_text,
            odds=describe_posterior_bound(epsilon),
        )

    # For the privacy sheet, in its language.

    @property
    def overview(self) -> list[str]:
        return [
            gettext("Trustee: %(name)s.", name=self.trustee.name),
            gettext(
                "The respondent's browser encrypts the protected answers. The researchers get "
                "only counts, to which the trustee has added a random number of dummy answers."
            ),
            *self._list_readable_answer_warnings(),
            self._collusion_statement,
            *self._wave_warnings,
        ]

    @property
    def table_assumptions(self) -> str:
        addition = gettext(
            "The first column of figures holds even if they have every count and know everyone "
            "else's answers. The second is what remains if the trustee sides with them."
        )
        return f"{super().table_assumptions} {addition}"

    @property
    def budget_statement(self) -> str:
        """The (ε, δ) guarantee of a whole report. Its δ is not a probability of failure."""
        sentence = gettext(
            "Under the three conditions, the protected answers of one report together also meet "
            "the budget: differential privacy with %(parameters)s. This δ is a term of that "
            "definition, and not a probability of failure.",
            parameters=self._format_budget(1),
        )
        if self.wave_count == 1:
            return sentence
        addition = gettext(
            "Over all %(count)s waves, that is %(parameters)s.",
            count=self.wave_count,
            parameters=self._format_budget(self.wave_count),
        )
        return f"{sentence} {addition}"

    def list_counted_item_rows(self) -> list[CountedItemRow]:
        rows = []
        for item in self._design.counted_items:
            variables = [self._instrument.variables[index] for index in item.variable_indices]
            names = [variable.source_name for variable in variables] if variables[1:] else []
            rows.append(CountedItemRow(list(dict.fromkeys(names or [item.name])), item))
        return rows

    # For researchers and their readers, in English.

    def summarize_protection(self, source_name: str) -> str:
        summary = super().summarize_protection(source_name)
        variable = self._instrument.by_source[source_name][0]
        if variable.is_background or variable.eligible_indices:
            return summary
        local_epsilon = self._instrument.local_guarantees.compute_source_epsilon(source_name)
        epsilon = self.wave_count * local_epsilon
        collusion_outcome = (
            "it can be read"
            if is_weak_epsilon(epsilon)
            else f"someone could become {describe_posterior_bound(epsilon)}"
        )
        per_wave = " for each wave" if self.wave_count > 1 else ""
        return (
            f"{summary} That holds except one time in a million{per_wave}. "
            f"If the trustee colludes, {collusion_outcome}."
        )

    @property
    def methods_statement(self) -> str:
        epsilons = list(map(self._accountant.compute_source_epsilon, self._protected_source_names))
        statement = (
            "Against the researchers and the host, "
            f"{'in each wave, ' if self.wave_count > 1 else ''}each protected question satisfied "
            f"(ε, δ)-differential privacy with ε {self._format_range(epsilons, 1)} and δ = "
            f"{TRUSTEE_DELTA:f}, counting the follow-ups and scores that it fed, and all of them "
            f"together with {self._format_whole_report(1)}."
        )
        if self.wave_count > 1:
            statement += (
                f" For someone who answered all {self.wave_count} waves, sequential composition "
                f"gives ε {self._format_range(epsilons, self.wave_count)} for each question and "
                f"δ = {self.wave_count * TRUSTEE_DELTA:f}, and "
                f"{self._format_whole_report(self.wave_count)} for all together."
            )
        statement += (
            " This assumes that the key on the form was the trustee's, and that the trustee used "
            "the released software, counted each report once and did not collude. Otherwise only "
            "the browser's randomization applied: ε-local differential privacy with ε "
            f"{self._format_range(self._list_local_epsilons(), 1)} for each question"
            f"{' in each wave' if self.wave_count > 1 else ''}."
        )
        return statement + self._follow_up_methods_note

    def _format_whole_report(self, report_count: int) -> str:
        """Return the smaller of the summed ε and the budget, both of which hold at δ."""
        return _format_parameters(min(self._design.epsilon, self._design.budget), report_count)

    def _format_budget(self, report_count: int) -> str:
        return _format_parameters(self._design.budget, report_count)

    def _list_local_epsilons(self) -> list[float]:
        accountant = self._instrument.local_guarantees
        return list(map(accountant.compute_source_epsilon, self._protected_source_names))

    @property
    def _protected_source_names(self) -> list[str]:
        """The protected questions, or the scores if only those are protected."""
        return list(self._protected_epsilons) or [score.name for score in self._survey.scores]


def _format_parameters(epsilon: float, report_count: int) -> str:
    """Return ε and δ after sequential composition over `report_count` reports."""
    return f"ε = {format_epsilon(report_count * epsilon)}, δ = {report_count * TRUSTEE_DELTA:f}"
