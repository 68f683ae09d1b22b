"""Statistics from the stored factor. Arrays have the axes of `Solved`."""

import math

import numpy as np

from ..inputs.losses import CLIP
from ..libraries import Array, backend_of
from ..numerics.arithmetic import diagonal, unit_roundoff
from ..numerics.packed import unpacked
from ..numerics.powers_of_two import exponent_of, norm_of, power_of_two, times_power_of_two
from ..numerics.trees import reshape, take
from ..solution.records import unpack_factor
from ..solve.elimination import eliminate_rows
from ..terms.columns import to_raw_powers
from ..terms.protocol import Terms
from .distributions import t_quantile
from .state import Description, Solved

SANDWICH_MARGIN = 1024  # unit roundoffs; a variance within this of cancelling is taken to be 0


def rank(terms: Terms, solved: Solved) -> Array:
    """As floats; 0 for a problem without an answer."""
    backend = backend_of(solved.designs.nobs)
    fitted = backend.cast(fitted_terms(terms, solved) & ~solved.designs.dependent)
    count = backend.xp.sum(fitted, axis=-1)
    if not solved.designs.factor.shape[-1]:  # a bounded fit does not find all that are dependent
        count = backend.xp.minimum(count, solved.designs.nobs)
    return backend.xp.where(solved.answered, count, 0.0)


def fitted_terms(terms: Terms, solved: Solved) -> Array:
    backend = backend_of(solved.designs.nobs)
    degrees = backend.from_host(terms.degrees)
    fitted = degrees >= terms.first
    return fitted if solved.degree is None else fitted & (degrees <= solved.degree[..., None])


def dof(terms: Terms, solved: Solved) -> Array:
    xp = backend_of(solved.designs.nobs).xp
    return xp.where(solved.answered, solved.designs.nobs - rank(terms, solved), 0.0)


def positive(values: Array) -> Array:
    xp = backend_of(values).xp
    return xp.where(values > 0, values, xp.nan)


def sigma(terms: Terms, solved: Solved) -> Array:
    xp = backend_of(solved.designs.nobs).xp
    return solved.targets.residual / xp.sqrt(positive(dof(terms, solved)))


def unexplained(solved: Solved) -> Array:
    """1 - r2"""
    return (solved.targets.residual / positive(solved.targets.total)) ** 2


def r2_adj(terms: Terms, solved: Solved) -> Array:
    designs = solved.designs
    free = designs.nobs - backend_of(designs.nobs).cast(designs.has_constant)
    return 1 - unexplained(solved) * free / positive(dof(terms, solved))


def information(description: Description, solved: Solved, criterion: str) -> Array:
    """The AIC or the BIC of a normal likelihood, whose variance is known if `sigma` was given."""
    nobs, residual = solved.designs.nobs, solved.targets.residual
    xp = backend_of(nobs).xp
    if description.weighting == "sigma":
        misfit = residual**2
    else:
        misfit = nobs * (2 * xp.log(residual) - xp.log(nobs) + 1)
    deviance = misfit + nobs * math.log(2 * math.pi) - solved.designs.log_weight
    penalty = 2.0 if criterion == "aic" else xp.log(nobs)
    return deviance + rank(description.terms, solved) * penalty


def condition(terms: Terms, solved: Solved) -> Array:
    """Of the terms about the weighted mean, centred (with an intercept) and of unit length."""
    designs = solved.designs
    backend = backend_of(designs.nobs)
    xp, identity = backend.xp, backend.xp.eye(terms.size, dtype=designs.nobs.dtype)
    if terms.size == 1:
        return xp.where(solved.answered, xp.ones_like(designs.nobs), xp.nan)
    if not designs.factor.shape[-1]:
        return xp.where(solved.answered, xp.inf + designs.nobs, xp.nan)
    regular = xp.all(solved.targets.status == 0, axis=2, keepdims=True)
    fitted = (fitted_terms(terms, solved) & ~designs.dependent)[..., None] & regular[
        ..., None, None
    ]
    factor = unpack_factor(terms, designs.factor)
    norms = norm_of(xp.where(fitted, factor, identity).mT)
    lower = backend.linalg.invert_lower(xp.where(fitted, factor, identity) / norms[..., None, :])
    lower = lower * (xp.min(norms, axis=-1, keepdims=True) / norms)[..., None]
    if terms.intercept and not terms.is_linear:
        means = take(lower[..., 0], terms.linear, -1) / lower[..., :1, 0]
        lower = terms.expansion(-means) @ lower
    lower = lower[..., 1:, 1:]
    lower = xp.where(fitted[..., 1:, :], lower / norm_of(lower)[..., None], identity[1:, 1:])
    values = xp.linalg.svdvals(lower)
    cond = xp.where(regular, values[..., 0] / values[..., -1], xp.inf)
    return xp.where(solved.answered, cond, xp.nan)


