from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from survey.relay.shuffler import shuffle_into_batches


@given(st.integers(0, 60), st.integers(2, 9), st.booleans())
def test_every_entry_is_in_exactly_one_full_batch_or_retained(entry_count, batch_size, closed):
    batches, retained_entries = shuffle_into_batches(
        [bytes([value]) for value in range(entry_count)], batch_size, closed=closed
    )
    assert all(
        batch_size <= len(batch) < 2 * batch_size and list(batch) == sorted(batch)
        for batch in batches
    )
    output_values = sorted(b"".join(batches + retained_entries))
    assert output_values == list(range(entry_count))
    if closed:
        assert len(retained_entries) == (entry_count if entry_count < batch_size else 0)
    else:
        assert min(entry_count, batch_size) <= len(retained_entries) < 2 * batch_size


def test_batch_selection_is_independent_of_entry_index_and_value():
    entries = [b"a", b"b", b"c", b"d"]
    batch_counts = Counter(
        shuffle_into_batches(entries, 2, closed=False)[0][0] for _ in range(6000)
    )
    # Each pair's count has mean 1,000 and standard deviation 29.
    assert len(batch_counts) == 6
    assert all(800 < batch_count < 1200 for batch_count in batch_counts.values())
