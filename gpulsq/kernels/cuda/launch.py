"""The CUDA kernels behind the seam. Every launch is asynchronous, on CuPy's current stream."""

import operator
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from ...core.data import Data
from ...core.design import Basis
from ...core.doubled import Doubled
from ...core.estimate import sum_error
from ...core.model import Model
from ...core.numbers import Number, concat, fold, reshape, slices, take
from ...core.problems import Problems
from ...core.solution import Solution, Task
from ...core.summary import Sums, unpack_sums
from ...core.windows import Windows
from ...libraries.cupy import CUPY
from ..protocol import empty_solution
from ..scalar import Shape, row_start, shape_of
from . import compiler, loading, plan, registers, tiles
from .grams import ScalarGram
from .kernel import Fixed
from .pieces import FAN_IN, Pieces, add_pieces
from .reading import Shifts, Source
from .shift import find_shifts
from .solve import Terms, packed_size, room_for, solve_sums, units_per_block
from .trace import WARP

BLOCK = 128
SCRATCH_VALUES = 1 << 23  # the sums of the pieces of one launch


class CudaKernels:
    solves_extended = False

    def refusal(self, model: Model) -> str | None:
        if not compiler.is_installed():
            return (
                'the kernel compiler is missing; run `pip install ".[cuda13]"` in the gpulsq '
                "checkout (cuda12 for a CUDA 12 driver)"
            )
        card = plan.current_card()
        if card.capability < 75:
            return "they need a card of compute capability 7.5 or later"
        if plan.is_wide(model) and not (model.degree == 1 and card.has_matrix):
            return f"on this GPU they take at most {plan.MAX_TERMS} terms at degree {model.degree}"
        return None

    def longest_sum(self, model: Model) -> int:
        """The matrix instruction adds four rows of a piece at a time."""
        by_rows = model.size > plan.REGISTER_TERMS and not plan.current_card().has_matrix
        return plan.TILE_ROWS if by_rows else plan.LANE_ROWS

    def is_loaded(self, data: Data) -> bool:
        return loading.is_loaded(data)

    def load(self, data: Data) -> Data:
        return loading.load(data)

    def sums(self, model: Model, problems: Problems, basis: Basis, extended: bool) -> Sums | None:
        card = plan.current_card()
        if not plan.suits_kernels(card, model, problems, extended):
            return None
        chosen, parts = plan.plan_for(card, model, problems, extended), []
        for cut in _rounds(model, problems, chosen, extended):
            source = loading.source_of(problems.select(cut))
            shifts = loading.shifts_of(take(basis, cut))
            parts.append(_packed_sums(model, chosen, source, shifts, extended))
        return unpack_sums(model, _by_design(model, concat(parts), problems.width))

    def fusable(self, model: Model, problems: Problems) -> np.ndarray:
        card, lengths = plan.current_card(), problems.lengths
        if plan.is_wide(model) or not plan.suits_kernels(card, model, problems, False):
            return np.zeros(len(lengths), bool)
        # All the designs of a launch have as many pieces as the longest.
        return lengths <= max(plan.longest_piece(model), 4 * int(lengths.sum()) // len(lengths))

    def fit(self, task: Task, problems: Problems, extended: bool) -> Solution:
        assert not extended
        model = task.model
        solution = empty_solution(CUPY, model, problems.count, problems.width)
        chosen = plan.plan_for(plan.current_card(), model, problems, False)
        if chosen.layout == "registers" and chosen.pieces == 1:
            source = loading.source_of(problems)
            registers.fit_in_registers(
                source.units * chosen.lanes, BLOCK,
                Fixed(shape_of(task)), Fixed(chosen.lanes), source,
                _terms(task, problems.longest), solution,
            )  # fmt: skip
            return solution
        for cut in _rounds(model, problems, chosen, False):
            some = problems.select(cut)
            _fit_in_steps(task, chosen, some, solution if some is problems else take(solution, cut))
        return solution

    def run_length(self, model: Model) -> int | None:
        return plan.run_length(plan.current_card(), model)

    def fit_windows(self, task: Task, windows: Windows, failed: Solution | None) -> Solution:
        assert failed is None
        runs, source = windows.runs, loading.source_of(windows.runs)
        solution = empty_solution(CUPY, task.model, source.rows * runs.designs_per_set, 1)
        carry = None if windows.carry is None else cupy.ascontiguousarray(windows.carry)
        head = loading.by_segment(runs, windows.head)
        registers.fit_windows(
            source.units * runs.longest, BLOCK,
            Fixed(shape_of(task)), source, loading.shifts_of(windows.basis),
            registers.Runs(int(windows.window), runs.longest, head, carry),
            _terms(task, windows.window), solution,
        )  # fmt: skip
        return solution


def _fit_in_steps(task: Task, chosen: plan.Plan, problems: Problems, out: Solution) -> None:
    model, source = task.model, loading.source_of(problems)
    shifts = Shifts(out.designs.shift, out.targets.level)
    # The shift depends only on these, so one kernel serves any number of features.
    kind = _model_shape(Model(1, min(model.degree, 4), False, model.intercept))
    find_shifts(source.units * model.features, BLOCK, kind, source, model.features, shifts)
    packed = _packed_sums(model, chosen, source, shifts, False)
    device, room = cupy.cuda.Device().id, room_for(model.size)
    shape = Shape._make(
        _table(f, "i8", device) if type(f) is tuple else int(f) for f in shape_of(task)
    )
    terms = _terms(task, problems.longest)._replace(
        rounding=_table(tuple(task.rounding.tolist()), "f8", device)
    )
    solve_sums(
        source.units, units_per_block(room),
        Fixed(room), shape, terms, packed, source.units, problems.width, out,
    )  # fmt: skip


@lru_cache(maxsize=256)
def _table(values: tuple[Any, ...], dtype: str, device: int) -> Any:
    return cupy.asarray(np.array(values, dtype), blocking=True)  # so any stream may use it


def _packed_sums(
    model: Model, chosen: plan.Plan, source: Source, shifts: Shifts, extended: bool
) -> Number:
    """(units, packed sums)"""
    size = packed_size(model.size)
    entry = (size, 2) if extended else (size,)

    def of_pieces(cut: slice) -> Number:
        count = cut.stop - cut.start
        sums, items = cupy.empty((source.units, count, *entry)), source.units * count
        pieces = Pieces(cut.start, count, chosen.piece_rows, sums, extended)
        _sum_pieces(model, chosen, items, (source, shifts, pieces))
        while (count := sums.shape[1]) > 1:
            fewer = cupy.empty((source.units, -(-count // FAN_IN), *entry))
            values = source.units * fewer.shape[1] * size
            add_pieces(values, BLOCK, extended, sums, count, size, fewer, values)
            sums = fewer
        return Doubled(sums[:, 0, :, 0], sums[:, 0, :, 1]) if extended else sums[:, 0]

    at_once = SCRATCH_VALUES // (source.units * size * (1 + extended))
    return fold(operator.add, map(of_pieces, slices(chosen.pieces, at_once)))


def _sum_pieces(model: Model, chosen: plan.Plan, items: int, arguments: tuple[Any, ...]) -> None:
    if chosen.layout == "registers":
        shape, lanes = _model_shape(model), chosen.lanes
        registers.sum_in_registers(items * lanes, BLOCK, shape, Fixed(lanes), *arguments)
    elif chosen.layout == "matrix":
        tiles.sum_by_matrix(items * WARP, BLOCK, Fixed(model.features), *arguments)
    elif chosen.layout == "panels":
        warps = items * tiles.panel_pairs(model.features)
        tiles.sum_by_matrix(warps * WARP, BLOCK, model.features, *arguments)
    else:
        by_matrix = chosen.layout == "matrix tile"
        block = WARP if by_matrix else ScalarGram.threads(model.size + 1)
        tiles.sum_by_tile(items * block, block, _model_shape(model), by_matrix, *arguments)


def _rounds(model: Model, problems: Problems, chosen: plan.Plan, extended: bool) -> Iterator[slice]:
    """The designs whose pieces fit the scratch together."""
    values = problems.width * chosen.pieces * packed_size(model.size) * (1 + extended)
    return slices(problems.count, SCRATCH_VALUES // values)


def _by_design(model: Model, packed: Number, width: int) -> Number:
    """Packed sums of whole designs, from those of their units."""
    if width == 1:
        return packed
    gram, packed = row_start(model.size), reshape(packed, (-1, width, packed.shape[1]))
    targets = reshape(packed[:, :, gram:-3], (packed.shape[0], -1))
    return concat([packed[:, 0, :gram], targets, packed[:, 0, -3:]], -1)


def _terms(task: Task, rows: int) -> Terms:
    ridge, error = float(task.ridge or 0), sum_error(min(rows, task.run))
    return Terms(Fixed(tuple(task.rounding.tolist())), ridge, float(task.min_rows), error)


@lru_cache(maxsize=64)
def _model_shape(model: Model) -> Fixed:
    """A shape for kernels that do not solve, and so need not be compiled for each task."""
    shape: Shape = shape_of(Task(model, np.zeros(0), None, 0, False, "auto"))
    return Fixed(shape._replace(link_count=0, links=()))


CUDA_KERNELS = CudaKernels()
