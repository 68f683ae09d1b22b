"""A summary as the triangular factor of a QR decomposition."""

from typing import NamedTuple

from ..libraries import Array, backend_of
from ..numerics.double_double import as_double_double
from ..numerics.products import column_sums
from ..numerics.trees import concat
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .design_matrix import design_matrix
from .gram import Sums
from .rows import Rows


class QRSummary(NamedTuple):
    """A few rows with the same inner products as all of them: normally the R of a QR."""

    matrix: Array  # (designs, rows, terms)
    targets: Array  # (designs, rows, targets)
    squares: Array  # (designs, targets): what the targets have outside these rows
    row_counts: Array


def qr_summary_of(terms: Terms, rows: Rows, scaling: Scaling) -> QRSummary:
    matrix, targets = design_matrix(terms, rows, scaling, extended=False)
    squares = backend_of(matrix).xp.zeros_like(scaling.y_shift)
    return compress(QRSummary(matrix, targets, squares, rows.row_counts()))


def merge_qr_summaries(a: QRSummary, b: QRSummary) -> QRSummary:
    matrix, targets = concat([a.matrix, b.matrix], 1), concat([a.targets, b.targets], 1)
    return compress(QRSummary(matrix, targets, a.squares + b.squares, a.row_counts + b.row_counts))


def compress(block: QRSummary) -> QRSummary:
    """Householder QR, which leaves as many rows as there are terms."""
    matrix, targets, squares, row_counts = block
    backend = backend_of(matrix)
    rows, size = matrix.shape[-2:]
    if rows <= size or not backend.linalg.worth_factoring(matrix.shape[0], rows):
        return block
    if targets.shape[-1] <= size:
        triangle = backend.linalg.triangle(concat([matrix, targets], -1))
        matrix, targets = triangle[..., :size, :size], triangle[..., :size, size:]
        outside = triangle[..., size:, size:]
    else:  # forming Q is cheaper than factoring the targets against each other
        orthogonal, matrix = backend.xp.linalg.qr(matrix)
        inside = orthogonal.mT @ targets
        targets, outside = inside, targets - orthogonal @ inside
    return QRSummary(matrix, targets, squares + column_sums(outside * outside), row_counts)


def sums_of_triangle(summary: QRSummary) -> Sums:
    """In the form of double-double, but without its digits."""
    matrix, targets, outside, row_counts = summary
    squares = outside + backend_of(matrix).xp.vecdot(targets.mT, targets.mT)
    sums = matrix.mT @ matrix, matrix.mT @ targets, squares
    gram, cross, squares = map(as_double_double, sums)
    return Sums(gram, cross, squares, row_counts)
