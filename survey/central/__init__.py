"""Differentially private releases from confidential data that a trusted curator holds.

`Curator` releases statistics, and `survey.central.tuning` releases a model's best setting. Both
require the `central` extra.
"""

from importlib.util import find_spec

if not (find_spec("opendp") and find_spec("sklearn")):
    raise ModuleNotFoundError(
        "Central releases need an extra. From a clone, run: "
        'pip install -c constraints.txt ".[central]"',
        name=__name__,
    )

from survey.central.curator import Curator

__all__ = ["Curator"]
