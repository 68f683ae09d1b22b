"""The solve as one JAX computation, with no branch on the data outside `lax.cond`.

Double-double does not survive XLA. Instead the Cholesky answer is corrected once from its
residuals, and if any design is too ill-conditioned for that, the whole batch takes QR.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.lax import dynamic_slice_in_dim

from ..core import estimate
from ..core.careful import solve_compressed
from ..core.design import Basis, design_of
from ..core.model import Model
from ..core.normal_equations import Factored, factorise, substitute, total_squares
from ..core.numbers import each, total
from ..core.products import RUN, column_sums, inner_products
from ..core.reduce import GUESS_ROWS
from ..core.rows import Rows
from ..core.solution import Scaled, Solution, Status, Task, in_user_units
from ..core.summary import Compressed, Sums, compress
from ..core.survey import for_model, survey_of
from ..libraries import Array
from ..libraries.jax import shard_count
from .solver import METHODS

QR_ROWS = 4096  # short blocks keep the rounding of a QR independent of the number of rows
SINGLE_PRECISION_INFLATION = 16  # up to this variance inflation, float32 Cholesky matches QR


def solve_traced(task: Task, rows: Rows) -> tuple[Solution, Array]:
    """The solution and the index of the method that gave it."""
    model, tally, is_sharded = task.model, rows.tally(), _shard_count(rows) > 1

    def by_qr() -> tuple[Solution, Array]:
        basis = for_model(model, survey_of(rows).basis)
        reduce = _orthogonalised if is_sharded else _compressed
        block = reduce(*design_of(model, rows, basis, extended=False), tally)
        solution = solve_compressed(task, basis, block)
        designs = solution.designs._replace(unit_error=jnp.zeros_like(solution.designs.unit_error))
        return solution._replace(designs=designs), jnp.int8(METHODS.index("qr"))

    if task.method == "qr":
        return by_qr()
    # Picking rows out of a sharded array would move them between devices.
    step = 1 if is_sharded else max(1, rows.x.shape[1] // GUESS_ROWS)
    basis = for_model(model, survey_of(_each(lambda part: part[:, ::step], rows)).basis)

    def first_pass(terms: Array, targets: Array) -> tuple[Array, ...]:
        return inner_products(terms, terms), *_target_sums(terms, targets)

    gram, cross, squares = _summed(first_pass, model, rows, basis)
    sums = Sums(gram, cross, squares, tally)
    factored = factorise(task, basis, sums)
    fast = _corrected(task, rows, basis, factored, sums)
    method = jnp.int8(METHODS.index("cholesky" if task.method == "auto" else task.method))
    too_few = (fast.targets.status == Status.TOO_FEW_ROWS).all(axis=1)
    stands = (_stands(task, factored, sums) | too_few).all()
    return jax.lax.cond(stands, lambda: (fast, method), by_qr)


def _shard_count(rows: Rows) -> int:
    return shard_count(rows.x, rows.y, rows.given)


def _each(function: Callable[[Array], Array], rows: Rows) -> Rows:
    return Rows(*(part if part is rows.sigma else each(function, part) for part in rows))


def _summed(
    products: Callable[[Array, Array], tuple[Array, ...]], model: Model, rows: Rows, basis: Basis
) -> tuple[Array, ...]:
    """The sums of `products` of the terms and targets, a block of rows at a time."""
    designs, count, targets = rows.y.shape
    shards = math.gcd(count, _shard_count(rows))

    def of_block(block: Rows) -> tuple[Array, ...]:
        # With an axis for the shards, no later reshape moves rows between devices.
        design = design_of(model, block, basis, extended=False)
        parts = (part.reshape(designs, shards, -1, part.shape[2]) for part in design)
        return tuple(part.sum(1) for part in products(*parts))

    budget = 1 << 17 if jax.default_backend() == "cpu" else 1 << 24
    step = -(-max(budget // (designs * (model.size + targets)), 16 * model.size) // RUN) * RUN
    if _shard_count(rows) > 1 or count <= 2 * step:
        return of_block(rows)
    blocks = jax.lax.map(
        lambda start: of_block(
            _each(lambda part: dynamic_slice_in_dim(part, start, step, 1), rows)
        ),
        jnp.arange((count - 1) // step) * step,
    )
    last = of_block(_each(lambda part: part[:, (count - 1) // step * step :], rows))
    return tuple(total(part, 0) + rest for part, rest in zip(blocks, last, strict=True))


def _target_sums(terms: Array, targets: Array) -> tuple[Array, Array]:
    return inner_products(terms, targets), column_sums(targets * targets)


def _corrected(task: Task, rows: Rows, basis: Basis, factored: Factored, sums: Sums) -> Solution:
    internal, _ = substitute(task, factored, sums)
    cross, squares = _summed(
        lambda terms, targets: _target_sums(terms, targets - terms @ internal.mT[:, None]),
        *(task.model, rows, basis),
    )
    pull = (
        0.0 if factored.penalty is None else factored.penalty.mT @ (factored.penalty @ internal.mT)
    )
    step, _ = substitute(task, factored, sums._replace(cross=cross - pull))
    rss = squares - jnp.vecdot(step, 2 * cross.mT - step @ sums.gram)
    internal = internal + step
    finite = jnp.isfinite(jnp.trace(sums.gram, axis1=1, axis2=2)[:, None] + sums.squares)
    answer = Scaled(
        *(internal, internal @ factored.to_raw, factored.factor, rss),
        *(total_squares(sums, factored.has_constant), factored.has_constant, finite),
        status=jnp.zeros(rss.shape, jnp.int8),
    )
    return in_user_units(task, basis, sums.tally, answer)


def _stands(task: Task, factored: Factored, sums: Sums) -> Array:
    stands = factored.sound & estimate.factor_stands(
        estimate.sum_error(task.run), factored.kappa, factored.rounding, task.model.degree
    )
    if factored.kappa.dtype == jnp.float32:
        inflation = jnp.sum(factored.factor**2, axis=-2) * factored.norms**2
        stands = stands & (inflation < SINGLE_PRECISION_INFLATION).all(axis=-1)
    # The basis came from some of the rows, so it must prove to suit them all.
    scaled = jnp.concat([factored.norms, jnp.sqrt(sums.squares)], axis=-1)
    suits = (scaled > 1e-10) & (scaled < 1e10)
    centred = total_squares(sums, factored.has_constant) > 0.1 * sums.squares
    constant = jnp.abs(sums.cross).sum(axis=1) + sums.squares == 0
    targets = (suits[:, task.model.size :] & centred) | constant
    return stands & suits[:, : task.model.size].all(axis=-1) & targets.all(axis=-1)


def _compressed(terms: Array, targets: Array, tally: Array) -> Compressed:
    """A tree of QRs on blocks of rows."""
    block = Compressed(terms, targets, jnp.zeros_like(targets[:, 0, :]), tally)
    while (count := -(-block.terms.shape[1] // max(QR_ROWS, 8 * terms.shape[2]))) > 1:
        padding = [(0, 0), (0, -block.terms.shape[1] % count), (0, 0)]
        terms, targets = (
            jnp.pad(a, padding).reshape(len(a), count, -1, a.shape[2]) for a in block[:2]
        )
        terms, targets, outside, _ = compress(Compressed(terms, targets, 0.0, tally))
        terms, targets = (a.reshape(len(a), -1, a.shape[3]) for a in (terms, targets))
        block = Compressed(terms, targets, block.squares + outside.sum(1), tally)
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
