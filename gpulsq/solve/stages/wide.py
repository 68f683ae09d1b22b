"""More terms than rows, at the cost of the rows: the seminormal equations of the dual problem.

The least coefficients, and those of a ridge, are `A' alpha` with `(A A' + ridge) alpha = y`. That
matrix is factored by a QR of `A'`, and the answer is refined from its residuals. Without a ridge
the rows must be independent. Either way there are no errors to report, so no factor is kept.
"""

from ...kernels.engine import Engine
from ...kernels.protocol import MAX_KERNEL_TERMS
from ...libraries import Array, backend_of
from ...numerics.arithmetic import diagonal, dot
from ...numerics.powers_of_two import power_of_two, times_power_of_two
from ...numerics.scalar import is_finite
from ...numerics.trees import concat, take
from ...solution.accept import COEF_TOLERANCE, LAST_DIGITS_PARAMETERS, squared_rounding
from ...solution.records import REDO, Solution, Status
from ...solution.task import Task
from ...solution.units import ScaledAnswer, in_user_units
from ...sources.protocol import Source
from ...sources.rows import RowSource
from ...summary.column_stats import column_stats, fitted_to_terms
from ...summary.design_matrix import design_in_parts
from ...summary.rows import Rows
from ...summary.weights import USABLE
from ...terms.columns import to_raw_powers
from ...terms.scaling import Scaling
from ..escalate import Stage
from ..from_sums import by_bundles
from ..rank import has_constant_term

SMALLEST_SINGULAR_VALUE = 1e-12  # over the norm of the design; refinement converges well above it
ROUNDS = 3
MOST_OFFSET = 8  # in spreads; powers of a feature that lies further from 0 must be shifted


class Wide(Stage):
    method = "qr"

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        parameters = task.terms.size - task.terms.first
        if parameters <= LAST_DIGITS_PARAMETERS or task.needs_factor or task.last_digits_rows:
            return False
        if task.method not in ("auto", "qr"):
            return False
        if not isinstance(source, RowSource) or source.longest >= parameters:
            return False
        is_narrow = parameters <= min(4 * source.longest, MAX_KERNEL_TERMS)
        if task.ridge is not None and engine.kernels and is_narrow:  # then they are the quicker
            return False
        return engine.backend.linalg.worth_factoring(source.count, parameters)

    def solve(self, task: Task, engine: Engine, source: Source) -> Solution:
        def of_bundle(bundle: RowSource) -> Solution:
            rows = bundle.read(engine.backend, range(bundle.longest))
            return solve_wide(task.for_sets(bundle.sets), rows)

        return by_bundles(of_bundle, task, engine, source, squares_held=0)


def solve_wide(task: Task, rows: Rows) -> Solution:
    terms = task.terms
    scaling, is_faithful = _scaling(task, rows)
    row_counts = rows.row_counts()
    backend, exponents = backend_of(row_counts), scaling.exponents()
    xp, usable = backend.xp, row_counts[:, USABLE, None]
    root, matrix, targets = design_in_parts(terms, rows, scaling, extended=False)
    squares, weight_sum = xp.sum(matrix * matrix, axis=1), root.mT @ root
    norms = xp.sqrt(concat([weight_sum[:, 0, :], squares], -1))
    noise, metric = _squared_noise(task, scaling, row_counts, squares, weight_sum[:, 0, :]), 1.0
    if not terms.is_linear and task.ridge is None:  # least on terms of unit norm
        metric = 1 / xp.where(norms > 0, norms, 1.0)[:, None, 1:]
        matrix = matrix * metric

    ridge, has_constant = xp.zeros_like(weight_sum), xp.ones(usable.shape[:1], dtype=xp.bool)
    if task.ridge is not None:
        ridge = times_power_of_two(
            ridge + task.ridge, -2 * (exponents.x[:, :1] + exponents.root[:, None])[..., None]
        )
        noise = 0.0 * noise
        if not terms.intercept:
            totals = concat([weight_sum, root.mT @ matrix], -1)[:, 0, :]
            has_constant = has_constant_term(task, totals, norms * norms)
    mean_of = root.mT / xp.where(weight_sum > 0, weight_sum, 1.0)
    y_means = mean_of @ targets
    spread = targets - xp.where(has_constant[:, None, None], root @ y_means, 0.0)
    constant = xp.zeros_like(y_means)
    if terms.intercept:
        means = mean_of @ matrix
        matrix, targets = matrix - root * means, spread
    coef, alpha, accepted = _dual_solution(matrix, targets, root, ridge, noise, terms.intercept)
    if terms.intercept:
        constant = y_means - means @ coef

    internal = concat([constant.mT, coef.mT * metric], -1)
    finite = is_finite(xp.sum(norms, axis=-1)[:, None] + xp.vecdot(targets.mT, targets.mT))
    settled = Status.RANK_DEFICIENT if task.ridge is None else Status.OK
    status = xp.full(finite.shape, settled.value, dtype=xp.int8)
    rank = usable + terms.first if task.ridge is None else xp.inf + usable
    residuals = (ridge * alpha).mT
    answer = ScaledAnswer(
        internal=internal,
        raw=_raw(task, scaling, internal),
        factor=None,
        rss=xp.vecdot(residuals, residuals),
        tss=xp.vecdot(spread.mT, spread.mT),
        has_constant=has_constant,
        norms=norms,
        finite=finite,
        status=xp.where(accepted & is_faithful, status, REDO),
        dependent=backend.cast(xp.arange(terms.size)) >= rank,
    )
    return in_user_units(task, scaling, row_counts, answer)


