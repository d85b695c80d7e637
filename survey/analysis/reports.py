"""In-memory containers for noisy reports and for their aggregate counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from survey.common.array_types import ByteArray
from survey.errors import SurveyError
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.report_counts import Tally
from survey.questionnaire.instrument.strata import Stratum
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL

SIMULATED_REPORTS_NOTE = "These reports are simulated. They describe nobody."


class IndividualReportsRequiredError(SurveyError):
    """Raised if an analysis that needs `Reports` receives only `Counts`."""

    def __init__(self) -> None:
        super().__init__(
            "This analysis takes the reports themselves, but only their counts were given."
        )


@dataclass(frozen=True, eq=False)
class Counts:
    """A tally for each audience. The key for the link without an audience is the empty string."""

    instrument: Instrument
    tallies: Mapping[str, Tally]
    simulated: bool = False
    # Audiences that are included in totals, but whose own estimates must not be shown.
    withheld_audiences: frozenset[str] = frozenset()
    # With a trustee: the counts of protected answers. Tallies then hold only background answers.
    strata: tuple[Stratum, ...] = ()

    def counts(self) -> "Counts":
        """Return `self`, so that callers can accept either `Counts` or `Reports`."""
        return self

    @property
    def total(self) -> Tally:
        empty_tally = Tally(0, np.zeros(self.instrument.width, dtype=np.int64))
        return reduce(Tally.__add__, self.tallies.values() or [empty_tally])

    @property
    def groups(self) -> dict[str, Tally]:
        """The tallies of the audiences that have reports, by display name, in survey order."""
        names = (*self.instrument.survey.audiences, "")
        return {
            name or NO_AUDIENCE_LABEL: self.tallies[name] for name in names if name in self.tallies
        }

    @property
    def uncounted_report_count(self) -> int:
        """The number of reports whose protected answers still wait for the trustee."""
        if not self.instrument.noise_model.counted_items:
            return 0
        return max(self.total.report_count - sum(s.envelope_count for s in self.strata), 0)

    def list_count_notes(self) -> list[str]:
        """Return notes on the reports and entries that the trustee's counts leave out."""
        notes = []
        if waiting_count := self.uncounted_report_count:
            verb = "report waits" if waiting_count == 1 else "reports wait"
            notes.append(
                f"{waiting_count:,} {verb} to be counted by the trustee. Results for protected "
                "questions include only the reports counted so far."
            )
        if unopened_count := sum(s.envelope_count - s.opened_count for s in self.strata):
            notes.append(
                f"The trustee could not open {unopened_count:,} report(s), so their protected "
                "answers are left out."
            )
        if unreadable_count := sum(sum(s.unreadable_counts) for s in self.strata):
            notes.append(
                f"{unreadable_count:,} protected answer(s) were unreadable, and are left out."
            )
        return notes


@dataclass(frozen=True, eq=False)
class Reports:
    """The individual reports of each audience: one bit-packed row each (see `report_encoding`)."""

    instrument: Instrument
    packed: Mapping[str, ByteArray]
    # Whether the reports are simulated. Every result and exported file must state this.
    simulated: bool = False
    withheld_audiences: frozenset[str] = frozenset()
    strata: tuple[Stratum, ...] = ()

    def __len__(self) -> int:
        return sum(len(rows) for rows in self.packed.values())

    def counts(self) -> Counts:
        """Return the tally of each audience, computed once and cached."""
        return self._counts

    @property
    def groups(self) -> dict[str, ByteArray]:
        """The rows of the audiences that have reports, by display name, in survey order."""
        names = (*self.instrument.survey.audiences, "")
        return {
            name or NO_AUDIENCE_LABEL: self.packed[name]
            for name in names
            if len(self.packed.get(name, ()))
        }

    @cached_property
    def _counts(self) -> Counts:
        tallies = {
            name: Tally.from_packed_rows(self.instrument, rows)
            for name, rows in self.packed.items()
            if len(rows)
        }
        return Counts(
            self.instrument, tallies, self.simulated, self.withheld_audiences, self.strata
        )


def require_individual_reports(reports: Reports | Counts) -> Reports:
    """Return `reports`, or raise IndividualReportsRequiredError if it has only counts."""
    if not isinstance(reports, Reports):
        raise IndividualReportsRequiredError
    return reports
