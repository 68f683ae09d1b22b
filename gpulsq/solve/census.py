"""Groups with too few rows are neither solved nor stored: one stands in for all of its kind."""

from collections.abc import Callable

import numpy as np

from ..kernels.engine import Engine
from ..libraries import Array
from ..numerics.double_double import rounded
from ..numerics.packed import row_start
from ..numerics.scalar import is_finite
from ..numerics.trees import on_host
from ..solution.accept import has_enough_rows
from ..solution.task import Task
from ..sources.groups import Groups
from ..summary.weights import PRESENT, USABLE

FACTOR_VALUES = 1 << 20  # fewer are not worth a census


def without_short_groups(
    task: Task, engine: Engine, groups: Groups, refuse_invalid: Callable[[], None]
) -> tuple[Groups, np.ndarray | None]:
    """The groups to solve and, unless they are all, for each group the one that answers for it."""
    size, sets, per_set = task.terms.size, groups.segments.count, groups.designs_per_set
    if sets * row_start(size) <= max(FACTOR_VALUES, groups.data.y.shape[1] * size):
        return groups, None
    short = np.flatnonzero(groups.segments.lengths < task.min_rows)
    if not len(short):
        return groups, None
    usable, enough, finite = _census(task, engine, groups.select_sets(short))
    if not finite.all():
        refuse_invalid()
    is_hopeless = ~enough.reshape(-1, per_set).any(axis=1)
    hopeless, counts = short[is_hopeless], usable.reshape(-1, per_set)[is_hopeless]
    rows = np.ascontiguousarray(counts).view(f"V{counts.itemsize * per_set}")[:, 0]
    _, first, kind = np.unique(rows, return_index=True, return_inverse=True)
    stand_in = np.arange(sets)
    stand_in[hopeless] = hopeless[first][kind]
    is_kept = stand_in == np.arange(sets)
    return groups.select_sets(np.flatnonzero(is_kept)), (np.cumsum(is_kept) - 1)[stand_in]


def _census(task: Task, engine: Engine, groups: Groups) -> tuple[np.ndarray, ...]:
    """For each design: its usable rows, whether they are enough, and whether all are finite."""
    backend, terms = engine.backend, task.terms
    xp = backend.xp

    def of_bundle(bundle: Groups) -> tuple[Array, ...]:
        rows = bundle.read(backend, range(bundle.longest))
        x, counts, zero_terms = rounded(rows.x), rows.row_counts(), 0.0
        if task.discounts_zero_terms:
            is_zero = xp.astype(xp.all((x == 0) | (rows.root() == 0), axis=1), xp.int8)
            zero_terms = backend.cast(xp.count_nonzero(terms.exponents(is_zero), axis=-1))
        rules = task.min_rows, zero_terms, terms.first, task.allow_wide
        total = sum(xp.sum(part, axis=(1, 2)) for part in (x, rounded(rows.y), rows.root()))
        usable = counts[:, USABLE]
        return usable, has_enough_rows(usable, counts[:, PRESENT], *rules), is_finite(total)

    return on_host(groups.map_bundles(of_bundle, backend, terms, squares_held=0))
