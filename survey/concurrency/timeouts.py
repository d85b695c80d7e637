"""Timeouts for code that waits on the gevent loop."""

from contextlib import AbstractContextManager, nullcontext

import gevent

from survey.concurrency.thread_pool import is_gevent_active


def enforce_timeout(seconds: float, error: Exception) -> AbstractContextManager[object]:
    """Raise `error` in the block if it is still waiting after `seconds`. This needs gevent."""
    return gevent.Timeout(seconds, error) if is_gevent_active() else nullcontext()
