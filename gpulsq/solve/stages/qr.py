"""Householder QR of blocks of rows, then Gram-Schmidt on its triangle to find the rank."""

from functools import partial

from ...kernels.engine import Engine
from ...libraries import Array, backend_of
from ...numerics.arithmetic import unit_roundoff
from ...numerics.scalar import is_finite
from ...numerics.trees import concat, fold
from ...solution.records import Solution
from ...solution.task import Task
from ...sources.protocol import Source
from ...sources.rows import RowSource
from ...summary.preconditioned import preconditioned_summary
from ...summary.qr import QRSummary, merge_qr_summaries, qr_summary_of, sums_of_triangle
from ...terms.scaling import Scaling
from ..elimination import eliminate_rows
from ..escalate import Stage
from ..from_sums import by_bundles
from ..rank import RankFinder, Totals, without_constant

QR_FLOOR = 32  # in unit roundoffs: what QR itself can leave of a dependent term
WIDE_TERMS, SAMPLE_ROWS_PER_TERM = 48, 16


class QR(Stage):
    method, is_final = "qr", True

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        return source.rewound() is not None

    def solve(self, task: Task, engine: Engine, source: Source) -> Solution:
        backend, terms = engine.backend, task.terms

        def of_bundle(bundle: RowSource) -> Solution:
            # Short blocks keep the rounding of a QR independent of the number of rows, but each
            # adds a triangle that must be factored again.
            rows = max(backend.block_values >> 6, 8 * terms.size)
            rows = min(rows, bundle.block_rows(backend, terms, per_term=40))

            def summary_in(scaling: Scaling) -> QRSummary:
                blocks = partial(bundle.blocks, backend, rows)
                if task.method == "auto" and is_tall_and_wide(task, bundle):
                    count = min(SAMPLE_ROWS_PER_TERM * terms.size, rows)
                    for sample in ([bundle.sample(backend, count)], blocks()):
                        if summary := preconditioned_summary(terms, sample, blocks(), scaling):
                            return summary
                summaries = (qr_summary_of(terms, block, scaling) for block in blocks())
                return fold(merge_qr_summaries, summaries)

            scaling, summary = bundle.in_good_scaling(backend, terms, summary_in, sums_of_triangle)
            return solve_qr_summary(task.for_sets(bundle.sets), scaling, summary)

        return by_bundles(of_bundle, task, engine, source)


def is_tall_and_wide(task: Task, rows: RowSource) -> bool:
    size = task.terms.size
    is_tall = rows.longest >= 2 * SAMPLE_ROWS_PER_TERM * size
    return is_tall and size > WIDE_TERMS + 1 and rows.width <= size


def solve_qr_summary(task: Task, scaling: Scaling, summary: QRSummary) -> Solution:
    terms, (matrix, targets, outside, row_counts) = task.terms, summary
    xp = backend_of(matrix).xp
    finder = RankFinder(task, scaling, row_counts, extended=False)
    # Without an intercept the constant is one more target, to learn whether the terms span it.
    system, right = matrix, concat([targets, matrix[..., : terms.first]], -1)
    if finder.penalty is not None:
        system = concat([system, finder.penalty], 1)
        right = concat([right, xp.zeros_like(finder.penalty[..., :1] * right[:, :1, :])], 1)
    norms = xp.sqrt(xp.vecdot(system.mT, system.mT))
    gram = matrix.mT @ matrix
    tolerance = finder.tolerance(gram, norms, QR_FLOOR * unit_roundoff(matrix))

    eliminated, residuals = eliminate_rows(system, right, terms.first, tolerance)
    residuals = residuals[..., : matrix.shape[1]]
    left = xp.vecdot(residuals, residuals)
    eliminated, rss, has_constant = without_constant(task, gram, eliminated, left, tolerance)

    def rss_of(internal: Array) -> Array:
        left = targets.mT - internal @ matrix.mT
        return xp.vecdot(left, left) + outside

    ones = matrix[..., :1] / norms[:, None, :1]
    spread = (targets - xp.where(has_constant[:, None, None], ones @ (ones.mT @ targets), 0.0)).mT
    totals = Totals(
        rss=rss + outside,
        tss=xp.vecdot(spread, spread) + outside,
        has_constant=has_constant,
        finite=is_finite(xp.sum(norms, axis=-1)[:, None] + rss + outside),
    )
    return finder.solution(eliminated, norms, tolerance, totals, rss_of)
