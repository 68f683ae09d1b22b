"""Describe problems to a CPU kernel, and share its work among threads."""

import itertools
import math
import threading
from functools import partial
from typing import Any

import numpy as np

from ...inputs.convert import TICKS_PER_SECOND, stored
from ...inputs.derived import Indicators, InUnit
from ...inputs.layout import Layout, as_array
from ...libraries.threads import in_parallel
from ...numerics.powers_of_two import power_of_two
from ...solution.accept import EXTENDED_ERROR, sum_error
from ...solution.records import Solution
from ...solution.task import Task
from ...summary.gram import packed_size
from ...terms.protocol import Terms
from ...terms.scaling import Scaling
from ..protocol import (
    empty_solution,
)
from ..scalar.spec import spec_of, work_size
from . import straight
from .blocks import blocks_of
from .columns import dtype_code
from .emitter import MOST_TERMS, straight_routine
from .job import (
    FEATURES,
    INTEGER_SCRATCH,
    TILE_ROWS,
    TILE_STRIDE,
    TILES_PER_SUM,
    BlocksPart,
    DataPart,
    LayoutPart,
    OutputPart,
    RoutinesPart,
    ScalingPart,
    ScratchPart,
    SpecPart,
    TaskPart,
    WorkPart,
    record_of,
)
from .kernels import address_of
from .lanes import LANES
from .solving import solve_routine
from .summing import sum_rows
from .tiles import read_rows

MAX_TILE_TARGETS = 24
MAX_LANE_ROWS = TILES_PER_SUM**2 * TILE_ROWS
TURN_PRODUCTS = 1 << 23  # a thread's turn: about half a millisecond
FEWEST_PROBLEMS = 1 << 14  # that repay straight-line code
KEPT_SCRATCH = 1 << 18  # values; a thread keeps up to so many from one launch to the next
SPARE_SUMS = 4  # places after the sums, for what a block computes in vain and for short use


