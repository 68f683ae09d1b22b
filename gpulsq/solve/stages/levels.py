"""Many levels of a category: QR of one row for each, in place of all their rows."""

import numpy as np

from ...kernels.engine import Engine
from ...libraries import NUMPY, backend_of
from ...numerics.trees import on_host, put_all
from ...solution.records import Solution
from ...solution.task import Task
from ...sources.levels import by_level
from ...sources.protocol import Source
from ...sources.windows import Windows
from ...summary.gram import Summary
from ...summary.levels import rows_for_levels
from ...summary.merge import rebased
from ...terms.levels import has_many_levels, indicator_features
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
