"""The solve as one JAX computation, with no branch on the data outside `lax.cond`.

Double-double does not survive XLA. Instead the Cholesky answer is corrected once from its
residuals, and if any design is too ill-conditioned for that, the whole batch takes QR.
"""

import math

import jax
import jax.numpy as jnp

from ..core import estimate
from ..core.careful import solve_compressed
from ..core.design import Basis, design_of
from ..core.normal_equations import Factored, factorise, substitute, total_squares
from ..core.products import column_sums, inner_products
from ..core.rows import Rows
from ..core.solution import Scaled, Solution, Task, in_user_units
from ..core.summary import Compressed, Sums, compress
from ..core.survey import for_model, survey_of
from ..libraries import Array
from .solver import METHODS

QR_ROWS = 4096  # short blocks keep the rounding of a QR independent of the number of rows
SINGLE_PRECISION_INFLATION = 16  # up to this variance inflation, float32 Cholesky matches QR


def solve_traced(task: Task, rows: Rows) -> tuple[Solution, Array]:
    """The solution and the index of the method that gave it."""
    basis = for_model(task.model, survey_of(rows).basis)
    tally = rows.tally()

    def by_qr() -> tuple[Solution, Array]:
        reduce = _compressed if jax.device_count() == 1 else _orthogonalised
        block = reduce(*design_of(task.model, rows, basis, extended=False), tally)
        solution = solve_compressed(task, basis, block)
        designs = solution.designs._replace(unit_error=jnp.zeros_like(solution.designs.unit_error))
        return solution._replace(designs=designs), jnp.int8(METHODS.index("qr"))

    if task.method == "qr":
        return by_qr()
    terms, targets = map(_by_shard, design_of(task.model, rows, basis, extended=False))
    sums = _sums(terms, targets, inner_products(terms, terms).sum(1), tally)
    factored = factorise(task, basis, sums.gram)
    fast = _corrected(task, basis, factored, sums, terms, targets)
    method = jnp.int8(METHODS.index("cholesky" if task.method == "auto" else task.method))
    unanswerable = (fast.targets.status != 0).all(axis=1)
    stands = (_stands(task, factored) | unanswerable).all()
    return jax.lax.cond(stands, lambda: (fast, method), by_qr)


def _by_shard(values: Array) -> Array:
    """(designs, shards, rows, columns), so that no later reshape moves rows between devices."""
    designs, rows, columns = values.shape
    return values.reshape(designs, math.gcd(rows, jax.device_count()), -1, columns)


def _sums(terms: Array, targets: Array, gram: Array, tally: Array) -> Sums:
    squares = column_sums(targets * targets).sum(1)
    return Sums(gram, inner_products(terms, targets).sum(1), squares, tally)


def _corrected(
    task: Task, basis: Basis, factored: Factored, sums: Sums, terms: Array, targets: Array
) -> Solution:
    internal, _ = substitute(task, factored, sums)
    left = _sums(terms, targets - terms @ internal.mT[:, None], sums.gram, sums.tally)
    right = left
    if factored.penalty is not None:
        pull = factored.penalty.mT @ (factored.penalty @ internal.mT)
        right = left._replace(cross=left.cross - pull)
    step, _ = substitute(task, factored, right)
    rss = left.squares - jnp.vecdot(step, 2 * left.cross.mT - step @ sums.gram)
    internal = internal + step
    finite = jnp.isfinite(jnp.trace(sums.gram, axis1=1, axis2=2)[:, None] + sums.squares)
    answer = Scaled(
        *(internal, internal @ factored.to_raw, factored.factor, rss),
        *(total_squares(sums, factored.has_constant), factored.has_constant, finite),
        status=jnp.zeros(rss.shape, jnp.int8),
    )
    return in_user_units(task, basis, sums.tally, answer)


def _stands(task: Task, factored: Factored) -> Array:
    stands = estimate.factor_stands(
        estimate.PLAIN_ERROR, factored.kappa, factored.rounding, task.model.degree
    )
    if factored.kappa.dtype == jnp.float32:
        inflation = jnp.sum(factored.factor**2, axis=-2) * factored.norms**2
        stands = stands & (inflation < SINGLE_PRECISION_INFLATION).all(axis=-1)
    return stands & factored.sound


def _compressed(terms: Array, targets: Array, tally: Array) -> Compressed:
    """A tree of QRs on blocks of rows."""
    block = Compressed(terms, targets, jnp.zeros_like(targets[:, 0, :]), tally)
    while (count := -(-block.terms.shape[1] // max(QR_ROWS, 8 * terms.shape[2]))) > 1:
        padding = [(0, 0), (0, -block.terms.shape[1] % count), (0, 0)]
        parts = (jnp.pad(a, padding).reshape(len(a), count, -1, a.shape[2]) for a in block[:2])
        *parts, outside, _ = compress(Compressed(*parts, 0.0, tally))
        parts = (a.reshape(len(a), -1, a.shape[3]) for a in parts)
        block = Compressed(*parts, block.squares + outside.sum(1), tally)
    return compress(block)


def _orthogonalised(terms: Array, targets: Array, tally: Array) -> Compressed:
    """The same R by modified Gram-Schmidt, which needs only sums over rows, wherever they lie."""
    size, columns = terms.shape[2], jnp.concat([terms, targets], axis=2)
    index = jnp.arange(columns.shape[2])

    def step(columns: Array, j: Array) -> tuple[Array, Array]:
        column = columns[:, :, j, None]
        inner = jnp.sum(column * columns, axis=1)
        norm = jnp.sqrt(jnp.where(inner[:, j] == 0, 1.0, inner[:, j]))[:, None]
        row = jnp.where(index >= j, inner / norm, 0.0)
        return columns - column * (row / norm)[:, None, :], row

    left, rows = jax.lax.scan(step, columns, jnp.arange(size))
    rows, outside = jnp.moveaxis(rows, 0, 1), jnp.sum(left[..., size:] ** 2, axis=1)
    return Compressed(rows[..., :size], rows[..., size:], outside, tally)
