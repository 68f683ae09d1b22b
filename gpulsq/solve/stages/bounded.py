"""Bounds on the coefficients: an active set on the summary, in float64 or in double-double."""

from functools import partial
from typing import Any

import numpy as np

from ...kernels.engine import Engine, kernels_of
from ...kernels.scalar.active_set import FREE, Box, Findings, Quadratic
from ...libraries import NUMPY, Array, backend_of
from ...numerics.arithmetic import diagonal, pairwise_sum, select
from ...numerics.double_double import DoubleDouble, Number, backend_for, rounded
from ...numerics.indexing import slices
from ...numerics.scalar import in_range, is_finite
from ...numerics.trees import concat, on_host, put_all, take, tree_map
from ...solution import accept
from ...solution.merge import join_targets
from ...solution.records import REDO, Solution
from ...solution.task import Task
from ...solution.units import ScaledAnswer, in_user_units
from ...sources.levels import by_level
from ...sources.protocol import Source
from ...summary.gram import Summary, total_squares
from ...summary.weights import USABLE
from ...terms.levels import has_many_levels
from ..active_set import minimise
from ..escalate import Stage
from ..quadratic import PIVOT_FLOORS, Units, box_of, quadratic_of, unscaled
from ..rank import has_constant_term

AMPLE_ROOM = 1e-6  # between a coefficient and its bounds, relative to the largest
NO_PUSH = 1e-20  # relative to the target


