"""What the stages that find the rank share: the tolerance, and the solution of least norm."""

from collections.abc import Callable
from typing import NamedTuple

from ..libraries import Array, backend_of
from ..numerics.arithmetic import diagonal, dot, select, unit_roundoff
from ..numerics.double_double import Number, rounded
from ..numerics.powers_of_two import exponent_of, norm_of, power_of_two
from ..numerics.trees import concat, take
from ..solution.accept import is_constant_term
from ..solution.records import Solution
from ..solution.task import Task
from ..solution.units import ScaledAnswer, in_user_units
from ..summary.weights import USABLE
from ..terms.columns import to_raw_powers
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .elimination import Eliminated, Tolerance, eliminate_rows
from .ridge import penalty_rows


class Totals(NamedTuple):
    """What a stage finds beside its elimination; by target, except for `has_constant`."""

    rss: Array
    tss: Array
    has_constant: Array
    finite: Array


class RankFinder:
    def __init__(self, task: Task, scaling: Scaling, row_counts: Array, extended: bool) -> None:
        self.task, self.scaling, self.row_counts = task, scaling, row_counts
        self.backend = backend_of(row_counts)
        self.exponents = scaling.exponents().x
        self.to_raw = to_raw_powers(task.terms, scaling.shift, self.exponents, extended)
        self.penalty = penalty_rows(task, scaling, self.to_raw)

    def tolerance(self, gram: Array, norms: Array, floor: float) -> Tolerance:
        """How large a combination of terms can be from rounding alone.

        The rounding of an input column moves it by its derivative with respect to that column.
        `floor` is the rounding of the arithmetic, relative to the terms' `norms`.
        """
        task, backend, scale = self.task, self.backend, power_of_two(-self.exponents)
        xp, terms = backend.xp, task.terms
        weight_sum = xp.where(gram[:, :1, 0] > 0, gram[:, :1, 0], 1.0)
        magnitude = xp.sqrt(take(diagonal(gram), terms.linear, -1) / weight_sum)
        if terms.intercept:
            magnitude = xp.hypot(magnitude, self.scaling.shift * scale)
        noise = magnitude * backend.cast(backend.from_host(task.rounding))
        if task.noise_floor is not None:
            noise = noise + task.noise_floor_by_design(self.row_counts) * scale
        if task.ridge is not None:  # a penalty determines the solution whatever the rounding
            noise = xp.where(xp.asarray(task.ridge) > 0, 0.0, noise)
        derivative_norms = terms.derivative_norms(gram)

        def of_combinations(combinations: Array) -> Array:
            arithmetic = floor * xp.vecdot(xp.abs(combinations), norms[:, None, :])
            return xp.vecdot(derivative_norms(combinations), noise[:, None, :]) + arithmetic

        return of_combinations

    def solution(
        self,
        eliminated: Eliminated,
        norms: Array,
        tolerance: Tolerance,
        totals: Totals,
        rss_of: Callable[[Number], Array],
    ) -> Solution:
        """`rss_of` takes internal coefficients."""
        terms, (combinations, pivots, used, internal, _) = self.task.terms, eliminated
        backend, rss = self.backend, totals.rss
        xp, index = backend.xp, backend.xp.arange(terms.size)
        dependent, plain = ~used & (index >= terms.first), rounded(combinations)
        is_deficient = xp.any(dependent, axis=-1)[:, None]
        reciprocal = xp.where(used, 1 / xp.sqrt(rounded(pivots)), 0.0)[..., None]
        factor = plain * reciprocal

        def least_norm() -> tuple[Array, ...]:
            limit = xp.clip(tolerance(plain), min=unit_roundoff(norms) ** 3)[..., None]
            # Parts of a combination that are themselves below its tolerance are only rounding.
            matters = (xp.abs(plain) * norms[:, None, :] > limit) | (index == index[:, None])
            null = xp.where(dependent[..., None] & matters, plain, 0.0)
            step = least_norm_step(terms, null, rounded(internal), self.exponents, norms)
            # The combinations vanish only within the input's rounding, so the step moves the rss.
            return step, factor + null / limit, xp.where(is_deficient, rss_of(internal + step), rss)

        step, factor, rss = backend.choose(
            xp.any(dependent), least_norm, lambda: (xp.zeros_like(rounded(internal)), factor, rss)
        )
        internal, targets = internal + step, internal.shape[1]
        raw = dot(concat([internal, select(used[..., None], combinations)], 1), self.to_raw)
        if self.task.ridge is None:
            rank = xp.sum(backend.cast(used), axis=-1)
            rss = xp.where((self.row_counts[:, USABLE] == rank)[:, None], 0.0, rss)
        answer = ScaledAnswer(
            internal=internal,
            raw=raw[:, :targets, :],
            factor=factor,
            status=xp.astype(is_deficient, xp.int8) + xp.zeros(rss.shape, dtype=xp.int8),
            norms=norms,
            dependent=dependent,
            unit_error=norm_of((rounded(raw)[:, targets:, :] * reciprocal).mT),
            **totals._replace(rss=rss)._asdict(),
        )
        return in_user_units(self.task, self.scaling, self.row_counts, answer)


def has_constant_term(task: Task, totals: Array, squares: Array) -> Array:
    """From the weighted sums and the squared norms of all the terms, each (designs, terms)."""
    found = is_constant_term(totals[:, 1:], squares[:, 1:], totals[:, :1], task.ridge is not None)
    return backend_of(found).xp.any(found, axis=-1)


def without_constant(
    task: Task, gram: Array, eliminated: Eliminated, left: Array, tolerance: Tolerance
) -> tuple[Eliminated, Array, Array]:
    """Split off the extra target that a model without an intercept has."""
    xp, terms = backend_of(left).xp, task.terms
    if terms.intercept:
        return eliminated, left, xp.ones(left.shape[:1], dtype=xp.bool)
    last = left.shape[1] - 1
    combination = rounded(eliminated.coefficients)[:, last:, :]
    combination = xp.where(xp.arange(terms.size) == 0, -1.0, combination)
    has_constant = left[:, last] <= tolerance(combination)[:, 0] ** 2
    if task.ridge is not None:
        has_constant = has_constant_term(task, gram[:, 0, :], diagonal(gram))
    targets = eliminated._replace(coefficients=eliminated.coefficients[:, :last, :])
    return targets, left[:, :last], has_constant


def least_norm_step(
    terms: Terms, null: Array, coefficients: Array, exponent: Array, norms: Array
) -> Array:
    """What to add to `coefficients`, from the rows of `null`, to make them least.

    Least in the user's units at degree 1, and on terms scaled to unit `norms` above it. The
    intercept does not count.
    """
    xp = backend_of(null).xp
    involved = xp.any(null != 0, axis=-2) & (xp.arange(terms.size) > 0)
    if terms.is_linear:
        powers = xp.concat([exponent[:, :1], -exponent], axis=-1)
        metric = xp.ones_like(norms)
    else:
        powers = exponent_of(norms)
        metric = xp.where(norms > 0, norms * power_of_two(-powers), 1.0)
    largest = xp.max(xp.where(involved, powers, -(1 << 20)), axis=-1, keepdims=True)
    reach = 30 if null.dtype == xp.float32 else 300  # further apart, squares would underflow
    metric = xp.where(involved, metric * power_of_two(xp.clip(powers - largest, min=-reach)), 0.0)
    metric = metric[:, None, :]
    eliminated, _ = eliminate_rows(
        (null * metric).mT, (coefficients * metric).mT, 0, lambda rows: 0.0 * rows[..., 0]
    )
    return -eliminated.coefficients @ null
