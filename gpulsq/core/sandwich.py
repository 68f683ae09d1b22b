"""The second pass over the rows: robust covariances and leave-one-out errors.

All of it works on whitened terms, whose Gram matrix is the identity, and on residuals over their
norm. So nothing here depends on the conditioning or the units of the data.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..libraries import Array, Backend, backend_of
from .design import centred, terms_of
from .model import Model
from .numbers import concat, fold, power_of_two, unit_roundoff
from .problems import Problems
from .products import column_sums, inner_products
from .rows import Rows
from .solution import Solution, Status, unpack_factor

LEAST_REST_IN_ROUNDOFFS = 128  # a leverage that is nearer to 1 counts as 1


class Whitened(NamedTuple):
    terms: Array  # (designs, rows, terms)
    residuals: Array  # (designs, rows, targets)
    usable: Array | None  # (designs, rows, 1)

    def scores(self) -> Array:
        """(designs, targets, rows, terms)"""
        return self.terms[:, None, ...] * self.residuals.mT[..., None]

    def left_out(self, power: float) -> Array:
        """Residuals over a power of one minus their leverage."""
        xp = backend_of(self.terms).xp
        rest = 1 - xp.vecdot(self.terms, self.terms)[..., None]
        # A row that alone determines a term says nothing about its own error.
        is_left = rest > LEAST_REST_IN_ROUNDOFFS * unit_roundoff(rest)
        return self.residuals / xp.where(is_left, rest, xp.nan) ** power


def whiten(model: Model, solution: Solution, blocks: Iterable[Rows]) -> Iterator[Whitened]:
    designs, targets = solution
    xp = backend_of(designs.factor).xp
    factor = xp.where(designs.dependent[..., None], 0.0, unpack_factor(model, designs.factor))
    scale = power_of_two(-designs.exponent)
    norm = xp.where(targets.residual > 0, targets.residual, 1.0)[:, None, :]
    live = xp.any(targets.status < Status.TOO_FEW_ROWS.value, axis=1)[:, None, None]
    for rows in blocks:
        root = rows.root()
        terms = terms_of(model, rows.x, designs.shift, scale, root)
        terms = xp.where(live, terms, 0.0)  # or its NaN would reach the derivatives of the others
        y = centred(rows.y, targets.level, None, None, extended=False)
        residuals = (
            xp.where(live, y if root is None else y * root, 0.0) - terms @ targets.internal.mT
        )
        yield Whitened(terms @ factor.mT, residuals / norm, rows.usable)


def whitened_blocks(
    backend: Backend, model: Model, problems: Problems, solution: Solution, least_rows: int = 16
) -> Iterator[Whitened]:
    rows = backend.block_values // (problems.count * problems.width * model.size)
    return whiten(model, solution, problems.blocks(backend, max(rows, least_rows, model.size)))


def leave_one_out(blocks: Iterable[Whitened]) -> Array:
    """The sum of squared leave-one-out errors over the rss: (designs, targets)."""
    return fold(_add, (column_sums(block.left_out(1.0) ** 2) for block in blocks))


def independent_meat(blocks: Iterable[Whitened], leverage_power: float) -> Array:
    """HC0, HC2 and HC3 for powers 0, 1/2 and 1: (designs, targets, terms, terms)."""
    if leverage_power:
        blocks = (block._replace(residuals=block.left_out(leverage_power)) for block in blocks)
    return fold(_add, (_outer(block.scores()) for block in blocks))


def serial_step(block: Whitened, tail: Array | None, lags: int) -> tuple[Array, Array]:
    """Newey-West for one more block: its share of the meat, and the last `lags` usable scores.

    The Bartlett kernel is the square of a moving sum, so the cost does not grow with the lags.
    """
    xp, scores = backend_of(block.terms).xp, block.scores()
    designs, targets, rows, size = scores.shape
    if tail is None:
        tail = xp.zeros((designs, targets, lags, size), dtype=scores.dtype)
    if block.usable is not None:  # lags count the rows that remain
        usable = xp.astype(block.usable[:, None, ...], xp.int32)
        scores = _along_rows(scores, xp.argsort(1 - usable, axis=2, stable=True))
    padded = xp.concat([tail, scores], axis=2)
    running = xp.cumulative_sum(padded, axis=2, include_initial=True)
    moving = running[:, :, lags + 1 :, :] - running[:, :, :rows, :]
    if block.usable is None:
        return _outer(moving) / (lags + 1), padded[:, :, rows:, :]
    count = xp.sum(usable, axis=2, keepdims=True)
    moving = xp.where(xp.arange(rows)[:, None] < count, moving, 0.0)
    return _outer(moving) / (lags + 1), _along_rows(padded, count + xp.arange(lags)[:, None])


def serial_end(tail: Array, lags: int) -> Array:
    """The share of the moving sums that reach past the last row."""
    xp = backend_of(tail).xp
    return _outer(xp.cumulative_sum(xp.flip(tail, axis=2), axis=2)) / (lags + 1)


def serial_meat(blocks: Iterable[Whitened], lags: int) -> Array:
    meat, tail = 0.0, None
    for block in blocks:
        share, tail = serial_step(block, tail, lags)
        meat = meat + share
    return meat + serial_end(tail, lags)


def cluster_totals(
    blocks: Iterable[Whitened], start: np.ndarray, ends: np.ndarray
) -> Iterator[Array]:
    """For rows sorted by cluster: the summed scores of each cluster that ends in a block and, as
    one more column, its usable rows. Then come zeros: one row, or as many as even out the designs.

    `ends` marks the last rows of clusters by position, and each design's rows begin at its `start`.
    """
    first, carried = 0, 0.0
    for block in blocks:
        backend, scores = backend_of(block.terms), block.scores()
        xp, rows = backend.xp, scores.shape[2]
        usable = xp.ones_like(scores[..., :1])
        if block.usable is not None:
            usable = usable * backend.cast(block.usable[:, None, ...])
        running = xp.cumulative_sum(concat([scores, usable], -1), axis=2) + carried
        running = xp.concat([xp.zeros_like(running[:, :, :1, :]), running], axis=2)
        closes = ends.take(start[:, None] + np.arange(first, first + rows), mode="clip")
        # The rows that close a cluster, in order; a design with fewer repeats its last.
        design, row = np.nonzero(closes)
        closed = np.zeros((len(start), closes.sum(axis=1).max() + 2), int)
        closed[design, closes.cumsum(axis=1)[design, row]] = row + 1
        closed = np.maximum.accumulate(closed, axis=1)[:, None, :, None]
        at_close = _along_rows(running, backend.from_host(closed))
        yield at_close[:, :, 1:, :] - at_close[:, :, :-1, :]
        first, carried = first + rows, running[:, :, -1:, :] - at_close[:, :, -1:, :]


def clustered_meat(totals: Iterable[Array]) -> tuple[Array, Array]:
    """The meat and the number of clusters with a usable row, (designs, targets)."""
    meat, clusters = 0.0, 0.0
    for block in totals:
        backend = backend_of(block)
        meat = meat + _outer(block[..., :-1])
        clusters = clusters + backend.xp.sum(backend.cast(block[..., -1] > 0.5), axis=-1)
    return meat, clusters


def _along_rows(values: Array, index: Array) -> Array:
    xp = backend_of(values).xp
    shape = (*values.shape[:2], index.shape[2], values.shape[3])
    return xp.take_along_axis(values, xp.broadcast_to(index, shape), axis=2)


def _outer(scores: Array) -> Array:
    return inner_products(scores, scores)


def _add(a: Array, b: Array) -> Array:
    return a + b
