"""Group commit: requests that arrive while one group is being handled form the next group."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import gevent

from survey.concurrency.thread_pool import WorkerThreadPool, is_gevent_active
from survey.errors import DatabaseUnavailableError

RequestT = TypeVar("RequestT")
ResultT = TypeVar("ResultT")

MAX_CONCURRENT_TOPICS = 4
MAX_GROUP_SIZE = 500
COMMIT_DELAY_SECONDS = 0.01
# A longer wait means that the database is stalled. Fail, so that the browser retries.
QUEUE_TIMEOUT_SECONDS = 3


@dataclass
class _RequestGroup(Generic[RequestT, ResultT]):
    requests: list[RequestT] = field(default_factory=list)
    created_at: float = field(default_factory=time.monotonic)
    is_open: bool = True
    done: threading.Event = field(default_factory=lambda: threading.Event())
    outcome: Sequence[ResultT] | Exception = ()


class GroupCommitQueue(Generic[RequestT, ResultT]):
    """Calls `handle_group(topic, requests)` once for concurrent requests on the same topic."""

    def __init__(
        self, handle_group: Callable[[str, Sequence[RequestT]], Sequence[ResultT]]
    ) -> None:
        self._handle_group = handle_group
        self._thread_pool = WorkerThreadPool(MAX_CONCURRENT_TOPICS)
        self._lock = threading.Lock()
        self._latest_groups: dict[str, _RequestGroup[RequestT, ResultT]] = {}

    def submit(self, topic: str, request: RequestT) -> ResultT:
        """Add `request` to the open group for `topic`, wait, and return the request's result.

        If `handle_group` raises an exception, every request in the group raises it.
        """
        with self._lock:
            group = previous_group = self._latest_groups.get(topic)
            if group is None or not group.is_open or len(group.requests) == MAX_GROUP_SIZE:
                group = self._latest_groups[topic] = _RequestGroup()
            index = len(group.requests)
            group.requests.append(request)
        if index == 0:
            self._process_group(topic, group, previous_group)
        group.done.wait()
        if isinstance(group.outcome, Exception):
            raise group.outcome
        return group.outcome[index]

    def _process_group(
        self,
        topic: str,
        group: _RequestGroup[RequestT, ResultT],
        previous_group: _RequestGroup[RequestT, ResultT] | None,
    ) -> None:
        """Wait for `previous_group`, then handle `group`. Only its first request calls this."""

        def handle_unless_expired() -> Sequence[ResultT]:
            if time.monotonic() - group.created_at > QUEUE_TIMEOUT_SECONDS:
                raise DatabaseUnavailableError(
                    "The database can't be used right now: it is too busy."
                )
            return self._handle_group(topic, group.requests)

        if previous_group:
            previous_group.done.wait()
        _yield_to_pending_requests()
        with self._lock:
            group.is_open = False
        try:
            group.outcome = self._thread_pool.run(handle_unless_expired)
        except Exception as error:
            group.outcome = error
        with self._lock:
            if self._latest_groups[topic] is group:
                del self._latest_groups[topic]
        group.done.set()


class RequestCoalescer(Generic[ResultT]):
    """Shares one call of `compute_result(topic)` among concurrent requests.

    The call starts after all of those requests arrived, so the result is never stale.
    """

    def __init__(self, compute_result: Callable[[str], ResultT]) -> None:
        self._queue: GroupCommitQueue[None, ResultT] = GroupCommitQueue(
            lambda topic, requests: [compute_result(topic)] * len(requests)
        )

    def fetch_result(self, topic: str) -> ResultT:
        return self._queue.submit(topic, None)


def _yield_to_pending_requests() -> None:
    """Yield to the event loop, so that requests already received can join this commit."""
    if is_gevent_active():
        with gevent.Timeout(COMMIT_DELAY_SECONDS, False):
            gevent.idle()
