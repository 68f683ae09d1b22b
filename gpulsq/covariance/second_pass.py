"""Go over the rows again with a solution in hand.

All of it works on whitened terms, whose Gram matrix is the identity, and on residuals over their
norm. So nothing here depends on the conditioning or the units of the data.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..kernels.engine import Engine
from ..libraries import Array, any_traced, backend_of
from ..numerics.indexing import Positions, slices
from ..numerics.powers_of_two import power_of_two
from ..numerics.products import column_sums
from ..numerics.trees import Tree, added, concat, fold, in_order, take
from ..solution.accept import LEVERAGE_MARGIN, MARGIN_GROWTH, SINGLE_LEVERAGE_MARGIN
from ..solution.records import Solution, Status, unpack_factor
from ..sources.rows import RowSource
from ..summary.rows import Rows
from ..terms.columns import term_columns
from ..terms.protocol import Terms
from ..terms.scaling import ShiftedFeatures, centred


class Whitened(NamedTuple):
    matrix: Array  # (designs, rows, terms)
    residuals: Array  # (designs, rows, targets)
    usable: Array | None  # (designs, rows, 1)
    terms: Array  # the matrix before it was whitened
    diagonal: Array  # (designs, 1, terms), of the factor that whitened it

    def scores(self) -> Array:
        return scores_of(self.matrix, self.residuals)

    def left_out_scales(self, power: float) -> tuple[Array, Array]:
        """1 over a power of one minus each row's leverage, with 0 for the rows of leverage 1; and
        those rows marked by a 1. Both are (designs, rows, 1)."""
        backend = backend_of(self.matrix)
        xp = backend.xp
        rest = 1 - xp.vecdot(self.matrix, self.matrix)[..., None]
        own = self.terms * self.diagonal
        cancelled = xp.sqrt(xp.vecdot(own, own))[..., None]
        margin = SINGLE_LEVERAGE_MARGIN if rest.dtype == xp.float32 else LEVERAGE_MARGIN
        has_unit_leverage = rest <= margin * (1.0 + MARGIN_GROWTH * cancelled)
        scales = xp.where(has_unit_leverage, 1.0, rest) ** -power
        return xp.where(has_unit_leverage, 0.0, scales), backend.cast(has_unit_leverage)


def scores_of(matrix: Array, residuals: Array) -> Array:
    """(designs, targets, rows, terms)"""
    return matrix[:, None, ...] * residuals.mT[..., None]


class SecondPass(NamedTuple):
    engine: Engine
    terms: Terms
    source: RowSource
    solution: Solution

    def meat_by_kernels(self, leverage_power: float, lags: int) -> Array | None:
        engine, terms, source, solution = self
        if engine.kernels is None or source.is_streamed(engine):
            return None
        return engine.kernels.robust_meat(
            terms, source.placed(engine), solution, leverage_power, lags
        )

    def reduce(
        self,
        function: Callable[[RowSource, Iterator[Whitened]], Tree],
        least_rows: int = 16,
        holds_scores: bool = True,
    ) -> Tree:
        """`function` of the blocks of a few designs and targets at a time, joined on those axes."""
        backend, size = self.engine.backend, self.terms.size
        budget, per_target = backend.block_values, size if holds_scores else 1
        per_row = 0 if holds_scores else size * size

        def of_bundle(at: Positions, bundle: RowSource) -> Tree:
            solved, parts = take(self.solution, at), []
            for cut in slices(bundle.width, budget // (256 * per_target)):
                part = bundle.select_targets(cut)
                values = part.count * max(part.width * per_target, per_row)
                rows = max((2 - holds_scores) * budget // values, least_rows, size)
                own = Solution(solved.designs, take(solved.targets, cut, 1))
                parts.append(function(part, _whitened(self.terms, own, part.blocks(backend, rows))))
            return concat(parts, 1)

        cost = max(per_target * self.source.width, per_row)
        cuts = list(self.source.bundles(lambda rows: budget // (cost * (rows + least_rows))))
        results = backend.map(
            lambda cut: of_bundle(*cut), cuts, threaded=size <= 32 and holds_scores
        )
        return in_order([at for at, _ in cuts], results)

    def leave_one_out(self) -> tuple[Array, Array]:
        """The sum of squared leave-one-out errors over the rss, and the number of rows that have
        none because their leverage is 1. Both are (designs, targets)."""

        def of_block(block: Whitened) -> Array:
            scales, has_unit_leverage = block.left_out_scales(1.0)
            squares = column_sums((block.residuals * scales) ** 2)
            unit_leverage = column_sums(has_unit_leverage) + backend_of(squares).xp.zeros_like(
                squares
            )
            return concat([squares[..., None], unit_leverage[..., None]], -1)

        totals = self.reduce(lambda _, blocks: fold(added, map(of_block, blocks)))
        return totals[..., 0], totals[..., 1]


def _whitened(terms: Terms, solution: Solution, blocks: Iterable[Rows]) -> Iterator[Whitened]:
    designs, targets = solution
    xp = backend_of(designs.factor).xp
    factor = xp.where(designs.dependent[..., None], 0.0, unpack_factor(terms, designs.factor))
    diagonal = xp.linalg.diagonal(factor)[:, None, :]
    scale = power_of_two(-designs.exponent)
    norm = xp.where(targets.residual > 0, targets.residual, 1.0)[:, None, :]
    live = xp.any(targets.status < Status.TOO_FEW_ROWS.value, axis=1)[:, None, None]
    for rows in blocks:
        root, y = rows.root(), centred(rows.y, targets.y_shift)
        matrix = term_columns(terms, ShiftedFeatures(rows.x, designs.shift, scale, root))
        y = y if root is None else y * root
        if any_traced(live):  # the NaN of a design without an answer would reach all derivatives
            matrix, y = xp.where(live, matrix, 0.0), xp.where(live, y, 0.0)
        y -= matrix @ targets.internal.mT
        y /= norm
        yield Whitened(matrix @ factor.mT, y, rows.usable, matrix, diagonal)
