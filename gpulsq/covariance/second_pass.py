"""Go over the rows again with a solution in hand.

All of it works on whitened terms, whose Gram matrix is the identity, and on residuals over their
norm. So nothing here depends on the conditioning or the units of the data.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..kernels.engine import Engine
from ..libraries import Array, backend_of
from ..numerics.arithmetic import unit_roundoff
from ..numerics.indexing import slices
from ..numerics.powers_of_two import power_of_two
from ..numerics.products import column_sums
from ..numerics.trees import Tree, added, concat, fold, in_order, take
from ..solution.accept import LEVERAGE_MARGIN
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

    def scores(self) -> Array:
        """(designs, targets, rows, terms)"""
        return self.matrix[:, None, ...] * self.residuals.mT[..., None]

    def left_out(self, power: float) -> tuple[Array, Array]:
        """Residuals over a power of one minus their leverage, with 0 for the rows of leverage 1;
        and those rows marked by a 1, as (designs, rows, 1)."""
        backend = backend_of(self.matrix)
        xp = backend.xp
        rest = 1 - xp.vecdot(self.matrix, self.matrix)[..., None]
        has_unit_leverage = rest <= LEVERAGE_MARGIN * unit_roundoff(rest)
        scaled = self.residuals / xp.where(has_unit_leverage, 1.0, rest) ** power
        return xp.where(has_unit_leverage, 0.0, scaled), backend.cast(has_unit_leverage)


class SecondPass(NamedTuple):
    engine: Engine
    terms: Terms
    source: RowSource
    solution: Solution

    def reduce(
        self, function: Callable[[RowSource, Iterator[Whitened]], Tree], least_rows: int = 16
    ) -> Tree:
        """`function` of the blocks of a few designs and targets at a time, joined on those axes."""
        budget, size = self.engine.backend.block_values, self.terms.size

        def of_bundle(bundle: RowSource, solved: Solution) -> Tree:
            parts = []
            for cut in slices(bundle.width, budget // (256 * size)):
                part = bundle.select_targets(cut)
                rows = max(budget // (part.count * part.width * size), least_rows, size)
                own = Solution(solved.designs, take(solved.targets, cut, 1))
                blocks = _whitened(self.terms, own, part.blocks(self.engine.backend, rows))
                parts.append(function(part, blocks))
            return concat(parts, 1)

        cost = size * self.source.width
        cuts = self.source.bundles(lambda rows: budget // (cost * (rows + least_rows)))
        results = [(at, of_bundle(bundle, take(self.solution, at))) for at, bundle in cuts]
        return in_order(*zip(*results, strict=True))

    def leave_one_out(self) -> tuple[Array, Array]:
        """The sum of squared leave-one-out errors over the rss, and the number of rows that have
        none because their leverage is 1. Both are (designs, targets)."""

        def of_block(block: Whitened) -> Array:
            errors, has_unit_leverage = block.left_out(1.0)
            squares = column_sums(errors**2)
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
    scale = power_of_two(-designs.exponent)
    norm = xp.where(targets.residual > 0, targets.residual, 1.0)[:, None, :]
    live = xp.any(targets.status < Status.TOO_FEW_ROWS.value, axis=1)[:, None, None]
    for rows in blocks:
        root, y = rows.root(), centred(rows.y, targets.y_shift)
        matrix = term_columns(terms, ShiftedFeatures(rows.x, designs.shift, scale, root))
        # The NaN of a design without an answer would reach the derivatives of the others.
        matrix, y = (
            xp.where(live, matrix, 0.0),
            xp.where(live, y if root is None else y * root, 0.0),
        )
        yield Whitened(matrix @ factor.mT, (y - matrix @ targets.internal.mT) / norm, rows.usable)
