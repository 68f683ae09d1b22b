"""Rolling windows as sums that are only ever added, so that a row leaves no trace behind.

Each group is cut into spans of one window's length. A window is then a suffix of one span and a
prefix of the next. Spans are cut further into short runs: a window is a suffix of the run one
window back (its head), whole runs in between (its carry), and a prefix of its own run.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..inputs.segments import Segments
from ..kernels.engine import Engine
from ..kernels.protocol import WindowRuns
from ..libraries import Backend, backend_of, to_host
from ..numerics.arithmetic import select
from ..numerics.double_double import DoubleDouble, Number, backend_for, rounded
from ..numerics.indexing import Positions, ragged_range, slices
from ..numerics.trees import assign, concat, reshape, take
from ..summary.column_stats import fitted_to_terms
from ..summary.design_matrix import design_matrix
from ..summary.gram import Sums, pack_sums, unpack_sums
from ..summary.rows import Rows
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .groups import Groups


@dataclass(frozen=True)
class Runs(WindowRuns):
    layout: Groups
    place: np.ndarray  # by run: the number of earlier runs in its span
    origin: np.ndarray  # by run: the position of its group's first row

    def select(self, designs: Positions) -> Self:
        scaling, carry = take(self.scaling, designs), take(self.carry, designs)
        return replace(self, layout=self.layout.select(designs), scaling=scaling, carry=carry)


def runs_of(backend: Backend, groups: Groups, window: int, run: int) -> Runs:
    segments = groups.segments
    group, index = ragged_range(-(-segments.lengths // window))
    span_start = segments.start[group] + index * window
    span_stop = np.minimum(span_start + window, segments.stop[group])
    span, place = ragged_range(-(-(span_stop - span_start) // run))
    start = span_start[span] + place * run
    anchors = _anchors(backend, replace(groups, segments=Segments(span_start, span_stop)))
    return Runs(
        layout=replace(groups, segments=Segments(start, np.minimum(start + run, span_stop[span]))),
        window=window,
        head=np.where(index[span] > 0, np.minimum(run, window - place * run), 0),
        scaling=take(anchors, _designs_of(span, groups.designs_per_set)),
        carry=None,
        place=place,
        origin=segments.start[group][span],
    )


def with_carry(runs: Runs, engine: Engine, terms: Terms, extended: bool) -> Runs:
    """With the scaling that `terms` take, and the sums of the whole runs inside each window."""
    runs = replace(runs, scaling=fitted_to_terms(terms, runs.scaling))
    if not runs.place.any():
        return runs

    def packed_sums(layout: Groups, scaling: Scaling) -> Number:
        held = 0 if engine.kernels else layout.longest
        cuts = slices(
            layout.count, engine.backend.block_values // (terms.size * (terms.size + held))
        )
        sums = (
            layout.select(cut).sums(engine, terms, take(scaling, cut), extended) for cut in cuts
        )
        return concat([pack_sums(part) for part in sums])

    layout, per_set = runs.layout, runs.layout.designs_per_set
    place = np.repeat(runs.place, per_set)
    carry = _earlier_in_span(packed_sums(layout, runs.scaling), place, per_set)
    if runs.head.any():
        # Runs are summed again in the scaling of the span after theirs, whose windows they start.
        per_span = int(runs.place.max()) + 1
        following = np.flatnonzero((runs.head > 0) & (runs.place == 0))
        sets = (following[:, None] - 1 - np.arange(per_span)).ravel()  # last run first
        scaling = take(runs.scaling, _designs_of(np.repeat(following, per_span), per_set))
        sums = packed_sums(replace(layout, chosen=_designs_of(sets, per_set)), scaling)
        from_end = np.repeat(np.tile(np.arange(per_span), len(following)), per_set)
        later = _earlier_in_span(sums, from_end, per_set)
        span = np.maximum(np.searchsorted(following, np.arange(len(runs.head)), "right") - 1, 0)
        later = take(later, _designs_of((span + 1) * per_span - 1 - runs.place, per_set))
        headed = backend_for(carry).from_host(np.repeat(runs.head > 0, per_set))
        carry = carry + select(headed[:, None], later)
    return replace(runs, carry=carry)


def window_sums(backend: Backend, terms: Terms, runs: Runs, extended: bool) -> Sums:
    """Sums of (design, offset), flattened, for offsets up to the longest of the runs."""
    layout, length = runs.layout, runs.layout.longest

    def products(rows: Rows) -> Number:
        columns = concat(design_matrix(terms, rows, runs.scaling, extended), -1)
        left, right = np.tril_indices(terms.size + 1)
        return concat(
            [take(columns, left, -1) * take(columns, right, -1), rows.counts_by_row()], -1
        )

    sums = _running(products(layout.read(backend, range(length))))
    head = runs.head[layout.sets]
    if head.any():
        count = max(int(head.max()), length)
        inside = np.arange(count, 0, -1) < head[:, None]
        rows = layout.read(backend, range(count - runs.window, -runs.window, -1), inside)
        sums = sums + take(_running(products(rows)), count - 1 - np.arange(length), 1)
    if runs.carry is not None:
        sums = sums + runs.carry[:, None, :]
    return unpack_sums(terms, reshape(sums, (-1, sums.shape[-1])))


def _anchors(backend: Backend, spans: Groups) -> Scaling:
    """The first usable row of each span. Every window that ends there or later holds it."""
    if not spans.data.is_weighted:
        x, y, *_ = spans.read(backend, range(1))
        return Scaling(rounded(x)[:, 0, :], rounded(y)[:, 0, :])
    xp, waiting = backend.xp, np.arange(spans.count)
    scaling, first, count = None, 0, 1
    while len(waiting):
        rows = spans.select(waiting).read(backend, range(first, first + count))
        usable = rows.usable[..., 0]  # type: ignore[index]
        at = xp.argmax(xp.astype(usable, xp.int8), axis=1)[:, None, None]
        found = Scaling(*(xp.take_along_axis(rounded(v), at, axis=1)[:, 0, :] for v in rows[:2]))
        scaling = found if scaling is None else assign(scaling, waiting, found)
        first += count
        waiting = waiting[~to_host(xp.any(usable, axis=1)) & (spans.lengths[waiting] > first)]
        count = max(1, min(4 * first, (1 << 17) // max(1, len(waiting))))
    assert scaling is not None
    return scaling.finite()


def _running(values: Number) -> Number:
    """Cumulative sums along axis 1."""
    if not isinstance(values, DoubleDouble):
        return backend_of(values).xp.cumulative_sum(values, axis=1)
    sums = [values[:, :1, :]]
    for row in range(1, values.shape[1]):
        sums.append(sums[-1] + values[:, row : row + 1, :])
    return concat(sums, 1)


def _earlier_in_span(sums: Number, place: np.ndarray, stride: int) -> Number:
    """For each entry, the sum of the `place` entries before it, `stride` apart (a Hillis-Steele
    scan)."""
    backend, index = backend_for(sums), np.arange(len(place))

    def back(values: Number, distance: int) -> Number:
        earlier = take(values, np.maximum(index - distance * stride, 0))
        return select(backend.from_host(place >= distance)[:, None], earlier)

    sums, distance = back(sums, 1), 1
    while distance < place.max():
        sums, distance = sums + back(sums, distance), 2 * distance
    return sums


def _designs_of(sets: np.ndarray, per_set: int) -> np.ndarray:
    return (sets[:, None] * per_set + np.arange(per_set)).ravel()
