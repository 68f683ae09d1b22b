"""Shorter ways to the fitted values and residuals of large NumPy fits."""

from typing import Any

import numpy as np

from ..inputs.convert import is_native, side_by_side, stored
from ..kernels.engine import KERNEL_VALUES
from ..libraries import NUMPY, backend_of
from ..numerics.trees import take, tree_map
from ..solution.records import Solution
from ..terms.protocol import Terms
from .prediction import terms_at
from .state import Solved

KERNEL_TARGETS = 4  # for more, the vectors run across the targets


def by_kernels(terms: Terms, solved: Solved, parts: tuple[Any, ...], y: Any) -> np.ndarray | None:
    """The fitted values or, with a `y`, the residuals; None where no kernel suits."""
    (batch, designs, width), rows = solved.targets.status.shape, parts[0].shape[1]
    arrays = [solved.targets.status, *map(stored, parts), y]
    if designs > 1 or terms.tables is None or any(backend_of(part) is not NUMPY for part in arrays):
        return None
    if batch * rows * (terms.size + width) < 4 * KERNEL_VALUES or not is_native(y):
        return None
    from ..kernels.cpu import predict

    by_design = tree_map(lambda part: part[:, 0, 0], solved.designs)
    solution = Solution(by_design, tree_map(lambda part: part[:, 0], solved.targets))
    if width <= KERNEL_TARGETS:
        return predict.fitted_values(terms, parts, y, solution)
    is_short = batch == 1 and rows * terms.size <= NUMPY.block_values
    if y is None or not is_short or y.dtype.kind != "f" or y.strides[2] != y.itemsize:
        return None
    columns = terms_at(terms, solved, side_by_side(parts, NUMPY)[:, None, None])[0, 0, 0]
    return predict.residuals_of_targets(columns, y[0], solution.targets)[None]


def under_one_shift(solved: Solved) -> tuple[Solved, np.ndarray] | None:
    """Targets with their own weights or gaps often still share their shift. If most do: all as
    targets of one design, and those for which that is wrong."""
    designs, count = solved.designs, solved.targets.status.shape[1]
    if count < 8:
        return None
    usual = take(designs, slice(count // 2, count // 2 + 1), 1)
    differs = (designs.shift != usual.shift) | (designs.exponent != usual.exponent)
    others = np.unique(np.flatnonzero(differs) // max(differs.shape[3], 1) % count)
    if 2 * len(others) > count:
        return None
    return Solved(usual, tree_map(lambda part: part.swapaxes(1, 2), solved.targets)), others
