"""Paths of the templates, static files and examples."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# They are inside the package in a wheel, and next to it in a source checkout.
_RESOURCE_ROOT = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "templates").is_dir() else _PACKAGE_DIRECTORY.parent
)

TEMPLATES_DIRECTORY = _RESOURCE_ROOT / "templates"
STATIC_DIRECTORY = _RESOURCE_ROOT / "static"
EXAMPLES_DIRECTORY = _RESOURCE_ROOT / "examples"
