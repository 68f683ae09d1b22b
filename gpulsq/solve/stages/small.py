"""One small problem, by the kernels' scalar functions unrolled to flat Python.

A few hundred operations on floats beat a hundred calls into NumPy, and need no compiler.
"""

from decimal import Decimal, localcontext
from functools import lru_cache
from typing import Any

import numpy as np

from ...kernels.engine import Engine
from ...kernels.scalar.solve import solve_problem
from ...kernels.scalar.spec import (
    DEPENDENT,
    INTERNAL,
    INVERSE,
    RAW,
    UNIT_ERRORS,
    KernelSpec,
    SolveOptions,
    spec_of,
    work_size,
)
from ...kernels.scalar.terms import find_unit_errors
from ...kernels.small_sums import exact_sums, plain_sums
from ...kernels.unrolled import DECIMALS, unrolled
from ...libraries import NUMPY
from ...numerics.packed import row_start
from ...numerics.products import BLAS_SUM_LENGTH, SUM_LENGTH
from ...numerics.scalar import Function
from ...solution.accept import EXTENDED_ERROR, LAST_DIGITS_ROWS, sum_error
from ...solution.records import Designs, Solution, Targets
from ...solution.task import Task
from ...sources.batch import Batch
from ...sources.protocol import Source
from ...summary.rows import rows_of
from ..escalate import Stage

MAX_SMALL_TERMS = 15  # beyond this, NumPy's linear algebra is quicker
MAX_SMALL_ROWS = 1 << 14  # one matrix product adds them all


class SmallProblem(Stage):
    is_scaled = False

    def __init__(self, method: str) -> None:
        self.method, self.extended = method, method == "extended"

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        if not (engine.interprets and self.method != "lu" and isinstance(source, Batch)):
            return False
        (batch, rows, targets), terms = source.data.y.shape, task.terms
        is_small = terms.size <= MAX_SMALL_TERMS + 1 and rows <= MAX_SMALL_ROWS
        is_single = batch == targets == 1 and not source.is_streamed(engine)
        return is_single and is_small and terms.tables is not None

    def solve(self, task: Task, engine: Engine, source: Batch) -> Solution:
        spec, data = spec_of(task, self.extended), source.data
        if data.drop and not any(np.isnan(part).any() for part in data.parts):
            data = data._replace(drop=False)
        rows = rows_of(data, NUMPY)
        usable, present = (
            float(source.longest if flags is None else np.count_nonzero(flags))
            for flags in (rows.usable, rows.present)
        )
        noise = [0.0] * spec.features
        if task.noise_floor is not None and usable < task.whole_rows:
            noise = task.noise_floor.values.tolist()
        numbers = [usable, present, task.whole_rows, task.ridge or 0.0, task.min_rows]
        if self.extended:
            with localcontext(DECIMALS):
                exact, shifts = exact_sums(task.terms, spec, rows)
                others = shifts, task.rounding.tolist(), noise, [*numbers, EXTENDED_ERROR]
                solve = _unrolled_solve(spec, owes_digits=False)
                answer = solve(exact, *(list(map(Decimal, some)) for some in others))
        else:
            sums, shifts = plain_sums(task.terms, spec, rows)
            is_halved = source.longest <= LAST_DIGITS_ROWS
            numbers.append(sum_error(min(usable, SUM_LENGTH if is_halved else BLAS_SUM_LENGTH)))
            solve = _unrolled_solve(spec, owes_digits=usable <= task.last_digits_rows)
            answer = solve(sums, shifts, task.rounding.tolist(), noise, numbers)

        (status, residual, total, has_constant), *sections, factor = answer
        internal, raw, dependent, unit_error = np.array(sections, float)[:, None, :]
        designs = Designs(
            shift=np.array([shifts[:-1]]),
            exponent=np.zeros((1, spec.features), np.int32),
            factor=np.array([factor], float),
            dependent=dependent > 0,
            unit_error=unit_error,
            nobs=np.array([usable]),
            log_weight=np.zeros(1) if rows.weights is None else rows.log_weights()[..., 0].sum(1),
            has_constant=np.array([has_constant]),
        )
        y_shift, residual, total = np.array([shifts[-1], residual, total], float)[:, None, None]
        targets = Targets(
            params=raw[None],
            internal=internal[None],
            y_shift=y_shift,
            residual=residual,
            total=total,
            status=np.array([[int(status)]], np.int8),
        )
        return Solution(designs, targets)


@lru_cache(maxsize=64)
def _unrolled_solve(spec: KernelSpec, owes_digits: bool) -> Function:
    lengths = row_start(spec.size + 1), spec.features + 1, spec.features, spec.features, 6
    return unrolled(_solve, lengths, spec, owes_digits, number=Decimal if spec.extended else float)


def _solve(
    spec: KernelSpec,
    owes_digits: bool,
    sums: list[Any],
    shifts: list[Any],
    rounding: list[Any],
    noise: list[Any],
    numbers: list[Any],
) -> list[Any]:
    usable, present, *others = numbers
    size, work = spec.size, [0.0] * work_size(spec.size)
    answer = solve_problem(
        spec, SolveOptions(rounding, noise, *others), sums, list(sums), shifts, shifts[-1],
        usable, present, usable if owes_digits else None, work,
    )  # fmt: skip
    if spec.extended:  # a rounded factor would not give them to the last digit
        find_unit_errors(spec, sums, work)
    else:
        work[UNIT_ERRORS * size : (UNIT_ERRORS + 1) * size] = [0.0] * size
    sections = (work[at * size :][:size] for at in (INTERNAL, RAW, DEPENDENT, UNIT_ERRORS))
    return [list(answer), *sections, work[INVERSE * size :]]
