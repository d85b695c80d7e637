import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from survey.concurrency import group_commit
from survey.concurrency.group_commit import GroupCommitQueue
from survey.errors import DatabaseUnavailableError
from tests.harness.processes import wait_until


def submit_behind_blocked_group(handle_numbers, request_count):
    """Submit 1 to `request_count` while request 0 is being handled, and return their futures."""
    handler_started, handler_released = threading.Event(), threading.Event()

    def handle_when_released(topic, numbers):
        handler_started.set()
        handler_released.wait(30)
        return handle_numbers(numbers) if numbers != [0] else [0]

    queue = GroupCommitQueue(handle_when_released)
    with ThreadPoolExecutor(request_count + 1) as pool:
        pool.submit(queue.submit, "topic", 0)
        handler_started.wait(30)
        futures = []
        for number in range(1, request_count + 1):
            futures.append(pool.submit(queue.submit, "topic", number))
            wait_until(lambda number=number: number in queue._latest_groups["topic"].requests)
        handler_released.set()
    assert queue._latest_groups == {}
    return futures


def test_concurrent_requests_are_grouped_and_get_their_own_results(monkeypatch):
    monkeypatch.setattr(group_commit, "MAX_GROUP_SIZE", 3)
    handled_groups = []

    def double_numbers(numbers):
        handled_groups.append(list(numbers))
        return [2 * number for number in numbers]

    assert [future.result() for future in submit_behind_blocked_group(double_numbers, 5)] == [
        2,
        4,
        6,
        8,
        10,
    ]
    assert handled_groups == [[1, 2, 3], [4, 5]]


def test_handler_exception_is_raised_for_every_request_in_group():
    errors = [future.exception() for future in submit_behind_blocked_group(lambda _: 1 / 0, 3)]
    assert [type(error) for error in errors] == [ZeroDivisionError] * 3


def test_queue_timeout_raises_database_unavailable_error(monkeypatch):
    queue = GroupCommitQueue(lambda topic, numbers: pytest.fail("The expired group was handled"))
    monkeypatch.setattr(group_commit, "QUEUE_TIMEOUT_SECONDS", -1)
    with pytest.raises(DatabaseUnavailableError):
        queue.submit("topic", 1)
