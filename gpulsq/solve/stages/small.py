"""One small problem, by the kernels' scalar functions unrolled to flat Python.

A few hundred operations on floats beat a hundred calls into NumPy, and need no compiler.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from ...kernels.engine import Engine
from ...kernels.scalar.sensitivity import keeps_last_digits
from ...kernels.scalar.solve import solve_design, solve_target
from ...kernels.scalar.spec import INTERNAL, INVERSE, RAW, KernelSpec, spec_of, work_size
from ...kernels.scalar.terms import expand_terms
from ...kernels.unrolled import unrolled
from ...libraries import NUMPY
from ...numerics.double_double import DoubleDouble, rounded
from ...numerics.packed import lower_triangle, row_start
from ...numerics.products import BLAS_SUM_LENGTH, SUM_LENGTH
from ...numerics.scalar import Function, where
from ...solution.accept import LAST_DIGITS_ROWS, sum_error
from ...solution.records import REDO, Designs, Solution, Targets
from ...solution.task import Task
from ...sources.batch import Batch
from ...sources.protocol import Source
from ...summary.rows import Rows, rows_of
from ...terms.protocol import Terms
from ..escalate import Stage

MAX_SMALL_TERMS = 14  # beyond this, NumPy's linear algebra is quicker
MAX_SMALL_ROWS = 1 << 14  # one matrix product adds them all


class SmallProblem(Stage):
    method = "cholesky"

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        if not (engine.interprets and task.method != "lu" and isinstance(source, Batch)):
            return False
        (batch, rows, targets), terms = source.data.y.shape, task.terms
        is_small = terms.size <= MAX_SMALL_TERMS + 1 and rows <= MAX_SMALL_ROWS
        is_single = batch == targets == 1 and not source.is_streamed(engine)
        return is_single and is_small and terms.tables is not None

    def solve(self, task: Task, engine: Engine, source: Batch) -> Solution:
        spec, data = spec_of(task), source.data
        if data.drop and not any(np.isnan(part).any() for part in data.parts):
            data = data._replace(drop=False)
        rows = rows_of(data, NUMPY)
        sums, shifts = _packed_sums(task.terms, spec, rows)
        usable, present = (
            float(source.longest if flags is None else np.count_nonzero(flags))
            for flags in (rows.usable, rows.present)
        )
        noise = [0.0] * spec.features
        if task.noise_floor is not None and usable < task.whole_rows:
            noise = task.noise_floor.values.tolist()

        solve = _unrolled_solve(spec, owes_digits=usable <= task.last_digits_rows)
        is_halved = source.longest <= LAST_DIGITS_ROWS
        error = sum_error(min(usable, SUM_LENGTH if is_halved else BLAS_SUM_LENGTH))
        numbers = [usable, present, task.min_rows, task.ridge or 0.0, error]
        answer = solve(sums, shifts, task.rounding.tolist(), noise, numbers)
        status, residual, total, has_constant, internal, raw, factor = answer
        designs = Designs(
            shift=np.array([shifts[:-1]]),
            exponent=np.zeros((1, spec.features), np.int32),
            factor=np.array([factor]),
            dependent=np.zeros((1, spec.size), bool),
            unit_error=np.zeros((1, spec.size)),
            nobs=np.array([usable]),
            log_weight=np.zeros(1) if rows.weights is None else rows.log_weights()[..., 0].sum(1),
            has_constant=np.array([has_constant]),
        )
        targets = Targets(
            params=np.array([[raw]]),
            internal=np.array([[internal]]),
            y_shift=np.array([shifts[-1:]]),
            residual=np.array([[residual]]),
            total=np.array([[total]]),
            status=np.array([[status]], np.int8),
        )
        return Solution(designs, targets)


@lru_cache(maxsize=64)
def _unrolled_solve(spec: KernelSpec, owes_digits: bool) -> Function:
    lengths = row_start(spec.size + 1), spec.features + 1, spec.features, spec.features, 5
    return unrolled(_solve, lengths, spec, owes_digits)


def _solve(
    spec: KernelSpec,
    owes_digits: bool,
    sums: list[Any],
    shifts: list[Any],
    rounding: list[Any],
    noise: list[Any],
    numbers: list[Any],
) -> list[Any]:
    usable, present, min_rows, ridge, error = numbers
    size, work = spec.size, [0.0] * work_size(spec.size)
    design = solve_design(spec, sums, shifts, rounding, noise, True, ridge, error, work)
    status, residual, total = solve_target(
        spec, sums, row_start(size), design, shifts[-1], usable, present,
        min_rows, ridge, error, work,
    )  # fmt: skip
    if owes_digits:
        keeps = keeps_last_digits(spec, design.kappa, sums[-1], residual, error, work)
        status = where(keeps | (status != 0.0), status, REDO)
    internal, raw = (work[section * size :][:size] for section in (INTERNAL, RAW))
    return [status, residual, total, design.has_constant, internal, raw, work[INVERSE * size :]]


def _packed_sums(terms: Terms, spec: KernelSpec, rows: Rows) -> tuple[list[float], list[float]]:
    """The sums without the row counts, and the shifts of the features and then the target."""
    size, count, root = terms.size, rows.x.shape[1], rows.root()
    # Stored by column: the terms, the weighted target, then the shifted features and target.
    columns = np.empty((size + 1 + terms.features + 1, count))
    values = columns[size + 1 :]
    values[:-1], values[-1] = rounded(rows.x)[0].T, rounded(rows.y)[0, :, 0]
    columns[0] = 1.0 if root is None else root[0, :, 0]
    weights = columns[0] if root is None else columns[0] ** 2
    shifts = values @ weights / (count if root is None else weights.sum() or 1.0)
    if not terms.intercept:
        shifts[-1 if terms.is_shifted else 0 :] = 0.0
    values -= shifts[:, None]
    for own, part in ((values[:-1], rows.x), (values[-1:], rows.y)):
        if isinstance(part, DoubleDouble):
            own += part.low[0].T
    if terms.is_linear and root is None:
        columns = columns[size:]
        columns[0] = 1.0
    else:
        expand_terms(spec, columns, values, shifts, 1, 1)
        np.multiply(values[-1], columns[0], out=columns[size])
        columns = columns[: size + 1]
    # Shorter sums round less, which matters where 13 digits are due.
    head = columns[:, :SUM_LENGTH] if count <= LAST_DIGITS_ROWS else columns
    gram = head @ head.T
    if (rest := columns[:, head.shape[1] :]).size:
        gram += rest @ rest.T
    return gram.take(lower_triangle(size + 1)).tolist(), shifts.tolist()