class Bounded(Stage):
    def __init__(self, extended: bool) -> None:
        self.extended = self.is_final = self.is_scaled = extended
        self.method = "extended" if extended else "cholesky"

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        """The plain stage does not find the 13 digits that a small problem is owed."""
        rows = source.rewound()
        is_plain = rows is not None and rows.longest > task.last_digits_rows
        return self.extended or (is_plain and not has_many_levels(task.terms))

    def solve(self, task: Task, engine: Engine, source: Source) -> Solution:
        rows = source.rewound()
        most_free = min(task.terms.size, task.terms.size if rows is None else int(rows.longest))
        source = by_level(source) if has_many_levels(task.terms) else source
        solve = partial(_solve, task, engine, most_free)

        def of_targets(cut: slice) -> Solution:
            return source.select_targets(cut).map_summaries(
                solve, engine, task.terms, self.extended
            )

        values = task.terms.size * (1 + 3 * self.extended)
        cuts = list(slices(source.width, engine.backend.block_values // (4 * values)))
        return join_targets(task.terms, engine.backend.map(of_targets, cuts))


def _solve(task: Task, engine: Engine, most_free: int, summary: Summary) -> Solution:
    task = task.for_sets(summary.sets)
    scaling, sums, _ = summary
    units = Units()
    assert task.constraints is not None
    xp = backend_of(scaling.shift).xp
    extended = isinstance(sums.gram, DoubleDouble)
    if scaling.spread is not None:
        sums, units = unscaled(summary)
    problems, is_empty = quadratic_of(task, summary._replace(sums=sums), units)
    box = box_of(task.constraints, accept.sum_error(task.sum_length))._replace(most_free=most_free)
    plain = Quadratic(*map(rounded, problems))
    sides = xp.zeros_like(rounded(problems.cross))
    plain = plain._replace(floor=plain.floor + PIVOT_FLOORS[False] * extended)
    points, sides, found = _minimise(engine, box, plain, sides)
    if extended:  # the sides that float64 has found are nearly always right, and cost far less
        box = box._replace(error=accept.EXTENDED_ERROR, bold_steps=2)
        points, sides, found = _minimise(engine, box, problems, sides)
        points = _within_bounds(box, points)  # they are, unless the search ran out of steps
    coef = _with_exact_sum(box, points, sides, plain.norms) if box.has_total else points

    gram, usable, rss = rounded(sums.gram), sums.row_counts[:, USABLE], found.rss
    if task.ridge is not None:
        rss = rss - task.ridge * xp.sum(rounded(coef) ** 2, axis=-1) / units.norm / units.norm
    constant = raw_constant = xp.zeros_like(rss)
    has_constant = xp.ones(usable.shape, dtype=xp.bool)
    if task.terms.intercept:
        explained = pairwise_sum(coef * sums.gram[:, :1, 1:], -1)
        constant = (sums.cross[:, 0, :] - explained) / sums.gram[:, :1, 0] * units.value
        raw_constant = constant - pairwise_sum(coef * scaling.shift[:, None, :], -1)
    else:
        has_constant = has_constant_term(task._replace(ridge=0.0), gram[:, 0, :], diagonal(gram))
    answer = ScaledAnswer(
        internal=concat([constant[..., None], coef], -1),
        raw=concat([raw_constant[..., None], coef], -1),
        factor=None,
        rss=rss,
        tss=total_squares(sums, has_constant),
        has_constant=has_constant,
        norms=xp.sqrt(diagonal(gram)),
        finite=is_finite(xp.sum(diagonal(gram), axis=-1)[:, None] + rounded(sums.squares)),
        status=None,
        dependent=concat([xp.zeros_like(is_empty[:, :1]), is_empty], 1),
    )
    is_wide = (usable < task.terms.size - task.terms.first)[:, None] & (task.ridge is None)
    answer = answer._replace(status=_verdict(box, problems, found, answer, is_wide))
    designs, targets = in_user_units(task, scaling._replace(spread=None), sums.row_counts, answer)
    residual, total = targets.residual * units.norm, targets.total * units.norm
    return Solution(designs, targets._replace(residual=residual, total=total))


def _verdict(
    box: Box, problems: Quadratic, found: Findings, answer: ScaledAnswer, is_wide: Array
) -> Array:
    """Float64 must be sure of every side, and pass the estimate on the free variables."""
    xp, is_empty = backend_of(is_wide).xp, answer.dependent[:, 1:]  # type: ignore[index]
    magnitude = problems.y_norm + xp.sqrt(found.scaled_squares)
    accepted = found.is_minimum > 0
    is_deficient = (found.dependent > 0) | xp.any(is_empty, axis=-1, keepdims=True)
    if isinstance(problems.gram, DoubleDouble):
        # With fewer rows than terms, a bound that nothing pushes against leaves other minima.
        is_deficient = is_deficient | (is_wide & (found.margin <= NO_PUSH * magnitude))
    else:
        accepted &= xp.all(in_range(problems.norms**2) | is_empty, axis=-1, keepdims=True)
        accepted &= in_range(magnitude**2) & (found.dependent == 0)
        accepted &= found.margin > 4 * box.error * magnitude * (1 + xp.sqrt(found.kappa))
        accepted &= accept.target_is_accurate(
            box.error, found.kappa, magnitude, found.scaled_squares, answer.rss, answer.tss, False
        )
    return xp.where(accepted, xp.astype(is_deficient, xp.int8), REDO)


def _minimise(
    engine: Engine, box: Box, problems: Quadratic, sides: Array
) -> tuple[Number, Array, Findings]:
    """By design and target."""
    backend, (count, width, size) = backend_of(sides), sides.shape
    if engine.kernels is not None and backend is engine.backend:
        return engine.kernels.minimise(box, problems, sides)
    problems, sides = on_host((problems, sides))
    if engine.may_compile and (kernels := kernels_of(NUMPY)):
        return put_all(backend, kernels.minimise(box, problems, sides))
    by_design = (problems.gram, problems.norms, problems.floor)
    by_target = (problems.cross, problems.squares, problems.y_norm, sides)
    flat = tree_map(lambda part: part.reshape(count * width, *part.shape[2:]), by_target)

    def of_some(cut: slice) -> Any:
        gram, norms, floor = take(by_design, np.arange(cut.start, cut.stop) // width)
        cross, squares, y_norm, start = take(flat, cut)
        with NUMPY.context():
            return minimise(box, Quadratic(gram, cross, squares, norms, y_norm, floor), start)

    found = concat([of_some(cut) for cut in slices(count * width, NUMPY.block_values // size**2)])
    return put_all(
        backend, tree_map(lambda part: part.reshape(count, width, *part.shape[1:]), found)
    )


def _within_bounds(box: Box, points: Number) -> Number:
    backend = backend_for(points)
    xp = backend.xp
    lower = backend.from_host(box.lower)
    upper = backend.from_host(box.upper)
    inside = xp.minimum(xp.maximum(rounded(points), lower), upper)
    return select(inside == rounded(points), points, inside)


def _with_exact_sum(box: Box, points: Number, sides: Array, norms: Array) -> Number:
    """What rounding has left of it goes to the free variable that moves the fit least, among those
    that have room."""
    backend = backend_of(sides)
    xp, lower, upper = backend.xp, backend.from_host(box.lower), backend.from_host(box.upper)
    values = rounded(points)
    ample = AMPLE_ROOM * (abs(box.total) + xp.max(xp.abs(values), axis=-1, keepdims=True))
    room = xp.minimum(xp.minimum(values - lower, upper - values), ample)
    ease = xp.where(sides == FREE, room / norms[:, None, :], -xp.inf)
    is_chosen = xp.arange(box.size) == xp.argmax(ease, axis=-1)[..., None]
    others = select(~is_chosen, points)
    rest = -pairwise_sum(others, -1)[..., None] + box.total
    return others + select(is_chosen, _within_bounds(box, rest))
