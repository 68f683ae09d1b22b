"""Elimination of the normal equations that finds the rank, normally in double-double."""

from ...kernels.engine import Engine
from ...libraries import Array, backend_of
from ...numerics.arithmetic import diagonal, dot, pairwise_sum
from ...numerics.double_double import DoubleDouble, Number, rounded
from ...numerics.scalar import is_finite
from ...numerics.trees import concat
from ...solution.accept import EXTENDED_FLOOR
from ...solution.records import Solution
from ...solution.task import Task
from ...sources.protocol import Source
from ...sources.rows import RowSource
from ...summary.gram import Summary, total_squares
from ..elimination import eliminate_gram
from ..escalate import Stage
from ..from_sums import by_bundles, solve_summaries
from ..rank import RankFinder, Totals, without_constant
from .qr import is_tall_and_wide

EXTENDED_TERMS = {"array": 48, "kernel": 160}  # wider problems are left to QR
EXTENDED_TARGETS = 256  # and so are more targets of one design

PLAIN_GRAM_FLOOR = 2.0**-24  # the `EXTENDED_FLOOR` of float64


class RankRevealing(Stage):
    """With a forced Cholesky or LU as its `method`, it keeps to float64."""

    is_final = True

    def __init__(self, method: str) -> None:
        self.method = method

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        if (rows := source.rewound()) is None:
            return self.method == "extended"
        if task.method != "auto":
            return True
        count = task.terms.size - 1
        if task.ridge is not None:  # a small ridge on dependent columns is where QR errs most
            return count <= EXTENDED_TERMS["kernel"]
        if is_tall_and_wide(task, rows):
            return False
        return count <= EXTENDED_TERMS[engine.name] and source.width <= EXTENDED_TARGETS

    def solve(self, task: Task, engine: Engine, source: Source) -> Solution:
        if self.method == "extended":
            return solve_summaries(solve_rank_revealing, task, engine, source, extended=True)
        backend, terms = engine.backend, task.terms

        def of_bundle(bundle: RowSource) -> Solution:
            scaling = bundle.scaling(backend, terms)
            sums = bundle.sums(engine._replace(kernels=None), terms, scaling, extended=False)
            return solve_rank_revealing(task, Summary(scaling, sums, bundle.sets))

        return by_bundles(of_bundle, task, engine, source)


def solve_rank_revealing(task: Task, summary: Summary) -> Solution:
    """In the arithmetic of the sums, which must be scaled."""
    terms, (scaling, sums, _) = task.terms, summary
    xp = backend_of(scaling.shift).xp
    extended = isinstance(sums.gram, DoubleDouble)
    finder = RankFinder(task.for_sets(summary.sets), scaling, sums.row_counts, extended)
    penalty = finder.penalty
    system = sums.gram if penalty is None else sums.gram + dot(penalty.mT, penalty)
    norms = xp.sqrt(diagonal(rounded(system)))
    floor = EXTENDED_FLOOR if extended else PLAIN_GRAM_FLOOR
    tolerance = finder.tolerance(rounded(sums.gram), norms, floor)

    # Without an intercept the constant is one more target, to learn whether the terms span it.
    cross = concat([sums.cross, sums.gram[:, :, : terms.first]], -1)
    squares = concat([sums.squares, sums.gram[:, 0, : terms.first]], -1)
    eliminated, left = eliminate_gram(system, cross, squares, terms.first, tolerance)
    if penalty is not None:
        penalised = dot(eliminated.coefficients, penalty.mT)
        left = left - pairwise_sum(penalised * penalised, -1)
    eliminated, rss, has_constant = without_constant(
        task, rounded(sums.gram), eliminated, rounded(left), tolerance
    )
    finite = is_finite(xp.sum(norms, axis=-1)[:, None] + rounded(sums.squares))
    finite &= xp.all(is_finite(scaling.shift), axis=-1)[:, None] & is_finite(scaling.y_shift)

    def rss_of(internal: Number) -> Array:
        reached = dot(internal, sums.gram) - sums.cross.mT * 2.0
        return rounded(sums.squares + pairwise_sum(internal * reached, -1))

    totals = Totals(
        rss=rss, tss=total_squares(sums, has_constant), has_constant=has_constant, finite=finite
    )
    return finder.solution(eliminated, norms, tolerance, totals, rss_of)