def reference_dof(description: Description, solved: Solved) -> Array | None:
    """For tests and intervals; None where the variance is known."""
    if solved.robust is not None and solved.robust.clusters is not None:
        return positive(solved.robust.clusters - 1)
    return None if description.uses_normal else positive(dof(description.terms, solved))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def critical_value(description: Description, solved: Solved, level: float) -> Array:
    from scipy.special import ndtri

    require_level(level)
    freedom = reference_dof(description, solved)
    if freedom is None:
        return -float(ndtri((1 - level) / 2))
    freedom = backend_of(freedom).xp.where(freedom > 0, freedom, 1.0)  # those errors are NaN anyway
    return t_quantile(1 - level, freedom)[..., None]


def whiten(terms: Terms, solved: Solved, vectors: Array) -> tuple[Array, Array]:
    """Combinations (..., k, terms) of internal coefficients as vectors whose inner products are
    their covariances at unit variance; and whether the data determines each."""
    xp, designs = backend_of(vectors).xp, solved.designs
    products = vectors @ unpack_factor(terms, designs.factor).mT
    if xp is np and not designs.dependent.any():
        return products, np.True_
    dependent = designs.dependent[..., None, :]
    whitened = xp.where(dependent, 0.0, products)
    null = xp.max(xp.where(dependent, xp.abs(products), 0.0), axis=-1)
    return whitened, null <= 2 * xp.sum(xp.abs(whitened), axis=-1)


def unit_variance_scale(description: Description, solved: Solved) -> Array:
    """The standard deviation of a row of weight 1, as far as it scales the errors."""
    xp, terms = backend_of(solved.designs.nobs).xp, description.terms
    if description.loss is not None and solved.outliers is not None:
        is_clip = description.loss.kind == CLIP
        return solved.outliers.noise * (sigma(terms, solved) if is_clip else 1.0)
    if description.cov == "classical":
        known = description.weighting == "sigma"
        return (
            xp.where(solved.answered, 1.0 + 0 * solved.designs.nobs, xp.nan)
            if known
            else sigma(terms, solved)
        )
    assert solved.robust is not None
    nobs, freedom = solved.designs.nobs, positive(dof(terms, solved))
    correction = nobs / freedom if description.cov == "HC1" else freedom / freedom
    if (clusters := solved.robust.clusters) is not None:
        correction = clusters / positive(clusters - 1) * (nobs - 1) / freedom
    return solved.targets.residual * xp.sqrt(correction)


def directions(whitened: Array) -> tuple[Array, Array]:
    """Unit vectors and lengths."""
    lengths = norm_of(whitened)
    return whitened / backend_of(lengths).xp.where(lengths > 0, lengths, 1.0)[..., None], lengths


def errors(description: Description, solved: Solved, whitened: Array, determined: Array) -> Array:
    """The standard errors of whitened combinations: (..., k)."""
    xp = backend_of(whitened).xp
    if solved.robust is None:
        lengths = norm_of(whitened)
    else:
        unit, lengths = directions(whitened)
        variance = xp.abs(quadratic_forms(solved.robust.meat, unit))
        determined = determined & (_variance_is_estimable(solved, unit, variance) | (lengths == 0))
        lengths = lengths * xp.sqrt(variance)
    scale = unit_variance_scale(description, solved)[..., None]
    return xp.where(determined, lengths, xp.nan) * scale


def quadratic_forms(triangles: Array, vectors: Array) -> Array:
    """Of packed matrices by target, (..., targets, packed), and (..., 1 or targets, k, terms)."""
    backend, (*_, shared, count, size) = backend_of(vectors), vectors.shape
    if shared > 1 or triangles.shape[-2] < max(count, size):
        return backend.xp.vecdot(vectors @ unpacked(triangles, size), vectors)
    left, right = np.tril_indices(size)
    pairs = take(vectors[..., 0, :, :], left, -1) * take(vectors[..., 0, :, :], right, -1)
    copies = backend.cast(backend.from_host(np.where(left == right, 1.0, 2.0)))
    return triangles @ (pairs * copies).mT


def _variance_is_estimable(solved: Solved, unit: Array, variance: Array) -> Array:
    """Whether the residuals say anything about the variance along whitened `unit` vectors.

    They do not if a row of leverage 1 has a part in it, or if its scores cancel by construction,
    as they do for a regressor that is constant within each of just two clusters.
    """
    xp, robust, targets = backend_of(unit).xp, solved.robust, solved.targets
    assert robust is not None
    roundoff = SANDWICH_MARGIN * unit_roundoff(variance)
    of_products = roundoff / 64 * quadratic_forms(xp.abs(robust.meat), xp.abs(unit))
    typical = 1 / solved.designs.nobs  # the residuals have been scaled to a norm of 1
    of_residuals = xp.minimum((roundoff * targets.total / targets.residual) ** 2, 1e-8 * typical)
    is_estimable = (variance > of_products + of_residuals[..., None]) | (targets.residual == 0)[
        ..., None
    ]
    if robust.unit_leverage is not None:
        is_estimable = is_estimable & (quadratic_forms(robust.unit_leverage, unit) < roundoff)
    return is_estimable


