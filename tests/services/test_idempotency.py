from survey.services import idempotency


def test_key_finalized_without_outcome_can_be_claimed_again(database, monkeypatch):
    monkeypatch.setattr(idempotency, "CLAIM_TIMEOUT_SECONDS", 0.5)
    assert idempotency.claim_idempotency_key(database, "key") is None
    idempotency.finalize_idempotency_key(database, "key", None)
    assert idempotency.claim_idempotency_key(database, "key") is None
