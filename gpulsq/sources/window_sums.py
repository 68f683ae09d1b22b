"""The sums of the windows that end in some runs, on arrays; see window_bounds.py."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..kernels.engine import Engine
from ..kernels.protocol import WindowRuns
from ..libraries import Backend
from ..numerics.double_double import DoubleDouble, Number, backend_for
from ..numerics.indexing import Positions
from ..numerics.trees import concat, reshape, take
from ..summary.column_stats import fitted_to_terms
from ..summary.design_matrix import design_matrix
from ..summary.gram import Sums, unpack_sums
from ..summary.rows import Rows
from ..summary.weights import ROW_COUNTS
from ..terms.protocol import Terms
from .carry import carry_sums
from .fading import Fading
from .groups import Groups
from .window_bounds import Bounds, runs_and_heads


@dataclass(frozen=True)
class Runs(WindowRuns):
    layout: Groups
    bounds: Bounds
    fading: Fading | None

    def select(self, designs: Positions) -> Self:
        scaling, carry = take(self.scaling, designs), take(self.carry, designs)
        return replace(self, layout=self.layout.select(designs), scaling=scaling, carry=carry)


def runs_of(
    table: Groups, bounds: Bounds, fading: Fading | None, most: int, engine: Engine
) -> Runs:
    """Each is shifted by its first usable row, which all its later windows hold."""
    runs, heads = runs_and_heads(bounds, most, engine)
    layout = replace(table, segments=runs)
    return Runs(
        layout=layout,
        heads=heads,
        bounds=bounds,
        fading=fading,
        scaling=layout.first_usable_rows(engine.backend),
        carry=None,
    )


def with_carry(runs: Runs, engine: Engine, terms: Terms, extended: bool) -> Runs:
    """Also with the scaling that `terms` take."""
    scaling = fitted_to_terms(terms, runs.scaling)
    carry = carry_sums(runs.layout, runs.heads.stop, scaling, runs.fading, engine, terms, extended)
    return replace(runs, scaling=scaling, carry=carry)


def window_sums(backend: Backend, terms: Terms, runs: Runs, extended: bool) -> Sums:
    """Sums of (design, offset), flattened, for offsets up to the longest of the runs."""
    layout, fading, length = runs.layout, runs.fading, runs.layout.longest
    first = layout.segments.start[layout.sets, None]
    ends = np.minimum(first + np.arange(length), layout.segments.stop[layout.sets, None] - 1)

    def products(rows: Rows) -> Number:
        columns = concat(design_matrix(terms, rows, runs.scaling, extended), -1)
        left, right = np.tril_indices(terms.size + 1)
        return concat(
            [take(columns, left, -1) * take(columns, right, -1), rows.counts_by_row()], -1
        )

    def fade(sums: Number, earlier: np.ndarray, later: np.ndarray) -> Number:
        """The row counts stay as they are."""
        if fading is None:
            return sums
        factors = backend.from_host(fading.factor(earlier, later)[..., None])
        counts = sums[..., -ROW_COUNTS:] + 0.0 * factors
        return concat([sums[..., :-ROW_COUNTS] * factors, counts], -1)

    sums = products(layout.read(backend, range(length)))
    if fading is None:
        sums = _running(sums)
    else:
        steps = [sums[:, :1, :]]
        for row in range(1, length):
            earlier = fade(steps[-1], ends[:, row - 1 : row], ends[:, row : row + 1])
            steps.append(earlier + sums[:, row : row + 1, :])
        sums = concat(steps, 1)

    heads = replace(layout, segments=runs.heads)
    if count := int(heads.lengths.max()):
        # Backward, after one row of padding that stands for an empty head.
        offsets, head_start = np.arange(count, -1, -1), runs.heads.start[layout.sets, None]
        rows = products(heads.read(backend, range(count, -1, -1)))
        suffixes = _running(fade(rows, np.minimum(head_start + offsets, first), first))
        skipped = runs.bounds.start_of(ends) - head_start
        index = np.arange(layout.count)[:, None] * (count + 1) + count - skipped
        sums = sums + fade(take(reshape(suffixes, (-1, sums.shape[-1])), index), first, ends)
    if runs.carry is not None:
        sums = sums + fade(runs.carry[:, None, :], first - 1, ends)
    return unpack_sums(terms, reshape(sums, (-1, sums.shape[-1])))


def _running(values: Number) -> Number:
    """Cumulative sums along axis 1."""
    if not isinstance(values, DoubleDouble):
        return backend_for(values).xp.cumulative_sum(values, axis=1)
    sums = [values[:, :1, :]]
    for row in range(1, values.shape[1]):
        sums.append(sums[-1] + values[:, row : row + 1, :])
    return concat(sums, 1)
