"""Take the terms one at a time out of the later terms and the targets, and find the rank.

A term is dependent when what the earlier ones leave of it is within the tolerance of that very
combination. Columns are never reordered, so the verdict does not depend on their units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..libraries import Array, backend_of
from ..numerics.arithmetic import diagonal, select
from ..numerics.double_double import Number, backend_for, rounded
from ..numerics.trees import concat

PANEL = 32

Tolerance = Callable[[Array], Array]  # from combinations (designs, k, terms) to (designs, k)


class Eliminated(NamedTuple):
    combinations: Number  # (designs, terms, terms): unit lower triangular, mutually orthogonal
    pivots: Number  # (designs, terms): their squared norms
    used: Array  # (designs, terms): which of them were taken out of the rest
    coefficients: Number  # (designs, targets, terms): least squares on the used terms
    vectors: Array | None = None  # (designs, terms, rows): the combinations themselves


def eliminate_gram(
    gram: Number, cross: Number, squares: Number, first: int, tolerance: Tolerance
) -> tuple[Eliminated, Number]:
    """Gauss-Jordan elimination of the normal equations; also returns what is left of `squares`.

    It works in place: once a column has been eliminated it holds the combinations instead.
    """
    xp, size = backend_for(gram).xp, gram.shape[-1]
    table = concat([gram, cross.mT], 1)
    columns, rows = xp.arange(size), xp.arange(table.shape[1])
    table = select(columns >= first, table)
    used = [xp.zeros(gram.shape[:1], dtype=xp.bool)] * first
    for j in range(first, size):
        column, pivot = table[:, :, j], table[:, j, j]
        row = select(columns != j, table[:, j, :], 1.0)
        limit = tolerance(xp.where(columns <= j, rounded(row), 0.0)[:, None, :])[:, 0]
        used.append(rounded(pivot) > limit * limit)
        multipliers = select(used[-1][:, None] & (rows > j), column / pivot[:, None])
        squares = squares - (multipliers * column)[:, size:]
        cleared = select((columns != j) | (rows <= j)[:, None], table)
        table = cleared - multipliers[:, :, None] * row[:, None, :]
    square = table[:, :size, :]
    combinations = select(
        columns != columns[:, None], select(columns < columns[:, None], square), 1.0
    )
    eliminated = Eliminated(
        combinations, diagonal(square), xp.stack(used, axis=-1), -table[:, size:, :]
    )
    return eliminated, squares


def eliminate_rows(
    matrix: Array, targets: Array, first: int, tolerance: Tolerance
) -> tuple[Eliminated, Array]:
    """Modified Gram-Schmidt on the columns themselves; also returns the targets' residuals.

    The shapes are (designs, rows, terms) and (designs, rows, targets) in, and
    (designs, targets, rows) out.
    """
    backend = backend_of(matrix)
    xp, (designs, length, size) = backend.xp, matrix.shape
    vectors = concat([matrix.mT, targets.mT], 1)
    labels = xp.eye(vectors.shape[1], size, dtype=matrix.dtype)
    rest = concat([vectors, xp.broadcast_to(labels, (designs, *labels.shape))], -1)
    panels, verdicts = [], []
    for start in range(0, size, PANEL):
        width = min(PANEL, size - start)
        panel, used = _orthogonalise(rest[:, :width, :], length, first - start, tolerance)
        vectors, rest = panel[..., :length], rest[:, width:, :]
        duals = xp.where(used[..., None], vectors / xp.vecdot(vectors, vectors)[..., None], 0.0)
        # Undoing the panel's small overlaps makes this equal to projecting one vector at a time.
        overlaps = xp.tril(duals @ vectors.mT, k=-1) + xp.eye(width, dtype=matrix.dtype)
        rest = (
            rest
            - (rest[..., :length] @ duals.mT @ backend.linalg.invert_lower(overlaps).mT) @ panel
        )
        panels.append(panel)
        verdicts.append(used)
    done = concat(panels, 1)
    pivots = xp.vecdot(done[..., :length], done[..., :length])
    used, coefficients = concat(verdicts, 1), -rest[..., length:]
    eliminated = Eliminated(done[..., length:], pivots, used, coefficients, done[..., :length])
    return eliminated, rest[..., :length]


def _orthogonalise(
    panel: Array, length: int, first: int, tolerance: Tolerance
) -> tuple[Array, ...]:
    backend = backend_of(panel)
    xp, index = backend.xp, backend.xp.arange(panel.shape[1])

    def step(j: Any, state: tuple[Array, ...]) -> tuple[Array, ...]:
        panel, used = state
        row = panel[:, j, :][:, None, :]
        inner = xp.vecdot(panel[..., :length], row[..., :length])
        pivot = inner[:, j][:, None]
        usable = (pivot > tolerance(row[..., length:]) ** 2) & (j >= first)
        multipliers = xp.where(usable & (index > j), inner / pivot, 0.0)
        return panel - multipliers[..., None] * row, xp.where(index == j, usable, used)

    return backend.loop(panel.shape[1], step, (panel, xp.zeros_like(panel[..., 0], dtype=xp.bool)))
