"""The small, mergeable summary of some rows: all that a solver needs of them."""

from typing import NamedTuple

import numpy as np

from ..libraries import Array, backend_of
from .design import Basis, Spread, design_in_parts, design_of, expansion, term_exponents
from .estimate import in_range
from .model import Model
from .numbers import (
    Number,
    backend_for,
    concat,
    diagonal,
    doubled,
    exactly_times,
    power_of_two,
    reshape,
    rounded,
    take,
    times_power_of_two,
)
from .products import column_sums, inner_products
from .rows import Rows
from .survey import Survey, merge_surveys


class Sums(NamedTuple):
    """Weighted inner products of terms and targets, plain or in double-double."""

    gram: Number  # (designs, terms, terms)
    cross: Number  # (designs, terms, targets)
    squares: Number  # (designs, targets)
    tally: Array  # (designs, 3), see rows.py


class Compressed(NamedTuple):
    """A few rows with the same inner products as all of them: normally the R of a QR."""

    terms: Array  # (designs, rows, terms)
    targets: Array  # (designs, rows, targets)
    squares: Array  # (designs, targets): what the targets have outside these rows
    tally: Array


class Summary(NamedTuple):
    basis: Basis
    sums: Sums


def sums_of(model: Model, rows: Rows, basis: Basis, extended: bool) -> Sums:
    if extended or model.size < 16:
        terms, targets = design_of(model, rows, basis, extended)
        gram, cross = inner_products(terms, terms), inner_products(terms, targets)
    else:  # more products, but no copy of wide rows just to put the constant in front
        *parts, targets = design_in_parts(model, rows, basis, extended)
        top, others = concat([inner_products(parts[0], part) for part in parts], 2), parts[1]
        gram = concat([top, concat([top.mT[:, 1:, :], inner_products(others, others)], 2)], 1)
        cross = concat([inner_products(part, targets) for part in parts], 1)
    return Sums(gram, cross, column_sums(targets * targets), rows.tally())


def add_sums(a: Sums, b: Sums) -> Sums:
    """The sums of two sets of rows in one basis."""
    return Sums(*(first + second for first, second in zip(a, b, strict=True)))


def unpack_sums(model: Model, packed: Number) -> Sums:
    """Sums from the kernels' layout: the lower triangle by rows, then for each target its
    products with the terms and with itself, then the tally."""
    end = model.size * (model.size + 1) // 2
    designs, values = packed.shape
    targets = reshape(packed[:, end : values - 3], (designs, -1, model.size + 1))
    gram, cross = take(packed, model.packed_position, -1), targets[..., : model.size].mT
    return Sums(gram, cross, targets[..., model.size], rounded(packed)[:, values - 3 :])


def pack_sums(model: Model, sums: Sums) -> Number:
    designs = sums.tally.shape[0]
    gram = take(reshape(sums.gram, (designs, -1)), model.lower_triangle, -1)
    targets = reshape(concat([sums.cross.mT, sums.squares[..., None]], -1), (designs, -1))
    return concat([gram, targets, sums.tally], -1)


def compressed_of(model: Model, rows: Rows, basis: Basis) -> Compressed:
    terms, targets = design_of(model, rows, basis, extended=False)
    squares = backend_of(terms).xp.zeros_like(basis.level)
    return compress(Compressed(terms, targets, squares, rows.tally()))


def merge_compressed(a: Compressed, b: Compressed) -> Compressed:
    terms, targets = concat([a.terms, b.terms], 1), concat([a.targets, b.targets], 1)
    return compress(Compressed(terms, targets, a.squares + b.squares, a.tally + b.tally))


def compress(block: Compressed) -> Compressed:
    """Householder QR, which leaves as many rows as there are terms."""
    terms, targets, squares, tally = block
    backend = backend_of(terms)
    rows, size = terms.shape[-2:]
    if rows <= size or not backend.worth_factoring(terms.shape[0], rows):
        return block
    if targets.shape[-1] <= size:
        triangle = backend.triangle(concat([terms, targets], -1))
        terms, targets = triangle[..., :size, :size], triangle[..., :size, size:]
        outside = triangle[..., size:, size:]
    else:  # forming Q is cheaper than factoring the targets against each other
        orthogonal, terms = backend.xp.linalg.qr(terms)
        inside = orthogonal.mT @ targets
        targets, outside = inside, targets - orthogonal @ inside
    return Compressed(terms, targets, squares + column_sums(outside * outside), tally)


def mergeable(model: Model, summary: Summary) -> Summary:
    """Plain, unscaled sums as scaled double-double ones, the form that `merge` takes."""
    basis, (gram, cross, squares, tally) = summary
    xp = backend_of(gram).xp
    mass = xp.where(gram[:, :1, 0] > 0, gram[:, :1, 0], 1.0)
    spread = Spread(
        xp.sqrt(take(diagonal(gram), model.linear, -1) / mass),
        xp.sqrt(squares / mass),
        xp.sqrt(gram[:, 0, 0]),
    )
    sums = Sums(doubled(gram), doubled(cross), doubled(squares), tally)
    return _rescaled(model, Summary(basis, sums), basis._replace(spread=spread))


