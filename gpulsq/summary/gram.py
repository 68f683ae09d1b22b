"""A summary as the Gram matrix of the terms and their products with the targets."""

from typing import Any, NamedTuple

import numpy as np

from ..libraries import Array, backend_of
from ..numerics.arithmetic import diagonal
from ..numerics.double_double import Number, backend_for, rounded
from ..numerics.packed import packed, row_start, unpacked
from ..numerics.products import column_sums, inner_products
from ..numerics.scalar import in_range
from ..numerics.trees import concat, reshape, take, tree_map
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .design_matrix import design_in_parts, design_matrix
from .rows import Rows
from .weights import ROW_COUNTS


class Sums(NamedTuple):
    """Weighted inner products of terms and targets, plain or in double-double."""

    gram: Number  # (designs, terms, terms)
    cross: Number  # (designs, terms, targets)
    squares: Number  # (designs, targets)
    row_counts: Array  # (designs, ROW_COUNTS)


class Summary(NamedTuple):
    scaling: Scaling
    sums: Sums
    sets: np.ndarray | None = None  # the entry of the batch that each design comes from


def sums_of(terms: Terms, rows: Rows, scaling: Scaling, extended: bool) -> Sums:
    if extended or terms.size < 16:
        matrix, targets = design_matrix(terms, rows, scaling, extended)
        gram, cross = inner_products(matrix, matrix), inner_products(matrix, targets)
    else:  # more products, but no copy of wide rows just to put the constant in front
        *parts, targets = design_in_parts(terms, rows, scaling, extended)
        top = concat([inner_products(parts[0], part) for part in parts], 2)
        others = parts[1]
        gram = concat([top, concat([top.mT[:, 1:, :], inner_products(others, others)], 2)], 1)
        cross = concat([inner_products(part, targets) for part in parts], 1)
    return Sums(gram, cross, column_sums(targets * targets), rows.row_counts())


def stacked_sums(terms: Terms, rows: Rows, scaling: Scaling) -> Array:
    """The plain Gram matrix of the terms and targets side by side, in the fewest operations."""
    columns = concat(design_in_parts(terms, rows, scaling, extended=False), -1)
    return inner_products(columns, columns)


def unstacked(terms: Terms, gram: Array, row_counts: Array) -> Sums:
    size = terms.size
    return Sums(gram[:, :size, :size], gram[:, :size, size:], diagonal(gram)[:, size:], row_counts)


def packed_size(size: Any, targets: int = 1) -> Any:
    """The length of a design's sums as the kernels pack them: the Gram matrix's triangle, then for
    each target its products with the terms and with itself, then the row counts."""
    return row_start(size) + targets * (size + 1) + ROW_COUNTS


def unpack_sums(terms: Terms, values: Number) -> Sums:
    size, (designs, length) = terms.size, values.shape
    targets = reshape(values[:, row_start(size) : length - ROW_COUNTS], (designs, -1, size + 1))
    return Sums(
        gram=unpacked(values, size),
        cross=targets[..., :size].mT,
        squares=targets[..., size],
        row_counts=rounded(values)[:, length - ROW_COUNTS :],
    )


def pack_sums(sums: Sums) -> Number:
    targets = concat([sums.cross.mT, sums.squares[..., None]], -1)
    targets = reshape(targets, (targets.shape[0], -1))
    return concat([packed(sums.gram), targets, sums.row_counts], -1)


def restricted(summary: Summary, kept: np.ndarray) -> Summary:
    """The summary for a model that has only these of the terms."""
    gram, cross, squares, row_counts = summary.sums
    sums = Sums(take(take(gram, kept, 1), kept, 2), take(cross, kept, 1), squares, row_counts)
    return Summary(summary.scaling, sums)


def shifted_well(terms: Terms, sums: Sums, share: float) -> Array:
    """Whether double-double sums in a guessed scaling are in range, with at least `share` of each
    column's squares left once it is centred."""
    xp = backend_for(sums.gram).xp
    squares = concat([diagonal(sums.gram), sums.squares], -1)
    first = concat([sums.gram[:, 0, :], sums.cross[:, 0, :]], -1)
    vanishes = (squares.high == 0) & (first.high == 0)
    fine = xp.all(in_range(xp.sqrt(squares.high)) | vanishes, axis=-1)
    if not terms.intercept:
        return fine
    variance = (squares - first * (first / sums.gram[:, :1, 0])).high
    near = (variance > share * squares.high) | vanishes
    return fine & xp.all(
        take(near, np.r_[terms.linear, terms.size : squares.shape[1]], -1), axis=-1
    )


def total_squares(sums: Sums, has_constant: Array) -> Array:
    """The sum of squares that R-squared is measured against."""
    xp = backend_of(has_constant).xp
    along = sums.cross[:, 0, :] * (sums.cross[:, 0, :] / sums.gram[:, :1, 0])
    return rounded(
        sums.squares - tree_map(lambda a: xp.where(has_constant[:, None], a, 0.0), along)
    )
