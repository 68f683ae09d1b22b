"""The CUDA kernels behind the seam. Every launch is asynchronous, on CuPy's current stream."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from ...inputs.data import Data
from ...inputs.layout import Layout
from ...libraries import Array
from ...libraries.cupy import CUPY
from ...numerics.double_double import DoubleDouble, Number
from ...numerics.indexing import slices
from ...numerics.packed import row_start
from ...numerics.powers_of_two import power_of_two
from ...numerics.trees import concat, put_all, take, tree_map
from ...solution.accept import EXTENDED_ERROR, sum_error
from ...solution.losses import Outliers, Reweighted
from ...solution.records import Solution, Status
from ...solution.task import Task
from ...summary.gram import Sums, packed_size, unpack_sums
from ...terms.protocol import Terms
from ...terms.scaling import Scaling
from ..protocol import (
    MAX_KERNEL_TERMS,
    MAX_SAMPLE_ROWS,
    WindowRuns,
    empty_solution,
    join_targets_of_sums,
    needs_mean,
    sample_rows,
)
from ..scalar import active_set
from ..scalar.active_set import Box, Findings, Quadratic
from ..scalar.spec import KernelSpec, SolveOptions, spec_for_terms, spec_of, work_size
from ..shared_design import MAX_PRODUCTS, band_of, panels_of
from . import compiler, loading, plan, pvalues, registers, tiles
from .bounds import Parts, find_minima
from .grams import ScalarGram
from .kernel import Fixed, fixed_if_one
from .outliers import DeviceLoss, find_medians, reweigh_in_registers
from .panels import sum_panels
from .pieces import Pieces, add_pieces
from .reading import DeviceLayout, Shifts
from .scores import Scoring
from .shift import Sampling, find_shifts, find_target_shifts
from .solve import MAX_EXTENDED_SIZE, MAX_SHARED_SIZE, Rules, lanes_for, room_for, solve_in_teams
from .trace import WARP

BLOCK = 128
SCRATCH_VALUES = 5 << 22  # 160 MiB for the sums of the pieces; adding them takes up to half as much
MOST_MEAN_ROWS = 1 << 13  # one thread adds them; the array engine samples taller designs too
FAN_IN = 32  # up to so many pieces are added in one step, and more in two


MOST_MEDIAN_ROWS = 1 << 14  # one thread passes over them several times
MOST_REWEIGHTED_ROWS = 1024  # of one thread, which adds them one after another


class CudaKernels:
    def refusal(self, terms: Terms, device: Any) -> str | None:
        if not compiler.is_installed():
            return (
                'the kernel compiler is missing; run `pip install ".[cuda13]"` in the gpulsq '
                "checkout (cuda12 for a CUDA 12 driver)"
            )
        if plan.card_at(device).capability < 75:
            return "they need a card of compute capability 7.5 or later"
        if terms.size > MAX_KERNEL_TERMS + 1:
            return f"they take at most {MAX_KERNEL_TERMS} terms"
        return None

    def longest_sum(self, terms: Terms) -> int:
        """The matrix instruction adds four rows of a piece at a time."""
        by_rows = terms.size > plan.REGISTER_TERMS and not plan.card_at().has_matrix
        return plan.TILE_ROWS if by_rows else plan.LANE_ROWS

    def holds(self, data: Data) -> bool:
        return loading.holds(data)

    def load(self, data: Data) -> Data:
        return loading.load(data)

    def sums(self, terms: Terms, layout: Layout, scaling: Scaling, extended: bool) -> Sums | None:
        card = plan.card_at()
        if not plan.suits_kernels(card, terms, layout):
            return None
        chosen, parts = plan.plan_for(card, terms, layout, extended), []
        for cut in _launch_cuts(terms, layout, extended):
            on_device = loading.device_layout(layout.select(cut))
            shifts = loading.shifts_of(take(scaling, cut))
            packed = _packed_sums(terms, chosen, on_device, shifts, extended)
            parts.append(DoubleDouble(packed[..., 0], packed[..., 1]) if extended else packed)
        return unpack_sums(terms, join_targets_of_sums(terms, concat(parts), layout.width, 1))

    def fusable_rows(self, task: Task, layout: Layout, extended: bool) -> int:
        terms = task.terms
        too_large = extended and terms.size > MAX_EXTENDED_SIZE
        if too_large or not plan.suits_kernels(plan.card_at(), terms, layout):
            return 0
        return plan.evenly_long(terms, layout)

    def fit(self, task: Task, layout: Layout, extended: bool) -> Solution:
        terms = task.terms
        solution = empty_solution(cupy.empty, cupy.empty, terms, layout.count, layout.width)
        chosen = plan.plan_for(plan.card_at(), terms, layout, extended)
        rules = _rules(task, layout, layout.longest, extended)
        if chosen.arrangement == "registers" and chosen.pieces == 1 and not extended:
            on_device = loading.device_layout(layout)
            rows = max(sample_rows(terms, layout.data), chosen.lanes)
            sampling = Sampling(Fixed(rows), terms.is_shifted, terms.intercept)
            registers.fit_in_registers(
                on_device.units * chosen.lanes, BLOCK,
                Fixed(spec_of(task)), Fixed(chosen.lanes), sampling, on_device, rules, solution,
            )  # fmt: skip
            return solution
        for cut in _launch_cuts(terms, layout, extended):
            some = layout.select(cut)
            out = solution if some is layout else take(solution, cut)
            _fit_in_steps(task, rules, chosen, some, out, extended)
        return solution

    def shares_products(self, terms: Terms, targets: int) -> bool:
        """Narrower models are fused into fewer launches, with X read from the cache."""
        return plan.is_too_wide(terms)

    def fit_shared(self, task: Task, layout: Layout) -> Solution | None:
        terms, rows = task.terms, layout.longest
        if not (panels := panels_of(terms, layout.data, rows, MAX_PRODUCTS)):
            return None
        solution = empty_solution(cupy.empty, cupy.empty, terms, layout.count, 1)
        spec = spec_of(task)._replace(band=band_of(task, panels))
        panels, size = put_all(CUPY, panels), packed_size(terms.size)
        solution.designs.shift[...] = panels.shift
        rules = _rules(task._replace(sum_length=rows), layout, rows, extended=False)
        for cut in slices(layout.count, SCRATCH_VALUES // (size + work_size(room_for(terms.size)))):
            on_device, out = loading.device_layout(layout.select(cut)), take(solution, cut)
            units, count = on_device.units, panels.fields.shape[0]
            sampling = Sampling(sample_rows(terms, layout.data), terms.intercept, terms.intercept)
            find_target_shifts(units, BLOCK, sampling, on_device, out.targets.y_shift)
            packed = cupy.zeros((units, size))
            sum_panels(
                units * (count + 1), BLOCK,
                on_device, out.targets.y_shift, panels, count, size, packed
            )  # fmt: skip
            _solve_in_teams(spec, rules, packed, 1, out)
        return solution

    def reweighted_rows(self, terms: Terms, extended: bool) -> int:
        return 0 if extended or terms.size > plan.REGISTER_TERMS else MOST_REWEIGHTED_ROWS

    def reweighted(self, task: Task, layout: Layout, extended: bool) -> Reweighted:
        terms, rules, count = task.terms, task.reweighting, layout.count
        assert rules is not None
        solution = empty_solution(cupy.empty, cupy.empty, terms, count, 1)
        found = cupy.empty((4, count, 1))
        rows, sampled = int(layout.longest), Fixed(sample_rows(terms, layout.data))
        task = task._replace(sum_length=rows)
        reweigh_in_registers(
            count, BLOCK,
            Fixed(spec_of(task)), Sampling(sampled, terms.is_shifted, terms.intercept),
            loading.device_layout(layout), _rules(task, layout, rows, extended),
            DeviceLoss(Fixed(rules.loss.kind), rules.loss.c, int(rules.max_iter), rules.rounding),
            cupy.empty((rows, count)), found, solution,
        )  # fmt: skip
        return Reweighted(solution, Outliers(*(found[at] for at in range(4))))

    def medians(self, values: Array, counts: Array) -> Array | None:
        count, rows = values.shape
        if rows > MOST_MEDIAN_ROWS:
            return None
        out = cupy.empty((count, 1))
        find_medians(count, BLOCK, *map(cupy.ascontiguousarray, (values, counts)), count, rows, out)
        return out

    def residuals(self, terms: Terms, data: Data, solution: Solution) -> None:
        return None

    def minimise(
        self, box: Box, problems: Quadratic, sides: Array
    ) -> tuple[Number, Array, Findings]:
        (designs, width, size), extended = sides.shape, isinstance(problems.gram, DoubleDouble)
        units = designs * width
        shape = (active_set.work_size(size), designs, width)
        work = [cupy.zeros(shape) for _ in range(1 + extended)]
        work[0][active_set.SIDE * size :][:size] = cupy.moveaxis(sides, -1, 0)
        gram, cross, squares, *plain = tree_map(cupy.ascontiguousarray, problems)
        exact = (
            Parts(own.high, own.low) if extended else Parts(own) for own in (gram, cross, squares)
        )
        tables = {
            name: CUPY.from_host(getattr(box, name))
            for name in ("lower", "upper", "origin", "start", "start_side")
        }
        found = cupy.empty((len(Findings._fields), designs, width))
        find_minima(
            units, BLOCK,
            box._replace(**tables), Quadratic(*exact, *plain), units, width, Parts(*work),
            cupy.empty((size, units), np.int64), found,
        )  # fmt: skip
        points, sides = (
            [cupy.moveaxis(part[at * size :][:size], 0, -1) for part in work]
            for at in (active_set.POINT, active_set.SIDE)
        )
        return (
            DoubleDouble(*points) if extended else points[0],
            sides[0],
            Findings(*(found[at] for at in range(len(found)))),
        )

    def robust_meat(
        self, terms: Terms, layout: Layout, solution: Solution, leverage_power: float, lags: int
    ) -> Array | None:
        if lags or layout.longest > plan.evenly_long(terms, layout) or plan.is_too_wide(terms):
            return None
        card = plan.card_at()
        chosen = plan.plan_for_warps(card, "matrix tile" if card.has_matrix else "tile", layout)

        def of_designs(cut: slice) -> Array:
            (designs, targets), some = take(solution, cut), layout.select(cut)
            ones = cupy.ones(some.count * some.width)
            scaling = (designs.shift, targets.y_shift, power_of_two(-designs.exponent), ones, ones)
            arrays = (designs.factor, designs.dependent, targets.internal, targets.residual)
            scoring = Scoring(Fixed(leverage_power), *map(cupy.ascontiguousarray, arrays))
            shifts = Shifts(*map(cupy.ascontiguousarray, scaling))
            packed = _packed_sums(
                terms, chosen, loading.device_layout(some), shifts, False, scoring
            )
            return packed.reshape(some.count, some.width, -1)[..., : row_start(terms.size)]

        step = SCRATCH_VALUES // (2 * layout.width * packed_size(terms.size))
        return CUPY.join(of_designs, slices(layout.count, step), 0)

    def unit_errors(self, terms: Terms, solution: Solution) -> Array | None:
        """The kernels store them as they solve. Other stages may not, nor mark the undetermined."""
        designs, targets = solution
        is_lacking = (designs.unit_error == 0) | (
            designs.dependent & ~cupy.isnan(designs.unit_error)
        )
        is_answered = targets.status[:, :1] < Status.TOO_FEW_ROWS.value
        return None if cupy.any(is_lacking[:, terms.first :] & is_answered) else designs.unit_error

    def t_tails(self, statistic: Array, dof: Array | None) -> Array:
        statistic, out = cupy.ascontiguousarray(statistic), cupy.empty(statistic.shape)
        if dof is not None:
            dof = cupy.ascontiguousarray(cupy.broadcast_to(dof, (*out.shape[:-1], 1)))
        pvalues.find_pvalues(out.size, BLOCK, statistic, dof, out.shape[-1], out.size, out)
        return out

    def direct_window(self, terms: Terms) -> int:
        return 0 if plan.is_too_wide(terms) else plan.direct_window(plan.card_at())

    def run_length(self, terms: Terms, extended: bool = False) -> int | None:
        return None if extended else plan.run_length(plan.card_at(), terms)

    def fit_windows(
        self, task: Task, runs: WindowRuns, chosen: np.ndarray | None, extended: bool
    ) -> Solution:
        assert not extended
        layout, on_device = runs.layout, loading.device_layout(runs.layout)
        (outputs, count), fading = runs.outputs(chosen), runs.fading
        solution = empty_solution(cupy.empty, cupy.empty, task.terms, count, 1)
        device_runs = registers.DeviceRuns(
            longest_run=layout.longest,
            longest_window=int(runs.bounds.longest),
            starts=put_all(CUPY, runs.bounds.starts),
            head_start=CUPY.from_host(runs.heads.start),
            head_stop=CUPY.from_host(runs.heads.stop),
            carry=None if runs.carry is None else cupy.ascontiguousarray(runs.carry),
            outputs=put_all(CUPY, outputs),
            fade_rate=fading and -math.log(2) / fading.halflife,
            times=fading and put_all(CUPY, fading.times),
        )
        registers.fit_windows(
            on_device.units * layout.longest, BLOCK,
            Fixed(spec_of(task)), on_device, loading.shifts_of(runs.scaling), device_runs,
            _rules(task, layout, runs.bounds.longest, extended), solution,
        )  # fmt: skip
        return solution


def _fit_in_steps(
    task: Task,
    rules: Rules,
    chosen: plan.Plan,
    layout: Layout,
    out: Solution,
    extended: bool,
) -> None:
    terms, on_device = task.terms, loading.device_layout(layout)
    shifts = Shifts(out.designs.shift, out.targets.y_shift)
    rows = MAX_SAMPLE_ROWS if extended else sample_rows(terms, layout.data)
    if needs_mean(terms, extended):
        rows = min(layout.longest, MOST_MEAN_ROWS)
    sampling = Sampling(rows, terms.is_shifted, terms.intercept)
    find_shifts(
        on_device.units * terms.features, BLOCK, sampling, on_device, terms.features, shifts
    )
    packed = _packed_sums(terms, chosen, on_device, shifts, extended)
    _solve_in_teams(spec_of(task, extended), rules, packed, layout.width, out)


def _solve_in_teams(
    spec: KernelSpec, rules: Rules, packed: Array, width: int, out: Solution
) -> None:
    device = cupy.cuda.runtime.getDevice()
    room = room_for(spec.size)
    units = packed.shape[0]
    options = rules.options._replace(rounding=_table(rules.options.rounding.value, "f8", device))
    spilled = cupy.empty((units, work_size(room))) if room > MAX_SHARED_SIZE else None
    solve_in_teams(
        units * lanes_for(room), WARP,
        Fixed(room), _spec_for_any_size(spec, device),
        rules._replace(options=options), packed, units, width, spilled, out,
    )  # fmt: skip


@lru_cache(maxsize=64)
def _spec_for_any_size(spec: KernelSpec, device: int) -> KernelSpec:
    """With the tables on the device, and only what the scalar functions branch on compiled in."""
    tables = {
        name: _table(value, "i8", device)
        for name, value in spec._asdict().items()
        if isinstance(value, tuple)
    }
    fixed: Any = {name: Fixed(getattr(spec, name)) for name in ("first", "degree", "own_constant")}
    return spec._replace(**(fixed | tables))


@lru_cache(maxsize=256)
def _table(values: tuple[Any, ...], dtype: str, device: int) -> Any:
    return cupy.asarray(np.array(values, dtype), blocking=True)  # so any stream may use it


def _packed_sums(
    terms: Terms,
    chosen: plan.Plan,
    on_device: DeviceLayout,
    shifts: Shifts,
    extended: bool,
    scoring: Scoring | None = None,
) -> Array:
    """(units, packed sums), with a last axis for (high, low) if `extended`."""
    units, size = on_device.units, packed_size(terms.size)
    entry = (size, 2) if extended else (size,)
    # Where the scratch cannot hold all the planned pieces, several are summed in turn into one.
    passes = -(-chosen.pieces // max(SCRATCH_VALUES // (units * math.prod(entry)), 1))
    count = -(-chosen.pieces // passes)
    sums = cupy.empty((units, count, *entry))
    pieces = Pieces(
        count=count,
        passes=fixed_if_one(passes),
        rows=chosen.piece_rows,
        out=sums,
        extended=extended,
    )
    _sum_pieces(terms, chosen, units * count, scoring, (on_device, shifts, pieces))
    fan_in = max(FAN_IN, math.isqrt(count) + 1)
    while count > 1:
        fewer = cupy.empty((units, -(-count // fan_in), *entry))
        values = units * fewer.shape[1] * size
        add_pieces(values, BLOCK, extended, sums, count, fan_in, size, fewer, values)
        sums, count = fewer, fewer.shape[1]
    return sums.reshape(units, *entry)


def _sum_pieces(
    terms: Terms, chosen: plan.Plan, items: int, scoring: Scoring | None, arguments: tuple[Any, ...]
) -> None:
    spec = Fixed(spec_for_terms(terms))
    if chosen.arrangement == "registers":
        lanes = chosen.lanes
        registers.sum_in_registers(items * lanes, BLOCK, spec, Fixed(lanes), *arguments)
    elif chosen.arrangement == "matrix":
        tiles.sum_by_matrix(items * WARP, BLOCK, Fixed(terms.features), *arguments)
    else:
        by_matrix = chosen.arrangement == "matrix tile"
        block = WARP if by_matrix else ScalarGram.threads(terms.size + 1)
        tiles.sum_by_tile(items * block, block, spec, by_matrix, scoring, *arguments)


def _launch_cuts(terms: Terms, layout: Layout, extended: bool) -> Iterator[slice]:
    """The designs whose sums fit the scratch together."""
    values = layout.width * packed_size(terms.size) * (1 + extended)
    return slices(layout.count, SCRATCH_VALUES // values)


def _rules(task: Task, layout: Layout, rows: int, extended: bool) -> Rules:
    may_owe_digits = task.last_digits_rows and (
        rows <= task.last_digits_rows or layout.data.is_weighted
    )
    options = SolveOptions(
        rounding=Fixed(tuple(task.rounding.tolist())),
        noise=None if task.noise_floor is None else CUPY.from_host(task.noise_floor.values),
        whole_rows=task.whole_rows,
        ridge=float(task.ridge or 0),
        min_rows=float(task.min_rows),
        error=EXTENDED_ERROR if extended else sum_error(min(rows, task.sum_length)),
    )
    return Rules(options, float(task.last_digits_rows) if may_owe_digits else None)


CUDA_KERNELS = CudaKernels()
