"""Kernels for narrow models, in which each thread keeps a whole Gram matrix in its registers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...solution.records import Solution
from ...summary.weights import ROW_COUNTS, USABLE
from ..scalar.spec import KernelSpec
from .kernel import Kernel
from .pieces import Piece, Pieces
from .reading import DeviceLayout, Shifts, Unit
from .shift import Sampling, sampled_shifts
from .solve import Place, Rules, solve_in_registers
from .trace import Program, across_lanes, exp, real, smaller, split, where

LOADS_IN_FLIGHT = 16  # of one thread, to hide the latency of memory


class DeviceRuns(NamedTuple):
    """What `WindowRuns` has beside its layout and scaling."""

    longest_run: Any
    longest_window: Any
    starts: Any
    head_start: Any
    head_stop: Any
    carry: Any
    outputs: Any
    fade_rate: Any  # the logarithm of what a row fades to in one tick, or None
    times: Any


@Kernel
def fit_in_registers(
    program: Program,
    spec: KernelSpec,
    lanes: int,
    sampling: Sampling,
    layout: DeviceLayout,
    rules: Rules,
    out: Solution,
) -> None:
    """Shift, sum and solve, with `lanes` threads for each unit."""
    index, lane = split(program.index, lanes)
    if lanes == 1:
        program.leave_if(index >= layout.units)
    # Spare threads repeat the last unit, because the whole warp must take part in a shuffle.
    unit = Unit(program, layout, smaller(index, layout.units - 1))
    shifts = sampled_shifts(unit, sampling, list(range(spec.features)), lane, lanes)
    sums = sum_rows(unit, spec, shifts, lane, unit.length, lanes)
    place = Place(index, unit.design, unit.target, lane, min(lanes, 4))  # 4 values fill a sector
    if lanes > 1:
        program.leave_if((index >= layout.units) | (lane >= place.lanes))
    solve_in_registers(program, spec, rules, sums, shifts, out, place)


@Kernel
def sum_in_registers(
    program: Program,
    spec: KernelSpec,
    lanes: int,
    layout: DeviceLayout,
    scaling: Shifts,
    pieces: Pieces,
) -> None:
    """`lanes` threads for each piece."""
    item, lane = split(program.index, lanes)
    items = layout.units * pieces.count
    piece = Piece(program, layout, pieces, smaller(item, items - 1))
    shifts = piece.unit.shifts(scaling, range(spec.features), spec.features)
    for begin, end in piece.passes():
        sums = sum_rows(piece.unit, spec, shifts, begin + lane, end, lanes)
        with program.when((item < items) & (lane == 0)):
            for entry, value in enumerate(sums):
                piece.store(len(sums), entry, value)


@Kernel
def fit_windows(
    program: Program,
    spec: KernelSpec,
    layout: DeviceLayout,
    scaling: Shifts,
    runs: DeviceRuns,
    rules: Rules,
    out: Solution,
) -> None:
    """A thread for each window adds its parts of the head and of the run to the carry."""
    index, offset = split(program.index, runs.longest_run)
    program.leave_if(index >= layout.units)
    unit = Unit(program, layout, index)
    program.leave_if(offset >= unit.length)
    output = unit.row_at(offset) * layout.per_set + unit.own_target
    if runs.outputs is not None:
        output = runs.outputs[output]
        program.leave_if(output < 0)
    shifts = unit.shifts(scaling, range(spec.features), spec.features)
    end = unit.start + offset
    start = end + 1 - runs.longest_window if runs.starts is None else runs.starts[end]
    start = where(start > runs.head_start[unit.set], start, runs.head_start[unit.set])
    behind = runs.head_stop[unit.set] - start

    def position(count: Any) -> Any:
        return where(count < behind, start - unit.start + count, count - behind)

    def root_of_fade(offset: Any) -> Any:
        earlier = unit.start + offset
        age = end - earlier if runs.times is None else runs.times[end] - runs.times[earlier]
        return exp(real(age) * runs.fade_rate * 0.5)

    fade = None if runs.fade_rate is None else root_of_fade
    sums = sum_rows(unit, spec, shifts, 0, behind + offset + 1, 1, position, fade)
    if runs.carry is not None:
        carry = [runs.carry[index * len(sums) + entry] for entry in range(len(sums))]
        if fade is not None:
            root = fade(where(runs.head_stop[unit.set] < unit.start, -1, 0))
            carry[:-ROW_COUNTS] = [value * (root * root) for value in carry[:-ROW_COUNTS]]
        sums = [own + earlier for own, earlier in zip(sums, carry, strict=True)]
    solve_in_registers(program, spec, rules, sums, shifts, out, Place(output, output))


def sum_rows(
    unit: Unit,
    spec: KernelSpec,
    shifts: Shifts,
    begin: Any,
    end: Any,
    lanes: int,
    position: Callable[[Any], Any] = lambda offset: offset,
    root_at: Callable[[Any], Any] | None = None,
) -> list[Any]:
    """The packed sums of a group of lanes, each of which takes every `lanes`-th row.

    `root_at` gives the root of one more factor of the weight at an offset.
    """
    program, is_weighted = unit.program, unit.layout.is_weighted or root_at is not None
    pairs = [(i, j) for i in range(spec.size + 1) for j in range(i + 1)]
    products = [program.accumulator(0.0) for _ in pairs]
    row_counts = [program.variable(0.0) for _ in range(ROW_COUNTS * is_weighted)]
    offset = program.variable(begin)

    def add_rows(count: int) -> None:
        for first in program.loop(offset, end - (count - 1) * lanes, count * lanes):
            offsets = [position(first + ahead * lanes) for ahead in range(count)]
            for at, row in [(at, unit.load(at, range(spec.features))) for at in offsets]:
                columns, counts = unit.columns(spec, row, shifts)
                if root_at is not None:
                    root = root_at(at)
                    columns = [column * root for column in columns]
                    counts[USABLE] = where(root > 0.0, counts[USABLE], 0.0)
                for total, (i, j) in zip(products, pairs, strict=True):
                    total += columns[j] * columns[i]
                for total, value in zip(row_counts, counts, strict=False):
                    total.set(total + value)
            offset.set(first + count * lanes)

    at_once = min(4, LOADS_IN_FLIGHT // (spec.size + 1))
    if at_once > 1 and not program.exact:
        add_rows(at_once)
    add_rows(1)
    for total in products:
        total.accumulates = False  # or the solve would change them where they are aliased
    sums = [across_lanes(total, lanes) for total in products + row_counts]
    return sums if is_weighted else [*sums, sums[0], sums[0], 0.0]
