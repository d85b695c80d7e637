"""Simulate a trustee's count of given true answers, which may depend on each other."""

import numpy as np

from survey.analysis.planning.answer_encoding import encode_true_options
from survey.analysis.planning.simulated_counts import simulate_strata
from survey.analysis.reports import Reports
from survey.questionnaire.instrument.strata import resolve_stratifiers


def make_counted_reports(instrument, rng, stratifiers, audience_indices=0, **answers):
    """Randomize and count `answers`. Each is an array of option indices, with NaN if declined."""
    noise_model = instrument.noise_model
    answers = {name: 1.0 * values for name, values in answers.items()}
    true_options = encode_true_options(instrument, answers, rng)
    rows = np.packbits(noise_model.sample_reports(true_options, rng), axis=1)
    entry_options = np.transpose(
        [noise.sample_options(true_options, rng) for noise in noise_model.counted_items]
    )
    item_indices = resolve_stratifiers(instrument, stratifiers)
    packed, strata = {}, []
    for index, audience in enumerate(instrument.survey.audiences or [""]):
        mask = np.broadcast_to(audience_indices == index, len(rows))
        packed[audience] = rows[mask]
        strata += simulate_strata(
            instrument, audience, rows[mask], entry_options[mask], item_indices, rng
        )
    return Reports(instrument, packed, strata=tuple(strata))
