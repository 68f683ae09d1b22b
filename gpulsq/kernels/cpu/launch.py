"""Describe problems to the CPU kernels and share the work among threads."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from ...inputs.convert import TICKS_PER_SECOND
from ...inputs.data import Data
from ...inputs.layout import Layout, as_array, length_classes
from ...libraries import NUMPY
from ...libraries.threads import in_parallel
from ...numerics.arithmetic import pairwise_sum
from ...numerics.double_double import DoubleDouble
from ...numerics.powers_of_two import power_of_two
from ...solution.accept import EXTENDED_ERROR, sum_error
from ...solution.records import Solution
from ...solution.task import Task
from ...summary.gram import Sums, packed_size, unpack_sums
from ...terms.protocol import Terms
from ...terms.scaling import Scaling
from ..protocol import WindowRuns, empty_solution, join_targets_of_sums, sample_rows
from ..scalar.spec import work_size
from .blocks import blocks_of
from .columns import dtype_code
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
    WindowsPart,
    WorkPart,
    record_of,
)
from .kernels import address_of, fit_kernel, solve_and_store, sums_kernel, windows_kernel
from .lanes import LANES
from .summing import sum_rows
from .tiles import read_rows

MAX_KERNEL_TERMS = 160  # beyond this, BLAS on shifted blocks is as fast
MAX_TILE_TARGETS = 24
MAX_LANE_ROWS = TILES_PER_SUM**2 * TILE_ROWS
TURN_PRODUCTS = 1 << 24  # a thread's turn: about a millisecond
SPARE_SUMS = 4  # places after the sums, for what a block computes in vain and for short use


class CpuKernels:
    def refusal(self, terms: Terms, device: Any) -> str | None:
        too_many = terms.size > MAX_KERNEL_TERMS + 1
        return f"they take at most {MAX_KERNEL_TERMS} terms" if too_many else None

    def longest_sum(self, terms: Terms) -> int:
        return TILE_ROWS + 2 * TILES_PER_SUM

    def holds(self, data: Data) -> bool:
        return data.is_on(NUMPY)

    def load(self, data: Data) -> Data:
        return data.moved(NUMPY)

    def sums(self, terms: Terms, layout: Layout, scaling: Scaling, extended: bool) -> Sums:
        launch = _Launch(terms, layout, extended, counts_rows=scaling.spread is not None)
        items, pieces, rows = layout.count * launch.work.target_tiles, 1, layout.longest
        if rows > MAX_LANE_ROWS or (items < 16 * LANES and rows > TILE_ROWS):
            # Enough pieces for any number of threads, so that the bits do not depend on it.
            turns = -(-rows * items // (TILE_ROWS * LANES * 128))
            piece_rows = min(max(turns, 4) * TILE_ROWS, MAX_LANE_ROWS)
            pieces, rows = -(-rows // (piece_rows * LANES)) * LANES, piece_rows
        out = np.empty((items, pieces, launch.sums_size, 1 + extended))
        launch.work = launch.work._replace(pieces=pieces, piece_rows=rows)
        launch.parts.update(scaling=_scaling_part(scaling), out=OutputPart(sums=out))
        launch.run(sums_kernel, items * pieces, rows)
        sums = pairwise_sum(DoubleDouble(out[..., 0], out[..., 1]) if extended else out[..., 0], 1)
        return unpack_sums(
            terms, join_targets_of_sums(terms, sums, layout.width, launch.work.targets_per_tile)
        )

    def fusable_rows(self, task: Task, layout: Layout, extended: bool) -> int:
        if task.last_digits_rows:  # which these kernels do not check
            return 0
        lanes_filled = layout.count * -(-layout.width // MAX_TILE_TARGETS) >= 4 * LANES
        return MAX_LANE_ROWS if lanes_filled else 4 * TILE_ROWS

    def fit(self, task: Task, layout: Layout, extended: bool) -> Solution:
        terms, rows, schedule = task.terms, int(layout.lengths.mean()), None
        if layout.longest > 2 * rows:  # lanes wait for the longest among them
            schedule = np.argsort(~length_classes(layout.lengths), kind="stable")
        launch, sample = _Launch(terms, layout, extended), sample_rows(terms, layout.data)
        launch.work = launch.work._replace(schedule=schedule, sample_rows=sample)
        solution = launch.solves(task, layout.count, min(layout.longest, self.longest_sum(terms)))
        launch.run(fit_kernel, layout.count * launch.work.target_tiles, rows + terms.size)
        return solution

    def robust_meat(self, *_: Any) -> None:
        return None

    def direct_window(self, terms: Terms) -> int:
        return 0

    def run_length(self, terms: Terms, extended: bool = False) -> int:
        return 256 if terms.size <= 32 else 64

    def fit_windows(
        self, task: Task, runs: WindowRuns, chosen: np.ndarray | None, extended: bool
    ) -> Solution:
        terms, layout, carry, outputs = task.terms, runs.layout, runs.carry, None
        launch = _Launch(
            terms, layout, extended, counts_rows=True, suffixes=int(runs.head.max()) + 1
        )
        count = layout.data.y.shape[1] * layout.designs_per_set
        if chosen is not None:
            outputs, count = np.full(count, -1), len(chosen)
            outputs[chosen] = np.arange(count)
        if isinstance(carry, DoubleDouble):
            carry = np.stack([carry.high, carry.low], axis=-1)
        launch.parts.update(
            windows=WindowsPart(
                length=runs.window, head=runs.head, carry=_compact(carry), outputs=outputs
            ),
            scaling=_scaling_part(runs.scaling),
        )
        solution = launch.solves(task, count, min(runs.window, self.run_length(terms) + TILE_ROWS))
        launch.run(windows_kernel, layout.count, layout.longest * (8 + terms.size))
        return solution


class _Launch:
    """The parts of a job record, which keep its arrays alive."""

    def __init__(
        self,
        terms: Terms,
        layout: Layout,
        extended: bool,
        counts_rows: bool = False,
        suffixes: int = 0,
    ) -> None:
        assert terms.tables is not None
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
            "suffixes": suffixes * self.sums_size,
        }
        tile = (terms.size + targets + FEATURES + terms.features) * TILE_STRIDE
        *starts, self.scratch_size = itertools.accumulate(sections.values(), initial=tile)
        self.parts: dict[str, tuple[Any, ...]] = {
            "data": _data_part(layout, counts_rows),
            "layout": _layout_part(layout),
            "spec": SpecPart(
                terms.features, terms.size, terms.first, terms.degree, **terms.tables._asdict()
            ),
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
        self.parts["task"] = TaskPart(
            penalised=task.ridge is not None,
            allow_wide=task.allow_wide,
            is_checked=task.is_checked,
            discounts_zero_terms=task.discounts_zero_terms,
            whole_rows=task.whole_rows,
            rounding=task.rounding,
            noise_floor=None if task.noise_floor is None else task.noise_floor.values,
            ridge=task.ridge,
            min_rows=task.min_rows,
            error=EXTENDED_ERROR if self.extended else sum_error(sum_length),
        )
        return solution

    def run(self, kernel: Any, items: int, rows: int) -> None:
        extended = self.extended
        routines = RoutinesPart(
            read_rows=address_of(read_rows, extended),
            sum_rows=address_of(sum_rows, extended),
            solve_and_store=address_of(solve_and_store, extended) if "task" in self.parts else 0,
        )
        job = record_of(work=self.work, routines=routines, **self.parts)
        shape = (self.scratch_size, 2, LANES) if extended else (self.scratch_size, LANES)

        def work(begin: int, end: int) -> None:
            room = np.empty(self.scratch_size * 2 * LANES + 8)
            scratch = np.ndarray(shape, buffer=room, offset=-room.ctypes.data % 64)
            integers = np.empty(INTEGER_SCRATCH, np.int64)
            kernel(job, scratch, integers.ctypes.data, begin, end)

        products = rows * (self.sums_size + 40) * (8 if extended else 1)
        in_parallel(work, items, max(1, TURN_PRODUCTS // (products * LANES)) * LANES)


def _compact(array: np.ndarray | None) -> np.ndarray | None:
    return None if array is None else np.ascontiguousarray(array)


def _data_part(layout: Layout, counts_rows: bool) -> DataPart:
    data = layout.data
    # Features that many targets share are searched for gaps once here, not again for each.
    is_shared = data.drop and layout.designs_per_set > 64 * data.features
    is_complete = is_shared and not any(np.isnan(part).any() for part in data.x)
    return DataPart(
        parts=np.array([_describe(part) for part in data.parts], np.int64),
        x_parts=len(data.x),
        complete_parts=len(data.x) * is_complete,
        rows=data.y.shape[1],
        weighted=data.weights is not None,
        is_sigma=data.is_sigma,
        drop=data.drop,
        counts_rows=counts_rows or data.weights is not None,
    )


def _describe(part: np.ndarray) -> list[int]:
    ticks = TICKS_PER_SECOND[np.datetime_data(part.dtype)[0]] if part.dtype.kind in "mM" else 1
    sizes = zip(part.strides, part.shape, strict=True)
    strides = [stride if size > 1 else 0 for stride, size in sizes]
    return [part.ctypes.data, dtype_code(part.dtype), int(ticks), *strides, part.shape[2]]


def _layout_part(layout: Layout) -> LayoutPart:
    segments = layout.segments
    return LayoutPart(
        start=None if segments is None else _compact(segments.start),
        stop=None if segments is None else _compact(segments.stop),
        order=_compact(layout.order),
        per_set=layout.designs_per_set,
        chosen=None if layout.chosen is None else _compact(layout.ids),
        targets=None if layout.targets is None else _compact(as_array(layout.targets)),
        width=layout.width,
    )


def _blocks_part(layout: Layout, target_tiles: int, table: np.ndarray) -> BlocksPart:
    """With steps in bytes such that, over all the blocks, `sum_rows` prefetches the next tile."""
    data, count = layout.data, len(table)
    blocks = partial(BlocksPart, table, count)
    if layout.order is not None or isinstance(layout.chosen, np.ndarray):
        return blocks()
    if layout.separate or target_tiles > 1:
        _, down, across = data.y.strides
        by_block = -(-LANES * across * -(-layout.width // target_tiles) // count)
        return blocks(
            prefetched=len(data.x), by_row=down, by_block=by_block, by_tile=TILE_ROWS * down
        )
    _, down, across = data.x[0].strides
    if abs(across) > abs(down) and count >= data.x[0].shape[2] > 1:
        by_row, by_block = LANES * down, across
    else:
        by_row = min(-(-LANES * down // count), 64)
        by_block = by_row * min(layout.longest, TILE_ROWS)
    return blocks(prefetched=0, by_row=by_row, by_block=by_block, by_tile=LANES * TILE_ROWS * down)


def _scaling_part(scaling: Scaling) -> ScalingPart:
    no_shift = np.zeros((len(scaling.shift), 1))
    shift, scale = np.concatenate([scaling.shift, scaling.y_shift, no_shift], axis=1), None
    if scaling.spread is not None:
        x, y, root = scaling.exponents()
        scale = power_of_two(-np.concatenate([x, y, root[:, None]], axis=1))
    return ScalingPart(shift=_compact(shift), scale=_compact(scale))


CPU_KERNELS = CpuKernels()