def parameter_vectors(terms: Terms, solved: Solved) -> tuple[Array, Array]:
    """Each parameter as a combination of the internal coefficients, over 2**exponent."""
    designs = solved.designs
    vectors = to_raw_powers(terms, designs.shift, designs.exponent, extended=False).mT
    return vectors[..., terms.first :, :], terms.exponents(designs.exponent)[..., terms.first :]


def standard_errors(description: Description, solved: Solved) -> Array:
    terms, xp = description.terms, backend_of(solved.designs.nobs).xp
    vectors, exponent = parameter_vectors(terms, solved)
    whitened, determined = whiten(terms, solved, vectors)
    result = errors(description, solved, whitened, determined)
    if solved.robust is None:  # the rank-revealing stages have them to the last digit
        stored = solved.designs.unit_error[..., terms.first :]
        scale = unit_variance_scale(description, solved)[..., None]
        result = xp.where((stored > 0) & determined, stored * scale, result)
    return times_power_of_two(result, -exponent)


def classical_errors(description: Description, solved: Solved, unit_errors: Array) -> Array:
    """From (designs, terms) errors at unit variance, with no matrix for each problem."""
    terms, designs = description.terms, solved.designs
    unit_errors = reshape(unit_errors, designs.unit_error.shape)[..., terms.first :]
    errors = unit_errors * unit_variance_scale(description, solved)[..., None]
    backend = backend_of(errors)
    if not backend.is_launch_bound and not backend.xp.any(designs.exponent):
        return errors
    return times_power_of_two(errors, terms.exponents(-designs.exponent)[..., terms.first :])


def correlations(solved: Solved, whitened: Array) -> Array:
    xp, unit = backend_of(whitened).xp, directions(whitened)[0]
    left = unit if solved.robust is None else unit @ unpacked(solved.robust.meat, unit.shape[-1])
    products = left @ unit.mT
    squares = diagonal(products)
    roots = xp.sqrt(xp.where(squares > 0, squares, 1.0))
    return products / roots[..., None] / roots[..., None, :]


def covariance(description: Description, solved: Solved) -> Array:
    terms, stderr = description.terms, standard_errors(description, solved)
    whitened, _ = whiten(terms, solved, parameter_vectors(terms, solved)[0])
    return correlations(solved, whitened) * stderr[..., None] * stderr[..., None, :]


def contrast_vectors(terms: Terms, solved: Solved, contrasts: Array) -> Array:
    vectors, exponent = parameter_vectors(terms, solved)
    return times_power_of_two(contrasts, -exponent[..., None, :]) @ vectors


def f_statistic(
    description: Description, solved: Solved, contrasts: np.ndarray, values: np.ndarray
) -> Array:
    """For `contrasts @ params == values`, with independent contrasts in row echelon form."""
    terms, backend = description.terms, backend_of(solved.designs.nobs)
    xp, targets = backend.xp, solved.targets
    # From the highest term down, so that the huge powers of the shift cancel exactly.
    contrasts, values = (
        backend.cast(backend.from_host(a[::-1].copy())) for a in (contrasts, values)
    )
    if terms.intercept:
        values = values - contrasts[:, 0] * targets.y_shift[..., None]
    vectors, mixing = _orthonormal(contrast_vectors(terms, solved, contrasts))
    effects = vectors @ targets.internal[..., None] - mixing @ values[..., None]
    whitened, determined = whiten(terms, solved, vectors)
    whitened, mixing = _orthonormal(whitened)
    scores = (mixing @ effects)[..., 0] / errors(description, solved, whitened, determined)
    if solved.robust is not None:
        lower = backend.linalg.cholesky(correlations(solved, whitened))
        regular = xp.all(diagonal(lower) > 1e-7, axis=-1)[..., None]
        lower = xp.where(regular[..., None], lower, xp.eye(contrasts.shape[0], dtype=lower.dtype))
        scores = xp.where(
            regular, (backend.linalg.invert_lower(lower) @ scores[..., None])[..., 0], xp.nan
        )
    return xp.vecdot(scores, scores) / contrasts.shape[0]


def _orthonormal(vectors: Array) -> tuple[Array, Array]:
    """Orthonormal rows that span `vectors`, and the matrices that make them from those."""
    xp, (*batch, count, size) = backend_of(vectors).xp, vectors.shape
    scale = power_of_two(-exponent_of(norm_of(vectors)))
    flat = xp.reshape(vectors * scale[..., None], (-1, count, size)).mT
    eliminated, _ = eliminate_rows(flat, flat[..., :0], 0, lambda rows: 0.0 * rows[..., 0])
    roots = xp.sqrt(eliminated.pivots)[..., None]
    rows = xp.reshape(eliminated.vectors / roots, vectors.shape)
    return rows, xp.reshape(eliminated.combinations / roots, (*batch, count, count)) * scale[
        ..., None, :
    ]