def merge(model: Model, a: Summary, b: Summary) -> Summary:
    """The summary of two sets of rows, each in a basis of its own."""
    basis = merge_surveys(_survey(a), _survey(b)).basis
    return Summary(basis, add_sums(_rebased(model, a, basis), _rebased(model, b, basis)))


def restricted(summary: Summary, terms: np.ndarray) -> Summary:
    """The summary for a model that has only these of the terms."""
    gram, cross, squares, tally = summary.sums
    sums = Sums(take(take(gram, terms, 1), terms, 2), take(cross, terms, 1), squares, tally)
    return Summary(summary.basis, sums)


def shifted_well(model: Model, sums: Sums, share: float) -> Array:
    """Whether double-double sums in a guessed basis are in range, with at least `share` of each
    column's squares left once it is centred."""
    xp = backend_for(sums.gram).xp
    squares = concat([diagonal(sums.gram), sums.squares], -1)
    first = concat([sums.gram[:, 0, :], sums.cross[:, 0, :]], -1)
    vanishes = (squares.high == 0) & (first.high == 0)
    fine = xp.all(in_range(xp.sqrt(squares.high)) | vanishes, axis=-1)
    if not model.intercept:
        return fine
    variance = (squares - first * (first / sums.gram[:, :1, 0])).high
    near = (variance > share * squares.high) | vanishes
    return fine & xp.all(
        take(near, np.r_[model.linear, model.size : squares.shape[1]], -1), axis=-1
    )


def one_target_each(summary: Summary) -> Summary:
    """The same problems with a design of its own for every target."""
    (shift, level, spread), (gram, cross, squares, tally) = summary
    assert spread is not None
    designs, targets = level.shape
    owner = np.repeat(np.arange(designs), targets)
    spread = Spread(take(spread.x, owner), reshape(spread.y, (-1, 1)), take(spread.root, owner))
    cross, squares = reshape(cross.mT, (len(owner), -1, 1)), reshape(squares, (-1, 1))
    return Summary(
        Basis(take(shift, owner), reshape(level, (-1, 1)), spread),
        Sums(take(gram, owner), cross, squares, take(tally, owner)),
    )


def _survey(summary: Summary) -> Survey:
    basis, exponents = summary.basis, summary.basis.exponents()
    assert basis.spread is not None and exponents is not None
    xp = backend_of(basis.shift).xp
    root = xp.where(basis.spread.root > 0, basis.spread.root, 1.0)
    scale = power_of_two(exponents.root) / root
    return Survey(basis, rounded(summary.sums.gram)[:, 0, 0] * scale * scale)


def _rescaled(model: Model, summary: Summary, basis: Basis) -> Summary:
    """The sums with the exponents of `basis`, and still with their own shifts."""
    old, new = summary.basis.exponents(), basis.exponents()
    assert new is not None
    x, y, root = (
        (-e for e in new) if old is None else (o - n for o, n in zip(old, new, strict=True))
    )
    terms, targets = term_exponents(model, x) + root[:, None], y + root[:, None]
    gram, cross, squares, tally = summary.sums
    down = terms[:, :, None]
    gram = times_power_of_two(times_power_of_two(gram, down), terms[:, None, :])
    cross = times_power_of_two(times_power_of_two(cross, down), targets[:, None, :])
    return Summary(basis, Sums(gram, cross, times_power_of_two(squares, 2 * targets), tally))


def _rebased(model: Model, summary: Summary, basis: Basis) -> Sums:
    gram, cross, squares, tally = _rescaled(model, summary, basis).sums
    exponents = basis.exponents()
    assert exponents is not None
    # An empty summary has a shift of 0, which may be out of all range in the new scale.
    occupied = backend_for(gram).cast(gram.high[:, :1, 0] != 0)
    x_scale, y_scale = power_of_two(-exponents.x) * occupied, power_of_two(-exponents.y) * occupied
    offset = exactly_times(doubled(summary.basis.shift) - basis.shift, x_scale)
    rise = exactly_times(doubled(summary.basis.level) - basis.level, y_scale)

    raised = cross + gram[:, :, :1] * rise[:, None, :]
    squares = squares + (cross[:, 0, :] + raised[:, 0, :]) * rise
    matrices = expansion(model, offset)
    gram = _sparse_product(model, matrices, _sparse_product(model, matrices, gram).mT)
    return Sums(gram, _sparse_product(model, matrices, raised), squares, tally)


def _sparse_product(model: Model, matrices: Number, values: Number) -> Number:
    """`matrices @ values` for an expansion, whose rows have only a few entries each."""
    backend, size = backend_for(values), model.size
    linked = model.link_matrices[1] != 0
    # Rows with fewer entries than the fullest go on with columns that hold zeros.
    columns = np.argsort(~linked, axis=1, kind="stable")[:, : linked.sum(axis=1).max()]
    entries = take(
        reshape(matrices, (-1, size * size)), columns + size * np.arange(size)[:, None], 1
    )
    result = doubled(backend.xp.zeros_like(rounded(values)))
    for k in range(columns.shape[1]):
        result = result + take(values, columns[:, k], 1) * entries[:, :, k, None]
    return result
