"""Choose which entries are forwarded in the same batch, and in what order."""

import secrets
from collections.abc import Sequence


def shuffle_into_batches(
    entries: Sequence[bytes], batch_size: int, *, closed: bool
) -> tuple[list[bytes], list[bytes]]:
    """Split `entries` at random, and return the batches to forward and the entries to retain.

    While the survey is open, at least `batch_size` entries are retained, so that the last
    respondents also get a full anonymity set. They form the final batch once it is `closed`. A
    closed survey with fewer than `batch_size` entries retains them, in case it reopens.

    >>> batches, retained = shuffle_into_batches([b"x"] * 11, 3, closed=False)
    >>> batches, len(retained)
    ([b'xxx', b'xxx'], 5)
    >>> shuffle_into_batches(retained, 3, closed=True)
    ([b'xxxxx'], [])
    >>> shuffle_into_batches([b"x"] * 2, 3, closed=True)
    ([], [b'x', b'x'])
    """
    # Select at random, not by value: if the lowest went first, a low entry would be a recent one.
    shuffled_entries = secrets.SystemRandom().sample(entries, len(entries))
    forwarded_count = max(len(shuffled_entries) // batch_size - 1, 0) * batch_size
    groups = [
        shuffled_entries[start : start + batch_size]
        for start in range(0, forwarded_count, batch_size)
    ]
    retained_entries = shuffled_entries[forwarded_count:]
    if closed and len(retained_entries) >= batch_size:
        groups = [*groups, retained_entries]
        retained_entries = []
    # An entry starts with a random ephemeral key, so sorting is a shuffle that the relay can't
    # bias.
    return [b"".join(sorted(group)) for group in groups], sorted(retained_entries)
