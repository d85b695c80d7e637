from survey.server.rate_limiter import RateLimiter


def test_rate_limiter_refills_at_configured_rate_up_to_capacity(monkeypatch):
    rate_limiter = RateLimiter(max_requests=6, period_seconds=60)

    def count_allowed_requests(now_seconds):
        monkeypatch.setattr("time.monotonic", lambda: now_seconds)
        return sum(rate_limiter.try_acquire("sender") for _ in range(20))

    assert [count_allowed_requests(now_seconds) for now_seconds in (100, 109, 110, 140, 1000)] == [
        6,
        0,
        1,
        3,
        6,
    ]
