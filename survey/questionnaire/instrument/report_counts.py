"""Aggregate counts of reports, which make the cost of most estimates independent of sample size."""

from dataclasses import dataclass, field

import numpy as np

from survey.common.array_types import ByteArray, IntArray
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.report_encoding import count_block_combinations, count_options


@dataclass(frozen=True, eq=False)
class Tally:
    """The number of reports that contain each option, and each option combination of each block."""

    report_count: int
    option_counts: IntArray
    # Empty if unknown. The items of a block are then estimated separately.
    block_counts: IntArray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))

    @classmethod
    def from_packed_rows(cls, instrument: Instrument, rows: ByteArray) -> "Tally":
        return cls(
            len(rows),
            count_options(rows, instrument.width),
            count_block_combinations(instrument, rows),
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.report_count + other.report_count,
            self.option_counts + other.option_counts,
            self.block_counts + other.block_counts,
        )