def _scaling(task: Task, rows: Rows) -> tuple[Scaling, Array]:
    """One that leaves the norm of the coefficients as it is, and whether it keeps their digits."""
    scaling = fitted_to_terms(task.terms, column_stats(rows).scaling)
    xp, spread = backend_of(scaling.shift).xp, scaling.spread
    assert spread is not None
    is_faithful = xp.ones((spread.x.shape[0], 1), dtype=xp.bool)
    if task.terms.is_linear:
        widest = xp.max(spread.x, axis=-1, keepdims=True)
        spread = spread._replace(x=xp.where(widest > 0, widest, 1.0) + xp.zeros_like(spread.x))
    elif task.ridge is not None:  # the penalty is on the raw powers
        is_faithful = xp.all(
            xp.abs(scaling.shift) <= MOST_OFFSET * spread.x, axis=-1, keepdims=True
        )
        scaling = scaling._replace(shift=xp.zeros_like(scaling.shift))
        spread = spread._replace(x=xp.ones_like(spread.x))
    return scaling._replace(spread=spread), is_faithful


def _squared_noise(
    task: Task, scaling: Scaling, row_counts: Array, squares: Array, weight_sum: Array
) -> Array:
    """Of the whole matrix, from the rounding of its features: (designs,)."""
    terms, backend = task.terms, backend_of(squares)
    xp, scale = backend.xp, power_of_two(-scaling.exponents().x)
    linear = take(squares, terms.linear - 1, -1)
    offset = scaling.shift * scale * float(terms.intercept)
    noise = squared_rounding(backend.from_host(task.rounding), offset, weight_sum, linear)
    if task.noise_floor is not None:
        noise = noise + weight_sum * (task.noise_floor_by_design(row_counts) * scale) ** 2
    noise = xp.where(linear > 0, noise, 0.0)
    if terms.is_linear:
        return xp.sum(noise, axis=-1)
    return xp.max(noise / xp.where(linear > 0, linear, 1.0), axis=-1) * terms.size * terms.degree**2


def _dual_solution(
    matrix: Array, targets: Array, root: Array, ridge: Array, noise: Array, is_centred: bool
) -> tuple[Array, Array, Array]:
    """The coefficients (designs, terms, targets), `alpha`, and which targets are settled."""
    backend, (designs, count, _) = backend_of(matrix), matrix.shape
    xp, identity = backend.xp, backend.xp.eye(count, dtype=matrix.dtype)
    flat = xp.reshape(matrix, (designs, 1, -1))
    squares = flat @ flat.mT + ridge
    typical = xp.sqrt(xp.where(squares > 0, squares, 1.0) / count)
    # Deleted rows, and the constant once it is taken out, get columns that nothing else touches.
    fillers = [identity * xp.where(root == 0, typical, xp.sqrt(ridge))]
    if is_centred:
        fillers.append(root * (typical / xp.sqrt(root.mT @ root)))
    lower = backend.linalg.triangle(concat([matrix, *fillers], -1).mT).mT
    smallest = SMALLEST_SINGULAR_VALUE * typical
    is_regular = xp.all(xp.abs(diagonal(lower)) > smallest[:, 0, :], axis=-1)
    inverse = backend.linalg.invert_lower(xp.where(is_regular[:, None, None], lower, identity))
    noise = noise + smallest[:, 0, 0] ** 2
    is_clear = is_regular & (xp.sum(inverse * inverse, axis=(1, 2)) * noise < 0.25)

    alpha = inverse.mT @ (inverse @ targets)
    coef = matrix.mT @ alpha
    for _ in range(ROUNDS - 1):
        residuals = targets - matrix @ coef - ridge * alpha
        step = inverse.mT @ (inverse @ residuals)
        alpha, coef = alpha + step, coef + matrix.mT @ step
    # What the last round found is within rounding of the sum of the terms' parts.
    parts = xp.sum(xp.abs(targets) + xp.abs(matrix) @ xp.abs(coef), axis=1)
    has_settled = xp.sum(xp.abs(residuals), axis=1) <= COEF_TOLERANCE * parts
    return coef, alpha, is_clear[:, None] & has_settled


def _raw(task: Task, scaling: Scaling, internal: Array) -> Array:
    exponents = scaling.exponents().x
    if not task.terms.is_linear and task.ridge is not None:
        return internal
    if not task.terms.is_linear:
        return dot(internal, to_raw_powers(task.terms, scaling.shift, exponents, extended=False))
    offset = (scaling.shift * power_of_two(-exponents))[..., None]
    return concat([internal[..., :1] - internal[..., 1:] @ offset, internal[..., 1:]], -1)
