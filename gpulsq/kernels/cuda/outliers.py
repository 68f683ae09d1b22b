"""Robust fits, a problem to a thread: all the rounds of a narrow one, or just its median."""

from typing import Any, NamedTuple

from ...solution import losses
from ...solution.losses import FAR
from ...solution.records import Solution, Status
from ...summary.weights import USABLE
from ..scalar.median import median_of
from ..scalar.spec import DEPENDENT, INTERNAL, KernelSpec
from .bounds import OwnArray
from .kernel import Kernel
from .reading import DeviceLayout, Shifts, Unit
from .registers import sum_rows
from .shift import Sampling, sampled_shifts
from .solve import Place, Rules, solve_in_registers
from .trace import Program, real, smaller, sqrt, traced, where


class DeviceLoss(NamedTuple):
    kind: Any
    c: Any
    max_iter: Any
    rounding: Any


@Kernel
def find_medians(
    program: Program, values: Any, counts: Any, units: Any, rows: Any, out: Any
) -> None:
    index = program.index
    program.leave_if(index >= units)
    own, total = OwnArray([values], index * rows), program.variable(0.0)
    for row in program.loop(0, rows):
        total.set(total + where(own[row] < FAR, own[row], 0.0))
    out[index] = program.in_loops(median_of)(own, rows, counts[index], total / counts[index])


@Kernel
def reweigh_in_registers(
    program: Program,
    spec: KernelSpec,
    sampling: Sampling,
    layout: DeviceLayout,
    rules: Rules,
    loss: DeviceLoss,
    scratch: Any,
    findings: Any,
    out: Solution,
) -> None:
    """Each thread has a column of absolute residuals in `scratch`, and one of `findings`."""
    index, kind = program.index, loss.kind
    program.leave_if(index >= layout.units)
    unit, residuals = Unit(program, layout, index), OwnArray([scratch], index, layout.units)
    shifts = sampled_shifts(unit, sampling, list(range(spec.features)), 0, 1)
    least, swamped_share = _survey_targets(unit, spec, shifts)
    shifts = shifts._replace(y=where(swamped_share > losses.SWAMPED_SHARE, 0.0, shifts.y))
    reciprocal, median, last, marked, frozen = (program.variable(0.0) for _ in range(5))
    earlier = [program.variable(0.0) for _ in range(spec.size)]
    for offset in program.loop(0, unit.length):
        residuals[offset] = 0.0

    def size_at(offset: Any) -> Any:
        return traced(losses.in_scales)(residuals[offset], reciprocal)

    def root_at(offset: Any) -> Any:
        return sqrt(traced(losses.loss_weight)(kind, loss.c, size_at(offset)))

    for iteration in program.loop(0, loss.max_iter + 1):
        sums = sum_rows(unit, spec, shifts, 0, unit.length, 1, root_at=root_at)
        answer, work = solve_in_registers(
            program, spec, rules, sums, shifts, out, Place(index, unit.design)
        )
        program.leave_if(answer.status >= float(Status.TOO_FEW_ROWS))
        internal = work[INTERNAL * spec.size :][: spec.size]
        steps = [new - old for new, old in zip(internal, earlier, strict=True)]
        count, moved, typical, total = _find_residuals(
            unit, spec, shifts, internal, steps, residuals
        )
        for old, new in zip(earlier, internal, strict=True):
            old.set(real(new))
        guess = where(median > 0.0, median, total / count)
        median.set(program.in_loops(median_of)(residuals, unit.length, count, guess))
        floor = traced(losses.smallest_scale)(loss.rounding, typical, least)
        moved = where(iteration > 0, moved, FAR)
        scale, is_settled, kept = traced(losses.judge_round)(
            kind, median, floor, moved, last, marked, frozen
        )
        frozen.set(kept)
        last.set(scale)
        marked.set(where(losses.is_marked(iteration), scale, marked))
        reciprocal.set(1.0 / scale)
        with program.when((is_settled > 0.0) | (iteration == loss.max_iter)):
            pulls, curvatures, squares = (program.accumulator(0.0) for _ in range(3))
            for offset in program.loop(0, unit.length):
                with program.when(residuals[offset] < FAR):
                    size = size_at(offset)
                    pull = size * traced(losses.loss_weight)(kind, loss.c, size)
                    curvature = traced(losses.loss_curvature)(kind, loss.c, size)
                    pulls += pull * pull
                    curvatures += curvature
                    squares += curvature * curvature
            rank = float(spec.size - spec.first) - sum(work[DEPENDENT * spec.size :][1 : spec.size])
            noise = traced(losses.noise_of)(
                kind, scale, floor, count, rank, pulls, curvatures, squares
            )
            for at, value in enumerate((scale, real(iteration), noise, is_settled)):
                findings[at * layout.units + index] = value
            program.emit("return")


def _survey_targets(unit: Unit, spec: KernelSpec, shifts: Shifts) -> tuple[Any, Any]:
    """The least weighted one that is not 0, and the share of them that their shift swamps."""
    program = unit.program
    least, swamped, count = program.variable(FAR), program.variable(0.0), program.variable(0.0)
    for offset in program.loop(0, unit.length):
        row = unit.load(offset, range(spec.features))
        root, values, row_counts = unit.weigh(row, shifts, True)
        y = abs(values[-1] + shifts.y) * root
        least.set(smaller(least, where(y > 0.0, y, FAR)))
        swamped.set(swamped + where(losses.is_swamped(y, shifts.y * root), 1.0, 0.0))
        count.set(count + row_counts[USABLE])
    return least, swamped / count


def _find_residuals(
    unit: Unit,
    spec: KernelSpec,
    shifts: Shifts,
    internal: list[Any],
    steps: list[Any],
    residuals: OwnArray,
) -> tuple[Any, ...]:
    """Returns the usable rows, the movement, the typical size of y and the sum of the residuals."""
    program = unit.program
    count, moved, typical, lightness, total = (program.variable(0.0) for _ in range(5))
    for offset in program.loop(0, unit.length):
        (*columns, y), row_counts = unit.columns(
            spec, unit.load(offset, range(spec.features)), shifts
        )
        parts = [own * column for own, column in zip(internal, columns, strict=True)]
        fitted = sum(parts)
        magnitude = abs(y) + sum(map(abs, parts))
        level = shifts.y * columns[0]
        step = sum(own * column for own, column in zip(steps, columns, strict=True))
        own = traced(losses.movement)(step, 0.0, magnitude)
        moved.set(where(own > moved, own, moved))
        residuals[offset] = where(row_counts[USABLE] > 0.0, smaller(abs(y - fitted), FAR / 2), FAR)
        count.set(count + row_counts[USABLE])
        size, light = traced(losses.typical_parts)(y + level, fitted + level, columns[0])
        typical.set(typical + size)
        lightness.set(lightness + light)
        total.set(total + abs(y - fitted))
    return count, moved, typical / lightness, total
