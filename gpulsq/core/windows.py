"""Rolling windows as sums that are only ever added, so that a row leaves no trace behind.

Each group is cut into blocks of one window's length. A window is then a suffix of one block and a
prefix of the next. Blocks are cut further into short runs: a window is a suffix of the run one
window back (its head), whole runs in between (its carry), and a prefix of its own run.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..libraries import Backend, backend_of, to_host
from .design import Basis, Spread, design_of
from .doubled import Doubled
from .model import Model
from .numbers import (
    Number,
    assign,
    backend_for,
    concat,
    ragged_range,
    reshape,
    rounded,
    take,
    where,
)
from .problems import Positions, Problems
from .rows import Rows
from .segments import Segments
from .summary import Sums, unpack_sums
from .survey import for_model


@dataclass(frozen=True)
class Windows:
    """The windows that end in some runs. Arrays are by run, and `basis` by design of `runs`."""

    runs: Problems
    window: int
    place: np.ndarray  # the number of earlier runs in the block
    head: np.ndarray  # the rows of the run one window back; 0 in a group's first block
    origin: np.ndarray  # the position of the group's first row
    basis: Basis
    carry: Number | None = None  # packed sums

    def select(self, positions: Positions) -> "Windows":
        basis, carry = take(self.basis, positions), take(self.carry, positions)
        return replace(self, runs=self.runs.select(positions), basis=basis, carry=carry)

    def alone(self, designs: np.ndarray, offsets: np.ndarray) -> Problems:
        """Some of the windows as ordinary problems."""
        runs = self.runs
        assert runs.segments is not None
        sets, per_set = runs.sets[designs], runs.designs_per_set
        stop = runs.segments.start[sets] + offsets + 1
        start = np.maximum(stop - self.window, self.origin[sets])
        chosen = np.arange(len(sets)) * per_set + runs.ids[designs] % per_set
        return replace(runs, segments=Segments(start, stop, overlap=True), chosen=chosen)

    def outputs(self, designs: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Where those windows stand in a result that is aligned with the input rows."""
        runs = self.runs
        assert runs.segments is not None
        rows = runs.segments.start[runs.sets[designs]] + offsets
        if runs.order is not None:
            rows = to_host(take(runs.order, rows))
        return rows * runs.designs_per_set + runs.ids[designs] % runs.designs_per_set

    def members_at(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `outputs`, sorted by design."""
        runs = self.runs
        assert runs.segments is not None
        positions, target = np.divmod(outputs, runs.designs_per_set)
        if runs.order is not None:
            position_of = np.empty(runs.order.shape[0], int)
            position_of[to_host(runs.order)] = np.arange(len(position_of))
            positions = position_of[positions]
        run = np.searchsorted(runs.segments.start, positions, "right") - 1
        designs = run * runs.designs_per_set + target
        by_design = np.argsort(designs, kind="stable")
        return designs[by_design], (positions - runs.segments.start[run])[by_design]

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """The design and the offset in its run of every window."""
        return ragged_range(self.runs.lengths)


def windows_of(backend: Backend, model: Model, groups: Problems, window: int, run: int) -> Windows:
    segments = groups.segments
    assert segments is not None
    group, index = ragged_range(-(-segments.lengths // window))
    block_start = segments.start[group] + index * window
    block_stop = np.minimum(block_start + window, segments.stop[group])
    block, place = ragged_range(-(-(block_stop - block_start) // run))
    start = block_start[block] + place * run
    runs = replace(groups, segments=Segments(start, np.minimum(start + run, block_stop[block])))
    head = np.where(index[block] > 0, np.minimum(run, window - place * run), 0)
    anchors = _anchors(backend, replace(groups, segments=Segments(block_start, block_stop)))
    basis = take(for_model(model, anchors), _designs_of(block, groups.designs_per_set))
    return Windows(runs, window, place, head, segments.start[group][block], basis)


def scaled(windows: Windows) -> Windows:
    """The windows in a basis scaled by the anchor rows, as the careful solve needs."""
    shift, level, _ = windows.basis
    xp = backend_of(shift).xp
    spread = Spread(xp.zeros_like(shift), xp.zeros_like(level), xp.zeros_like(level[:, 0]))
    return replace(windows, basis=Basis(shift, level, spread))


def with_carry(windows: Windows, packed_sums: Callable[[Problems, Basis], Number]) -> Windows:
    """Add the sums of the whole runs inside each run's windows."""
    if not windows.place.any():
        return windows
    runs, per_set = windows.runs, windows.runs.designs_per_set
    place = np.repeat(windows.place, per_set)
    carry = _earlier_in_block(packed_sums(runs, windows.basis), place, per_set)
    if windows.head.any():
        # Runs are summed again in the basis of the block after theirs, whose windows they start.
        per_block = int(windows.place.max()) + 1
        following = np.flatnonzero((windows.head > 0) & (windows.place == 0))
        sets = (following[:, None] - 1 - np.arange(per_block)).ravel()  # last run first
        basis = take(windows.basis, _designs_of(np.repeat(following, per_block), per_set))
        sums = packed_sums(replace(runs, chosen=_designs_of(sets, per_set)), basis)
        from_end = np.repeat(np.tile(np.arange(per_block), len(following)), per_set)
        later = _earlier_in_block(sums, from_end, per_set)
        block = np.maximum(np.searchsorted(following, np.arange(len(windows.head)), "right") - 1, 0)
        later = take(later, _designs_of((block + 1) * per_block - 1 - windows.place, per_set))
        headed = backend_for(carry).from_host(np.repeat(windows.head > 0, per_set))
        carry = carry + where(headed[:, None], later)
    return replace(windows, carry=carry)


def window_sums(backend: Backend, model: Model, windows: Windows, extended: bool) -> Sums:
    """Sums of (design, offset), flattened, for offsets up to the longest of the runs."""
    runs, length = windows.runs, windows.runs.longest

    def products(rows: Rows) -> Number:
        columns = concat(design_of(model, rows, windows.basis, extended), -1)
        left, right = np.tril_indices(model.size + 1)
        return concat([take(columns, left, -1) * take(columns, right, -1), rows.row_tallies()], -1)

    sums = _running(products(runs.read(backend, range(length))))
    head = windows.head[runs.sets]
    if head.any():
        count = max(int(head.max()), length)
        inside = np.arange(count, 0, -1) < head[:, None]
        rows = runs.read(backend, range(count - windows.window, -windows.window, -1), inside)
        sums = sums + take(_running(products(rows)), count - 1 - np.arange(length), 1)
    if windows.carry is not None:
        sums = sums + windows.carry[:, None, :]
    return unpack_sums(model, reshape(sums, (-1, sums.shape[-1])))


def _anchors(backend: Backend, blocks: Problems) -> Basis:
    """The first usable row of each block. Every window that ends there or later holds it."""
    if not blocks.data.is_weighted:
        x, y, *_ = blocks.read(backend, range(1))
        return Basis(rounded(x)[:, 0, :], rounded(y)[:, 0, :])
    xp, waiting = backend.xp, np.arange(blocks.count)
    basis, first, count = None, 0, 1
    while len(waiting):
        rows = blocks.select(waiting).read(backend, range(first, first + count))
        usable = rows.usable[..., 0]  # type: ignore[index]
        at = xp.argmax(xp.astype(usable, xp.int8), axis=1)[:, None, None]
        found = Basis(*(xp.take_along_axis(rounded(v), at, axis=1)[:, 0, :] for v in rows[:2]))
        basis = found if basis is None else assign(basis, waiting, found)
        first += count
        waiting = waiting[~to_host(xp.any(usable, axis=1)) & (blocks.lengths[waiting] > first)]
        count = max(1, min(4 * first, (1 << 17) // max(1, len(waiting))))
    assert basis is not None
    return basis.finite()


def _running(values: Number) -> Number:
    """Cumulative sums along axis 1."""
    if not isinstance(values, Doubled):
        return backend_of(values).xp.cumulative_sum(values, axis=1)
    sums = [values[:, :1, :]]
    for row in range(1, values.shape[1]):
        sums.append(sums[-1] + values[:, row : row + 1, :])
    return concat(sums, 1)


def _earlier_in_block(sums: Number, place: np.ndarray, stride: int) -> Number:
    """For each entry, the sum of the `place` entries before it, `stride` apart, by doubling."""
    backend, index = backend_for(sums), np.arange(len(place))

    def back(values: Number, distance: int) -> Number:
        earlier = take(values, np.maximum(index - distance * stride, 0))
        return where(backend.from_host(place >= distance)[:, None], earlier)

    sums, distance = back(sums, 1), 1
    while distance < place.max():
        sums, distance = sums + back(sums, distance), 2 * distance
    return sums


def _designs_of(sets: np.ndarray, per_set: int) -> np.ndarray:
    return (sets[:, None] * per_set + np.arange(per_set)).ravel()
