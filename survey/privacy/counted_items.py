"""Define `CountedItem`, a protected item of a survey with a trustee.

The browser randomizes it only lightly, and encrypts it. The site learns nothing of it but counts,
to which the trustee has added dummies. See `survey.privacy.dummies` for the guarantee.
"""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from survey.common.array_types import FloatArray, IntArray
from survey.privacy.dummies import Dummies, count_shifts
from survey.privacy.items import MAX_EPSILON, Item

# By default, the browser reports a protected answer unchanged with probability 49/50.
DEFAULT_LOCAL_MATCH_ODDS = 49
# A finer grid for numbers would save less in rounding than it costs in dummies.
ROUNDING_POINT_COUNT = 5

# One option for each variable of an item.
Path = tuple[int, ...]


def compute_default_local_epsilon(option_count: int) -> float:
    return min(math.log(DEFAULT_LOCAL_MATCH_ODDS * (option_count - 1)), MAX_EPSILON)


@dataclass(frozen=True)
class CountedItem:
    """One variable, or several that skip logic connects. Its options are their `paths`."""

    name: str
    variable_indices: tuple[int, ...]
    paths: tuple[Path, ...]
    local_epsilon: float
    dummies: Dummies

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        paths = data.get("paths") or [[option] for option in range(data["options"])]
        return cls(
            data["name"],
            tuple(data["variables"]),
            tuple(map(tuple, paths)),
            float(data["epsilon"]),
            Dummies(float(data["dummies"]["decay"]), int(data["dummies"]["center"])),
        )

    def to_json(self) -> dict[str, Any]:
        data = self.local_item.to_json() | {
            "dummies": asdict(self.dummies),
            "variables": list(self.variable_indices),
        }
        is_single_variable = len(self.variable_indices) == 1
        return data if is_single_variable else data | {"paths": list(map(list, self.paths))}

    @property
    def option_count(self) -> int:
        return len(self.paths)

    @property
    def shift_count(self) -> int:
        return count_shifts(self.option_count)

    @property
    def epsilon(self) -> float:
        """The guarantee against the site, if the trustee is honest."""
        return self.shift_count * self.dummies.decay

    @cached_property
    def local_item(self) -> Item:
        """The randomization in the browser, which is all that is left if the trustee colludes."""
        return Item(self.name, self.option_count, 1, self.local_epsilon)

    def build_membership_matrix(self, variable_index: int, option_count: int) -> FloatArray:
        """Return a 0/1 matrix: whether each path (columns) has each of the variable's options."""
        column = self.variable_indices.index(variable_index)
        return np.eye(option_count)[:, [path[column] for path in self.paths]]

    def find_path_indices(self, true_options: IntArray) -> IntArray:
        """Return the path of each row of `true_options`, which has a column for each variable."""
        options = true_options[:, self.variable_indices]
        if len(self.variable_indices) == 1:
            return options[:, 0]
        path_indices: IntArray = (options[:, None] == np.array(self.paths)).all(-1).argmax(-1)
        return path_indices
