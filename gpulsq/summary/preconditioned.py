"""The triangle of a tall, wide design from matrix products alone: preconditioned Cholesky QR.

A rough Cholesky factor, as from a sample of the rows, tells how to combine the columns so that they
are nearly orthogonal. The Gram matrix of those combinations loses no digits. Its factor times the
rough one is the triangle of a QR, in half the time of Householder's.
"""

from collections.abc import Iterable

from ..libraries import Array, backend_of
from ..numerics.arithmetic import diagonal, unit_roundoff
from ..numerics.products import inner_products
from ..numerics.trees import added, concat, fold
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .design_matrix import design_in_parts
from .gram import stacked_sums
from .qr import QRSummary
from .rows import Rows

DAMPING = 2e-13  # of a column's squared norm: enough that the rough factor exists
SMALL_PIVOT = 1 / 16  # later columns are not combined with one that has so little of its own
MOST_GROWTH = 2  # of a column's rounding, over that from a sum of all the columns
MOST_INFLATION = 100  # of the combinations' variances; with more, digits would be lost
VANISHING = 1e-8  # of a column's norm
MOST_KAPPA = 1e12  # so that the smallest pivot, which decides the rank, still has a few digits


def preconditioned_summary(
    terms: Terms, sample: Iterable[Rows], blocks: Iterable[Rows], scaling: Scaling
) -> QRSummary | None:
    """None if the sample has misled, or many columns are nearly dependent."""
    backend = backend_of(scaling.shift)
    xp, size = backend.xp, terms.size
    lower, norms = _factor(
        fold(added, (stacked_sums(terms, rows, scaling) for rows in sample)), DAMPING
    )
    identity, norms = xp.eye(lower.shape[-1], dtype=lower.dtype), xp.where(norms > 0, norms, 1.0)
    lower = xp.where((diagonal(lower)[:, None, :] < SMALL_PIVOT) & (identity == 0), 0.0, lower)
    inverse = backend.linalg.invert_lower(lower)
    if not xp.all(xp.sum(lower**2 @ inverse**2, axis=-1) < MOST_GROWTH**2 * size):
        return None
    combinations = inverse.mT / norms

    def sums_of(rows: Rows) -> tuple[Array, Array]:
        combined = concat(design_in_parts(terms, rows, scaling, extended=False), -1) @ combinations
        return inner_products(combined, combined), rows.row_counts()

    gram, row_counts = fold(lambda a, b: tuple(map(added, a, b)), map(sums_of, blocks))
    # One rounding of each combination, without which an exact dependence would leave no pivot.
    rounding = unit_roundoff(gram) ** 2 * xp.vecdot(inverse, inverse) * gram[:, :1, 0]
    rounding = xp.minimum(rounding, diagonal(gram) * 1e-4)
    factor, lengths = _factor(gram + identity * rounding[..., None], 0.0)
    # The errors of a combination that all but vanishes are too small to matter.
    vanishes = lengths * diagonal(lower)[..., None] < VANISHING * lengths[:, :1, :]
    others, _ = _factor(xp.where(vanishes | vanishes.mT, 0.0, gram), 0.0)
    if not (_is_within(others, MOST_INFLATION) and _is_within(factor, MOST_KAPPA)):
        return None
    triangle = ((lower * norms) @ (factor * lengths)).mT
    outside = triangle[:, size:, size:].mT
    matrix, targets = triangle[:, :size, :size], triangle[:, :size, size:]
    return QRSummary(matrix, targets, xp.vecdot(outside, outside), row_counts)


def _factor(gram: Array, damping: float) -> tuple[Array, Array]:
    """The Cholesky factor for columns of unit length, and their lengths as a column."""
    backend = backend_of(gram)
    xp, identity = backend.xp, backend.xp.eye(gram.shape[-1], dtype=gram.dtype)
    lengths = xp.sqrt(diagonal(gram))[..., None]
    unit = xp.where((lengths == 0) | (lengths.mT == 0), identity, gram / lengths / lengths.mT)
    return backend.linalg.cholesky(unit + damping * identity), lengths


def _is_within(factor: Array, inflation: float) -> bool:
    backend = backend_of(factor)
    inverse = backend.linalg.invert_lower(factor)
    return bool(backend.xp.all(backend.xp.vecdot(inverse, inverse) < inflation))
