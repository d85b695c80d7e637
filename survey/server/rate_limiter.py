"""An in-memory rate limiter that stores no IP addresses."""

import mmap
import time

SLOT_COUNT = 1 << 18


class RateLimiter:
    """A token bucket: `max_requests` per `period_seconds` for each client. 0 means no limit.

    Client keys are hashed to slots, and each slot stores the time at which its bucket is full
    again. The slots are shared with workers forked later. They are not locked, but a race can only
    allow a few extra requests.
    """

    def __init__(self, max_requests: int, period_seconds: float = 60) -> None:
        self._seconds_per_request = period_seconds / max_requests if max_requests else 0.0
        self._period_seconds = period_seconds
        self._refill_times = memoryview(mmap.mmap(-1, SLOT_COUNT * 8)).cast("d")

    def try_acquire(self, client_key: str) -> bool:
        """Take a token for `client_key`, and return whether one was available."""
        slot = hash(client_key) % SLOT_COUNT
        now = time.monotonic()
        refill_time = max(self._refill_times[slot], now) + self._seconds_per_request
        if refill_time - now > self._period_seconds + 1e-6:
            return False
        self._refill_times[slot] = refill_time
        return True

    def release(self, client_key: str) -> None:
        """Refund the token that the last `try_acquire` took for `client_key`."""
        self._refill_times[hash(client_key) % SLOT_COUNT] -= self._seconds_per_request
