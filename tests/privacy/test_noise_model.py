import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from survey import analysis
from survey.privacy.design import Design
from survey.privacy.items import Item
from survey.privacy.noise_model import NoiseModel


@pytest.mark.parametrize("match", [0, 1])
@pytest.mark.parametrize(("option_count", "subset_size"), [(2, 1), (5, 1), (5, 2), (7, 3)])
def test_pair_counts_match_enumeration_of_subsets(option_count, subset_size, match):
    [noise] = NoiseModel(Design((Item("item", option_count, subset_size, 1.0),))).items
    true_counts = np.arange(1.0, option_count + 1)
    expected = np.zeros((option_count, option_count))
    for true_option, count in enumerate(true_counts):
        subsets = [
            subset
            for subset in combinations(range(option_count), subset_size)
            if (true_option in subset) == match
        ]
        for subset in subsets:
            expected[np.ix_(subset, subset)] += count / len(subsets)
    assert noise.compute_expected_pair_counts(match, true_counts) == pytest.approx(expected)


def test_analysis_reads_rates_only_through_the_noise_model():
    sources = {path: path.read_text() for path in Path(analysis.__file__).parent.rglob("*.py")}
    assert any("noise_model.items" in source for source in sources.values())
    pattern = re.compile(r"design\.(rates|offset|compute_match)|privacy\.sampler")
    assert [path.name for path, source in sources.items() if pattern.search(source)] == []
