import pytest


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    """Prevent a ledger in the developer's ./survey-data from being merged into the test's."""
    monkeypatch.chdir(tmp_path)
