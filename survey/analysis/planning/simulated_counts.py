"""Simulate a trustee's count, without any encryption."""

from collections.abc import Iterator, Sequence

import numpy as np

from survey.analysis.weighting.weighted_sums import factorize_response_patterns
from survey.common.array_types import ByteArray, IntArray
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.report_encoding import build_item_mask
from survey.questionnaire.instrument.strata import Stratum


def simulate_strata(
    instrument: Instrument,
    audience: str,
    packed_reports: ByteArray,
    entry_options: IntArray,
    item_indices: Sequence[int],
    rng: np.random.Generator,
) -> Iterator[Stratum]:
    """Yield the counted strata of one audience's reports, split by the items at `item_indices`.

    `entry_options` has a row for each report, with the option of each counted item.
    """
    if not len(packed_reports):
        return
    stratum_indices = factorize_response_patterns(instrument, packed_reports, item_indices)
    _, first_rows, sizes = np.unique(stratum_indices, return_index=True, return_counts=True)
    counts_by_item = []
    for noise, options in zip(instrument.noise_model.counted_items, entry_options.T, strict=True):
        counts = noise.sample_dummies(len(sizes), rng)
        np.add.at(counts, (stratum_indices, options), 1)
        counts_by_item.append(counts.tolist())
    background_reports = packed_reports[first_rows] & build_item_mask(instrument, item_indices)
    for index, size in enumerate(sizes.tolist()):
        yield Stratum(
            audience,
            tuple(item_indices),
            background_reports[index].tobytes().hex(),
            envelope_count=size,
            opened_count=size,
            option_counts=tuple(tuple(counts[index]) for counts in counts_by_item),
            unreadable_counts=(0,) * len(counts_by_item),
        )
