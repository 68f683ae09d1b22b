"""The solve as one JAX computation, with no branch on the data outside `lax.cond`.

Double-double does not survive XLA. Instead the Cholesky answer is corrected once from its
residuals, and if any design is too ill-conditioned for that, the whole batch takes QR.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import dynamic_slice_in_dim

from ..kernels.engine import Engine
from ..libraries import Array
from ..libraries.jax import JAX, shard_count
from ..numerics.arithmetic import pairwise_sum
from ..numerics.products import SUM_LENGTH, column_sums, inner_products
from ..numerics.trees import tree_map
from ..solution.records import REDO, Solution
from ..solution.task import Task
from ..solution.units import ScaledAnswer, in_user_units
from ..sources.rows import SCALING_SAMPLE_ROWS
from ..summary.column_stats import column_stats, fitted_to_terms
from ..summary.design_matrix import design_matrix
from ..summary.gram import Sums, total_squares
from ..summary.qr import QRSummary, compress
from ..summary.rows import Rows
from ..terms.protocol import Terms
from ..terms.scaling import Scaling
from .escalate import Outcome, Stage, escalate
from .stages.cholesky import Factored, factorise, substitute
from .stages.qr import solve_qr_summary

QR_ROWS = 4096  # short blocks keep the rounding of a QR independent of the number of rows
SINGLE_PRECISION_INFLATION = 16  # up to this variance inflation, float32 Cholesky matches QR


class TracedCholesky(Stage):
    """Cholesky, then one step of iterative refinement from the residuals."""

    def __init__(self, method: str) -> None:
        self.method = method

    def suits(self, task: Task, engine: Engine, source: Any) -> bool:
        return task.method != "qr"

    def solve(self, task: Task, engine: Engine, rows: Rows) -> Solution:
        # Picking rows out of a sharded array would move them between devices.
        step = 1 if _shard_count(rows) > 1 else max(1, rows.x.shape[1] // SCALING_SAMPLE_ROWS)
        stats = column_stats(_map_rows(lambda part: part[:, ::step], rows))
        scaling = fitted_to_terms(task.terms, stats.scaling)

        def first_pass(matrix: Array, targets: Array) -> tuple[Array, ...]:
            return inner_products(matrix, matrix), *_target_sums(matrix, targets)

        gram, cross, squares = _summed(first_pass, task.terms, rows, scaling)
        return _refined(task, rows, scaling, Sums(gram, cross, squares, rows.row_counts()))


class TracedQR(Stage):
    method = "qr"

    def suits(self, task: Task, engine: Engine, source: Any) -> bool:
        return True

    def solve(self, task: Task, engine: Engine, rows: Rows) -> Solution:
        scaling = fitted_to_terms(task.terms, column_stats(rows).scaling)
        factor = _by_gram_schmidt if _shard_count(rows) > 1 else _by_householder
        matrix, targets = design_matrix(task.terms, rows, scaling, extended=False)
        if task.noise_floor is not None:
            count = rows.y.shape[0]
            task = task.for_sets(np.arange(count) // (count // task.noise_floor.batch))
        designs, answers = solve_qr_summary(
            task, scaling, factor(matrix, targets, rows.row_counts())
        )
        # Stored errors would have no derivatives.
        return Solution(designs._replace(unit_error=jnp.zeros_like(designs.unit_error)), answers)


def solve_traced(task: Task, rows: Any) -> Outcome:
    stages = [TracedCholesky("cholesky" if task.method == "auto" else task.method), TracedQR()]
    return escalate(stages, task, Engine("jax", JAX), rows, refuse_invalid=lambda: None)


def _shard_count(rows: Rows) -> int:
    return shard_count(rows.x, rows.y, rows.weights)


def _map_rows(function: Callable[[Array], Array], rows: Rows) -> Rows:
    return tree_map(function, rows._replace(is_sigma=None))._replace(is_sigma=rows.is_sigma)  # type: ignore[arg-type]


def _summed(
    products: Callable[[Array, Array], tuple[Array, ...]],
    terms: Terms,
    rows: Rows,
    scaling: Scaling,
) -> tuple[Array, ...]:
    """The sums of `products` of the terms and targets, a block of rows at a time."""
    designs, count, targets = rows.y.shape
    shards = math.gcd(count, _shard_count(rows))

    def of_block(block: Rows) -> tuple[Array, ...]:
        # With an axis for the shards, no later reshape moves rows between devices.
        design = design_matrix(terms, block, scaling, extended=False)
        parts = (part.reshape(designs, shards, -1, part.shape[2]) for part in design)
        return tuple(part.sum(1) for part in products(*parts))

    budget = 1 << 17 if jax.default_backend() == "cpu" else 1 << 24
    step = (
        -(-max(budget // (designs * (terms.size + targets)), 16 * terms.size) // SUM_LENGTH)
        * SUM_LENGTH
    )
    if _shard_count(rows) > 1 or count <= 2 * step:
        return of_block(rows)
    blocks = jax.lax.map(
        lambda start: of_block(
            _map_rows(lambda part: dynamic_slice_in_dim(part, start, step, 1), rows)
        ),
        jnp.arange((count - 1) // step) * step,
    )
    last = of_block(_map_rows(lambda part: part[:, (count - 1) // step * step :], rows))
    return tuple(pairwise_sum(part, 0) + rest for part, rest in zip(blocks, last, strict=True))


def _target_sums(matrix: Array, targets: Array) -> tuple[Array, Array]:
    return inner_products(matrix, targets), column_sums(targets * targets)


def _refined(task: Task, rows: Rows, scaling: Scaling, sums: Sums) -> Solution:
    factored = factorise(task._replace(method="auto"), scaling, sums)  # forced ones give way too
    internal, _ = substitute(task, factored, sums)

    def second_pass(matrix: Array, targets: Array) -> tuple[Array, ...]:
        return _target_sums(matrix, targets - matrix @ internal.mT[:, None])

    cross, squares = _summed(second_pass, task.terms, rows, scaling)
    penalty = factored.penalty
    pull = 0.0 if penalty is None else penalty.mT @ (penalty @ internal.mT)
    step, _ = substitute(task, factored, sums._replace(cross=cross - pull))
    rss = squares - jnp.vecdot(step, 2 * cross.mT - step @ sums.gram)
    internal = internal + step
    accepted = jnp.broadcast_to(_refinement_suffices(task, factored, sums)[:, None], rss.shape)
    answer = ScaledAnswer(
        internal=internal,
        raw=internal @ factored.to_raw,
        factor=factored.factor,
        rss=rss,
        tss=total_squares(sums, factored.has_constant),
        has_constant=factored.has_constant,
        norms=factored.norms,
        finite=jnp.isfinite(jnp.trace(sums.gram, axis1=1, axis2=2)[:, None] + sums.squares),
        status=jnp.where(accepted, 0, REDO).astype(jnp.int8),
    )
    return in_user_units(task, scaling, sums.row_counts, answer)


def _refinement_suffices(task: Task, factored: Factored, sums: Sums) -> Array:
    """With an accepted factor, it stands in for the verdict on each target."""
    accepted = factored.accepted
    if factored.kappa.dtype == jnp.float32:
        inflation = jnp.sum(factored.factor**2, axis=-2) * factored.norms**2
        accepted = accepted & (inflation < SINGLE_PRECISION_INFLATION).all(axis=-1)
    # The scaling came from some of the rows, so it must prove to suit them all.
    scaled = jnp.concat([factored.norms, jnp.sqrt(sums.squares)], axis=-1)
    suits = (scaled > 1e-10) & (scaled < 1e10)
    centred = total_squares(sums, factored.has_constant) > 0.1 * sums.squares
    constant = jnp.abs(sums.cross).sum(axis=1) + sums.squares == 0
    targets = (suits[:, task.terms.size :] & centred) | constant
    return accepted & suits[:, : task.terms.size].all(axis=-1) & targets.all(axis=-1)


def _by_householder(matrix: Array, targets: Array, row_counts: Array) -> QRSummary:
    """A tree of QRs on blocks of rows (TSQR)."""
    block = QRSummary(matrix, targets, jnp.zeros_like(targets[:, 0, :]), row_counts)
    while (count := -(-block.matrix.shape[1] // max(QR_ROWS, 8 * matrix.shape[2]))) > 1:
        padding = [(0, 0), (0, -block.matrix.shape[1] % count), (0, 0)]
        matrix, targets = (
            jnp.pad(a, padding).reshape(len(a), count, -1, a.shape[2]) for a in block[:2]
        )
        matrix, targets, outside, _ = compress(QRSummary(matrix, targets, 0.0, row_counts))
        matrix, targets = (a.reshape(len(a), -1, a.shape[3]) for a in (matrix, targets))
        block = QRSummary(matrix, targets, block.squares + outside.sum(1), row_counts)
    return compress(block)


def _by_gram_schmidt(matrix: Array, targets: Array, row_counts: Array) -> QRSummary:
    """The same R by modified Gram-Schmidt, which needs only sums over rows, wherever they lie."""
    size, columns = matrix.shape[2], jnp.concat([matrix, targets], axis=2)
    index = jnp.arange(columns.shape[2])

    def step(columns: Array, j: Array) -> tuple[Array, Array]:
        column = columns[:, :, j, None]
        inner = jnp.sum(column * columns, axis=1)
        norm = jnp.sqrt(jnp.where(inner[:, j] == 0, 1.0, inner[:, j]))[:, None]
        row = jnp.where(index >= j, inner / norm, 0.0)
        return columns - column * (row / norm)[:, None, :], row

    left, rows = jax.lax.scan(step, columns, jnp.arange(size))
    rows, outside = jnp.moveaxis(rows, 0, 1), jnp.sum(left[..., size:] ** 2, axis=1)
    return QRSummary(rows[..., :size], rows[..., size:], outside, row_counts)
