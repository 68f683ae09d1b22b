"""The CUDA kernels behind the seam. Every launch is asynchronous, on CuPy's current stream."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from ...core import estimate
from ...core.data import Data
from ...core.design import Basis
from ...core.doubled import Doubled
from ...core.model import Model
from ...core.numbers import Number, concat, power_of_two, reshape, slices, take
from ...core.problems import Problems
from ...core.solution import Solution, Task
from ...core.summary import Sums, unpack_sums
from ...core.windows import Windows
from ...libraries import Array
from ...libraries.cupy import CUPY
from ..protocol import empty_solution
from ..scalar import Shape, row_start, shape_of
from . import compiler, loading, plan, pvalues, registers, tiles
from .grams import ScalarGram
from .kernel import Fixed, fixed_if_one
from .pieces import Pieces, add_pieces
from .reading import Shifts, Source
from .scores import Scoring
from .shift import MAX_SAMPLE, find_shifts, sample_rows
from .solve import MAX_EXTENDED_SIZE, Terms, lanes_for, packed_size, room_for, solve_sums
from .trace import WARP

BLOCK = 128
SCRATCH_VALUES = 3 << 23  # 192 MiB, for the sums of the pieces of one launch
FAN_IN = 32  # up to so many pieces are added in one step, and more in two


class CudaKernels:
    judges_last_digits = True
    scans_extended = False

    def refusal(self, model: Model) -> str | None:
        if not compiler.is_installed():
            return (
                'the kernel compiler is missing; run `pip install ".[cuda13]"` in the gpulsq '
                "checkout (cuda12 for a CUDA 12 driver)"
            )
        if plan.current_card().capability < 75:
            return "they need a card of compute capability 7.5 or later"
        if model.size > plan.MAX_TERMS + 1:
            return f"on a GPU they take at most {plan.MAX_TERMS} terms"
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
        if not plan.suits_kernels(card, model, problems):
            return None
        chosen, parts = plan.plan_for(card, model, problems, extended), []
        for cut in _rounds(model, problems, extended):
            source = loading.source_of(problems.select(cut))
            shifts = loading.shifts_of(take(basis, cut))
            packed = _packed_sums(model, chosen, source, shifts, extended)
            parts.append(Doubled(packed[..., 0], packed[..., 1]) if extended else packed)
        return unpack_sums(model, _by_design(model, concat(parts), problems.width))

    def fusable_rows(self, model: Model, problems: Problems, extended: bool) -> int:
        too_large = extended and model.size > MAX_EXTENDED_SIZE
        if too_large or not plan.suits_kernels(plan.current_card(), model, problems):
            return 0
        return plan.evenly_long(model, problems)

    def fit(self, task: Task, problems: Problems, extended: bool) -> Solution:
        model = task.model
        solution = empty_solution(cupy.empty, cupy.empty, model, problems.count, problems.width)
        chosen = plan.plan_for(plan.current_card(), model, problems, extended)
        terms = _terms(task, problems, problems.longest, extended)
        if chosen.layout == "registers" and chosen.pieces == 1 and not extended:
            source = loading.source_of(problems)
            registers.fit_in_registers(
                source.units * chosen.lanes, BLOCK,
                Fixed(shape_of(task)), Fixed(chosen.lanes), source, terms, solution,
            )  # fmt: skip
            return solution
        for cut in _rounds(model, problems, extended):
            some = problems.select(cut)
            out = solution if some is problems else take(solution, cut)
            _fit_in_steps(task, terms, chosen, some, out, extended)
        return solution

    def robust_meat(
        self, model: Model, problems: Problems, solution: Solution, leverage_power: float
    ) -> Array | None:
        if problems.longest > plan.evenly_long(model, problems):
            return None
        card = plan.current_card()
        chosen = plan.plan_for_warps(card, "matrix tile" if card.has_matrix else "tile", problems)

        def of_designs(cut: slice) -> Array:
            (designs, targets), some = take(solution, cut), problems.select(cut)
            ones = cupy.ones(some.count * some.width)
            basis = (designs.shift, targets.level, power_of_two(-designs.exponent), ones, ones)
            arrays = (designs.factor, designs.dependent, targets.internal, targets.residual)
            scoring = Scoring(Fixed(leverage_power), *map(cupy.ascontiguousarray, arrays))
            shifts = Shifts(*map(cupy.ascontiguousarray, basis))
            packed = _packed_sums(model, chosen, loading.source_of(some), shifts, False, scoring)
            return take(packed.reshape(some.count, some.width, -1), model.packed_position, -1)

        # The square is twice the triangle, and both are held at once.
        step = SCRATCH_VALUES // (3 * problems.width * packed_size(model.size))
        return CUPY.join(of_designs, slices(problems.count, step), 0)

    def t_tails(self, statistic: Array, dof: Array | None) -> Array:
        """`Backend.t_tails`, with one `dof` for all the entries on the last axis."""
        statistic, out = cupy.ascontiguousarray(statistic), cupy.empty(statistic.shape)
        if dof is not None:
            dof = cupy.ascontiguousarray(cupy.broadcast_to(dof, (*out.shape[:-1], 1)))
        pvalues.t_tails(out.size, BLOCK, statistic, dof, out.shape[-1], out.size, out)
        return out

    def direct_window(self, model: Model) -> int:
        return plan.direct_window(plan.current_card())

    def run_length(self, model: Model) -> int | None:
        return plan.run_length(plan.current_card(), model)

    def fit_windows(self, task: Task, windows: Windows, failed: Solution | None) -> Solution:
        assert failed is None
        runs, source = windows.runs, loading.source_of(windows.runs)
        outputs = source.rows * runs.designs_per_set
        solution = empty_solution(cupy.empty, cupy.empty, task.model, outputs, 1)
        carry = None if windows.carry is None else cupy.ascontiguousarray(windows.carry)
        head = CUPY.from_host(windows.head)
        registers.fit_windows(
            source.units * runs.longest, BLOCK,
            Fixed(shape_of(task)), source, loading.shifts_of(windows.basis),
            registers.Runs(int(windows.window), runs.longest, head, carry),
            _terms(task, runs, windows.window, False), solution,
        )  # fmt: skip
        return solution


def _fit_in_steps(
    task: Task, terms: Terms, chosen: plan.Plan, problems: Problems, out: Solution, extended: bool
) -> None:
    model, source = task.model, loading.source_of(problems)
    shifts = Shifts(out.designs.shift, out.targets.level)
    sample = MAX_SAMPLE if extended else sample_rows(model.degree, source.masked)
    # The shift depends only on these, so one kernel serves any number of features.
    kind = _model_shape(1, min(model.degree, 2), False, model.intercept)
    find_shifts(source.units * model.features, BLOCK, kind, source, model.features, sample, shifts)
    packed = _packed_sums(model, chosen, source, shifts, extended)
    device, room = cupy.cuda.runtime.getDevice(), room_for(model.size)
    solve_sums(
        source.units * lanes_for(room), WARP,
        Fixed(room), _shape_for_any_size(shape_of(task), extended, device),
        terms._replace(rounding=_table(terms.rounding.value, "f8", device)),
        packed, source.units, problems.width, out,
    )  # fmt: skip


@lru_cache(maxsize=64)
def _shape_for_any_size(shape: Shape, extended: bool, device: int) -> Shape:
    """With the tables on the device, and only what the scalar functions branch on compiled in."""
    tables = {
        name: _table(value, "i8", device)
        for name, value in shape._asdict().items()
        if isinstance(value, tuple)
    }
    fixed: dict[str, Any] = {"first": Fixed(shape.first), "degree": Fixed(shape.degree)}
    return shape._replace(extended=extended, **fixed, **tables)


@lru_cache(maxsize=256)
def _table(values: tuple[Any, ...], dtype: str, device: int) -> Any:
    return cupy.asarray(np.array(values, dtype), blocking=True)  # so any stream may use it


def _packed_sums(
    model: Model,
    chosen: plan.Plan,
    source: Source,
    shifts: Shifts,
    extended: bool,
    scoring: Scoring | None = None,
) -> Array:
    """(units, packed sums), with a last axis for (high, low) if `extended`."""
    units, size = source.units, packed_size(model.size)
    entry = (size, 2) if extended else (size,)
    # Where the scratch cannot hold all the planned pieces, several are summed in turn into one.
    runs = -(-chosen.pieces // max(SCRATCH_VALUES // (units * math.prod(entry)), 1))
    count = -(-chosen.pieces // runs)
    sums = cupy.empty((units, count, *entry))
    pieces = Pieces(count, fixed_if_one(runs), chosen.piece_rows, sums, extended)
    _sum_pieces(model, chosen, units * count, scoring, (source, shifts, pieces))
    fan_in = max(FAN_IN, math.isqrt(count) + 1)
    while count > 1:
        fewer = cupy.empty((units, -(-count // fan_in), *entry))
        values = units * fewer.shape[1] * size
        add_pieces(values, BLOCK, extended, sums, count, fan_in, size, fewer, values)
        sums, count = fewer, fewer.shape[1]
    return sums.reshape(units, *entry)


def _sum_pieces(
    model: Model, chosen: plan.Plan, items: int, scoring: Scoring | None, arguments: tuple[Any, ...]
) -> None:
    shape = _model_shape(model.features, model.degree, model.interactions, model.intercept)
    if chosen.layout == "registers":
        lanes = chosen.lanes
        registers.sum_in_registers(items * lanes, BLOCK, shape, Fixed(lanes), *arguments)
    elif chosen.layout == "matrix":
        tiles.sum_by_matrix(items * WARP, BLOCK, Fixed(model.features), *arguments)
    else:
        by_matrix = chosen.layout == "matrix tile"
        block = WARP if by_matrix else ScalarGram.threads(model.size + 1)
        tiles.sum_by_tile(items * block, block, shape, by_matrix, scoring, *arguments)


def _rounds(model: Model, problems: Problems, extended: bool) -> Iterator[slice]:
    """The designs whose sums fit the scratch together."""
    values = problems.width * packed_size(model.size) * (1 + extended)
    return slices(problems.count, SCRATCH_VALUES // values)


def _by_design(model: Model, packed: Number, width: int) -> Number:
    """Packed sums of whole designs, from those of their units."""
    if width == 1:
        return packed
    gram, packed = row_start(model.size), reshape(packed, (-1, width, packed.shape[1]))
    targets = reshape(packed[:, :, gram:-3], (packed.shape[0], -1))
    return concat([packed[:, 0, :gram], targets, packed[:, 0, -3:]], -1)


def _terms(task: Task, problems: Problems, rows: int, extended: bool) -> Terms:
    may_be_short = rows <= estimate.LAST_DIGITS_ROWS or problems.data.is_weighted
    last_digits_rows = None
    if task.method == "extended":
        last_digits_rows = math.inf
    elif task.method == "auto" and task.last_digits and may_be_short:
        last_digits_rows = float(estimate.LAST_DIGITS_ROWS)
    return Terms(
        rounding=Fixed(tuple(task.rounding.tolist())),
        noise=None if task.grain is None else CUPY.from_host(task.grain),
        ridge=float(task.ridge or 0),
        min_rows=float(task.min_rows),
        error=estimate.EXTENDED_ERROR if extended else estimate.sum_error(min(rows, task.run)),
        last_digits_rows=last_digits_rows,
    )


@lru_cache(maxsize=64)
def _model_shape(features: int, degree: int, interactions: bool, intercept: bool) -> Fixed:
    """A shape for kernels that do not solve, and so need not be compiled for each task."""
    model = Model(features, degree, interactions, intercept)
    shape: Shape = shape_of(Task(model, np.zeros(0), None, 0, False, "auto"))
    return Fixed(shape._replace(links=(), link_start=()))


CUDA_KERNELS = CudaKernels()
