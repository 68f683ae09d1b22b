"""Where the windows of a table start, and how they are cut into runs that share their sums.

Positions count the rows in the order of a `Timeline`. A window is the end of its run's head, then
the run's carry, then the start of the run itself:

    ....[ head ][     carry     ][  run  ]....
           ^-------- window --------^

So its sums are only ever added, and a row leaves no trace in the windows that lack it.
"""

from typing import NamedTuple

import numpy as np

from ..inputs.segments import Segments
from ..kernels.engine import Engine
from ..numerics.indexing import ragged_range
from ..numerics.recurrences import cut_into_runs


class Bounds(NamedTuple):
    """Of the window that ends at each position."""

    groups: Segments
    longest: int  # without `starts`, the rows of every window that its group does not cut short
    starts: np.ndarray | None = None

    def start_of(self, ends: np.ndarray) -> np.ndarray:
        if self.starts is not None:
            return self.starts[ends]
        group = np.searchsorted(self.groups.stop, ends, "right")
        return np.maximum(ends + 1 - self.longest, self.groups.start[group])


def runs_and_heads(bounds: Bounds, most: int, engine: Engine) -> tuple[Segments, Segments]:
    """Neither has more than `most` rows. The carry is what lies between them."""
    groups = bounds.groups
    if bounds.starts is None:
        length = min(bounds.longest, most)
        group, index = ragged_range(-(-groups.lengths // length))
        first = groups.start[group] + index * length
    else:
        first = np.empty(len(bounds.starts), int)
        first = first[: engine.compiled(cut_into_runs)(bounds.starts, most, first)].copy()
    stop = np.append(first[1:], groups.stop[-1])
    head_start = bounds.start_of(first)
    head_stop = np.where(first - head_start <= most, first, bounds.start_of(stop - 1))
    return Segments(first, stop), Segments(head_start, head_stop)