class Launch:
    """The parts of a job record, which keep its arrays alive."""

    def __init__(
        self,
        terms: Terms,
        layout: Layout,
        extended: bool,
        counts_rows: bool = False,
        history: int = 0,
    ) -> None:
        """`history` is the room, in values, that a lane needs for earlier rows."""
        self.terms, self.width, self.extended = terms, layout.width, extended
        tiles = -(-layout.width // MAX_TILE_TARGETS)
        targets = -(-layout.width // tiles)
        self.work = WorkPart(targets_per_tile=targets, target_tiles=tiles)
        self.sums_size = packed_size(terms.size, targets)
        values = terms.features + targets + 1
        sections = {
            "sums": self.sums_size + SPARE_SUMS,
            "shift": values,
            "scale": 2 * values,
            "work": work_size(terms.size),
            "running": self.sums_size,
            "untouched": self.sums_size * extended,
            "history": history,
        }
        tile = (terms.size + targets + FEATURES + terms.features) * TILE_STRIDE
        *starts, self.scratch_size = itertools.accumulate(sections.values(), initial=tile)
        self.routines = {"read_rows": read_rows, "sum_rows": sum_rows}
        self.parts: dict[str, tuple[Any, ...]] = {
            "data": _data_part(layout, counts_rows),
            "layout": _layout_part(layout),
            "spec": spec_part(terms),
            "blocks": _blocks_part(layout, tiles, blocks_of(terms.size, targets)),
            "scratch": ScratchPart(
                1 + extended, self.sums_size, **dict(zip(sections, starts, strict=True))
            ),
        }

    def solves(self, task: Task, designs: int, sum_length: int) -> Solution:
        """The room into which `run` will put the answers."""
        solution = empty_solution(np.empty, np.zeros, self.terms, designs, self.width)
        arrays = solution.designs._asdict() | solution.targets._asdict()
        self.parts["out"] = OutputPart(**{name: arrays.get(name) for name in OutputPart._fields})
        spec = spec_of(task, self.extended)
        is_narrow = not self.extended and self.terms.size <= MOST_TERMS + 1
        is_straight = is_narrow and designs * self.width >= FEWEST_PROBLEMS
        routine = (
            straight_routine(straight.solve_and_store, spec)
            if is_straight
            else solve_routine(self.extended)
        )
        self.routines["solve_and_store"], rules = routine, spec._asdict()
        self.parts["task"] = TaskPart(
            **{name: rules[name] for name in TaskPart._fields if name in rules},
            whole_rows=task.whole_rows,
            rounding=task.rounding,
            noise_floor=None if task.noise_floor is None else task.noise_floor.values,
            ridge=task.ridge,
            min_rows=task.min_rows,
            error=EXTENDED_ERROR if self.extended else sum_error(sum_length),
        )
        return solution

    def in_pieces(self, layout: Layout, may_cut: bool = True) -> tuple[int, int]:
        """Cut long or few designs into pieces of rows; return their number in all, and length."""
        items, pieces, rows = layout.count * self.work.target_tiles, 1, layout.longest
        if may_cut and (rows > MAX_LANE_ROWS or (items < 16 * LANES and rows > TILE_ROWS)):
            # Enough pieces for any number of threads, so that the bits do not depend on it.
            turns = -(-rows * items // (TILE_ROWS * LANES * 128))
            piece_rows = min(max(turns, TILES_PER_SUM) * TILE_ROWS, MAX_LANE_ROWS)
            pieces, rows = -(-rows // (piece_rows * LANES)) * LANES, piece_rows
        self.work = self.work._replace(pieces=pieces, piece_rows=rows)
        return items * pieces, rows

    def record(self) -> np.ndarray:
        addresses = {name: address_of(own, self.extended) for name, own in self.routines.items()}
        return record_of(work=self.work, routines=RoutinesPart(**addresses), **self.parts)

    def run(self, kernel: Any, items: int, rows: int, job: np.ndarray | None = None) -> None:
        job = self.record() if job is None else job
        shape = (self.scratch_size, 2, LANES) if self.extended else (self.scratch_size, LANES)
        products = rows * (self.sums_size + 40) * (8 if self.extended else 1)
        run_kernel(kernel, job, shape, items, products)


def run_kernel(
    kernel: Any, job: np.ndarray, shape: tuple[int, ...], items: int, products: int
) -> None:
    """With scratch of that `shape`, on `items` that each cost about so many `products`."""

    def work(begin: int, end: int) -> None:
        room, integers = scratch_for(math.prod(shape))
        kernel(job, room.reshape(shape), integers, begin, end)

    in_parallel(work, items, max(1, TURN_PRODUCTS // (products * LANES)) * LANES)


_OWN = threading.local()


def scratch_for(values: int) -> tuple[np.ndarray, int]:
    """This thread's floats, aligned to a cache line, and the address of its integers."""
    if not hasattr(_OWN, "integers"):
        _OWN.integers, _OWN.floats = np.empty(INTEGER_SCRATCH, np.int64), np.empty(0)
        _OWN.address = _OWN.integers.ctypes.data
    floats = _OWN.floats
    if len(floats) < values:
        room = np.empty(values + 8)
        floats = room[-room.ctypes.data % 64 // 8 :]
        if values <= KEPT_SCRATCH:
            _OWN.floats = floats
    return floats[:values], _OWN.address


def compact(array: np.ndarray | None) -> np.ndarray | None:
    return None if array is None else np.ascontiguousarray(array)


def spec_part(terms: Terms) -> SpecPart:
    assert terms.tables is not None
    return SpecPart(
        terms.features, terms.size, terms.first, terms.degree, *terms.tables, terms.size
    )


def _data_part(layout: Layout, counts_rows: bool) -> DataPart:
    data = layout.data
    # Features that many targets share are searched for gaps once here, not again for each.
    is_shared = data.drop and layout.designs_per_set > 64 * data.features
    is_complete = is_shared and not any(np.isnan(stored(part)).any() for part in data.x)
    return DataPart(
        parts=np.array(list(map(describe, data.parts)), np.int64),
        x_parts=len(data.x),
        complete_parts=len(data.x) * is_complete,
        rows=data.y.shape[1],
        weighted=data.weights is not None,
        is_sigma=data.is_sigma,
        drop=data.drop,
        counts_rows=counts_rows or data.weights is not None,
    )


def describe(part: Any) -> list[int]:
    array = stored(part)
    first_level = part.first if isinstance(part, Indicators) else -1
    ticks = TICKS_PER_SECOND[np.datetime_data(array.dtype)[0]] if array.dtype.kind in "mM" else 1
    ticks = part.ticks if isinstance(part, InUnit) else int(ticks)
    (batch, rows, columns), strides = array.shape, array.strides
    strides = strides[0] * (batch > 1), strides[1] * (rows > 1), strides[2] * (columns > 1)
    return [array.ctypes.data, dtype_code(array.dtype), ticks, *strides, part.shape[2], first_level]


def _layout_part(layout: Layout) -> LayoutPart:
    segments = layout.segments
    return LayoutPart(
        start=None if segments is None else compact(segments.start),
        stop=None if segments is None else compact(segments.stop),
        order=compact(layout.order),
        per_set=layout.designs_per_set,
        chosen=None if layout.chosen is None else compact(layout.ids),
        targets=None if layout.targets is None else compact(as_array(layout.targets)),
        width=layout.width,
    )


def _blocks_part(layout: Layout, target_tiles: int, table: np.ndarray) -> BlocksPart:
    """With steps in bytes such that the reads and the blocks of one tile prefetch the next."""
    data, count = layout.data, len(table)
    blocks = partial(BlocksPart, table, count if data.x else 0)  # a shared design needs none
    if layout.order is not None or isinstance(layout.chosen, np.ndarray):
        return blocks()
    if layout.separate or target_tiles > 1:
        _, down, across = data.y.strides
        by_block = -(-LANES * across * -(-layout.width // target_tiles) // count)
        return blocks(len(data.x), by_row=down, by_block=by_block, by_tile=TILE_ROWS * down)
    columns = stored(data.x[0]).shape[2]
    _, down, across = stored(data.x[0]).strides
    by_tile = LANES * TILE_ROWS * down
    if abs(across) > abs(down) and columns > 1:
        return blocks(0, LANES * down, across, by_tile, columns=min(columns, count))
    is_frame = columns == 1 and len(data.x) > 1
    if is_frame and all(stored(part).strides[1] == down for part in data.x[:count]):
        return blocks(0, LANES * down, 0, by_tile, columns=min(len(data.x), count))
    reads = -(-columns // 2)
    by_row = min(-(-LANES * down // (reads + count)), 64)
    return blocks(0, by_row, by_row * min(layout.longest, TILE_ROWS), by_tile, reads=reads)


def scaling_part(scaling: Scaling) -> ScalingPart:
    no_shift = np.zeros((len(scaling.shift), 1))
    shift, scale = np.concatenate([scaling.shift, scaling.y_shift, no_shift], axis=1), None
    if scaling.spread is not None:
        x, y, root = scaling.exponents()
        scale = power_of_two(-np.concatenate([x, y, root[:, None]], axis=1))
    return ScalingPart(shift=compact(shift), scale=compact(scale))


def solution_scaling(shift: np.ndarray, exponent: np.ndarray, y_shift: np.ndarray) -> ScalingPart:
    """That of a solution, whose targets and weights are never scaled."""
    shifts = np.concatenate([shift, y_shift, np.zeros((len(shift), 1))], axis=1)
    if not exponent.any():
        return ScalingPart(shift=compact(shifts), scale=None)
    scales = np.ones(shifts.shape)
    scales[:, : shift.shape[1]] = power_of_two(-exponent)
    return ScalingPart(shift=compact(shifts), scale=scales)
