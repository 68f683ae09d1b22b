"""Many levels of a category: QR of one row for each, in place of all their rows."""

import numpy as np

from ...inputs.encoding import Category
from ...kernels.engine import Engine
from ...libraries import NUMPY, backend_of
from ...numerics.arithmetic import diagonal, pairwise_sum, select, square_root
from ...numerics.double_double import DoubleDouble, Number, as_double_double
from ...numerics.products import inner_products
from ...numerics.trees import concat, on_host, put_all, reshape, take
from ...solution.accept import EXTENDED_FLOOR
from ...solution.records import Solution
from ...solution.task import Task
from ...sources.levels import by_level
from ...sources.protocol import Source
from ...sources.windows import Windows
from ...summary.gram import Summary, Sums
from ...summary.merge import rebased
from ...summary.qr import QRSummary
from ...terms.levels import has_many_levels, indicator_features
from ...terms.protocol import Terms
from ..escalate import Stage
from ..from_sums import solve_summaries
from .qr import solve_qr_summary

ROWS_PER_ENTRY = 8  # of the Gram matrix; with fewer, the kernels are quicker on the indicators


class ByLevels(Stage):
    method, is_final = "qr", True

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        if task.method != "auto" or not has_many_levels(task.terms) or isinstance(source, Windows):
            return False
        rows = source.rewound() if engine.kernels else None
        return rows is None or rows.longest >= ROWS_PER_ENTRY * task.terms.size**2

    def solve(self, task: Task, engine: Engine, source: Source) -> Solution:
        return solve_summaries(_solve, task, engine, by_level(source), extended=True)


def _solve(task: Task, summary: Summary) -> Solution:
    terms, backend = task.terms, backend_of(summary.scaling.shift)
    task, summary = task.for_sets(summary.sets), on_host(summary._replace(sets=None))
    with NUMPY.context():
        is_indicator = np.isin(np.arange(terms.features), indicator_features(terms))
        if summary.scaling.shift[:, is_indicator].any():
            shift = np.where(is_indicator, 0.0, summary.scaling.shift)
            summary = rebased(terms, summary, summary.scaling._replace(shift=shift))
        largest = max(terms.categories, key=lambda category: category.levels)
        rows = rows_for_levels(terms, summary.sums, largest)
        return put_all(backend, solve_qr_summary(task, summary.scaling, rows))


def rows_for_levels(terms: Terms, sums: Sums, category: Category) -> QRSummary:
    """A row for each level, with its means, and the root of what is left within the levels.

    This is the within transformation. The indicators of `category` must not be shifted.
    """
    own = terms.linear[category.features]
    others = np.setdiff1d(np.arange(terms.size), own)
    table, count = concat([take(sums.gram, others, 2), sums.cross], 2), len(others)
    weights = take(diagonal(sums.gram), own, 1)
    roots = square_root(weights)
    between = select(weights.high[..., None] != 0, take(table, own, 1) / roots[..., None])
    within = take(table, others, 1) - inner_products(between[..., :count], between)
    floors = EXTENDED_FLOOR**2 * take(diagonal(sums.gram), others, 1).high
    rows = concat([between, _semidefinite_root(within, floors)], 1)
    outside = sums.squares - pairwise_sum(rows[..., count:] * rows[..., count:], 1)

    matrix = np.zeros((len(floors), terms.size, terms.size))
    matrix[:, :, others], matrix[:, np.arange(len(own)), own] = rows.high[..., :count], roots.high
    return QRSummary(matrix, rows.high[..., count:], outside.high.clip(0), sums.row_counts)


def _semidefinite_root(table: DoubleDouble, floors: np.ndarray) -> Number:
    """Cholesky's upper factor of the table's leading square, carried on to its other columns. A
    pivot below its floor gives a row of zeros."""
    rows = []
    for at in range(table.shape[1]):
        pivot = table[:, :1, :1]
        row = select(
            ~(pivot.high <= floors[:, at, None, None]), table[:, :1, :] / square_root(pivot)
        )
        table = (
            table[:, 1:, 1:]
            - reshape(row, (len(floors), -1, 1))[:, 1 : table.shape[1]] * row[..., 1:]
        )
        rows.append(concat([as_double_double(np.zeros((len(floors), 1, at))), row], 2))
    return concat(rows, 1)
