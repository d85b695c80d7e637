"""Surveys that never store a true answer. This package re-exports the API in `survey.api`."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from survey.api import *  # noqa: F403
else:

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))

    def __getattr__(name: str) -> Any:
        # Import lazily, so that the command line starts without loading pandas and SciPy.
        if not name.startswith("_") and importlib.util.find_spec(f"survey.{name}"):
            return importlib.import_module(f"survey.{name}")
        api = importlib.import_module("survey.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'survey' has no attribute {name!r}")
        return getattr(api, name)
