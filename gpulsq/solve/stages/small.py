"""A few narrow problems, by the kernels' scalar functions unrolled to flat Python.

A few hundred operations on floats beat a hundred calls into NumPy, and need no compiler.
"""

from decimal import Decimal, localcontext
from functools import lru_cache
from typing import Any

import numpy as np

from ...inputs.convert import stored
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
from ...kernels.small_sums import SmallSums, exact_sums, plain_sums
from ...kernels.unrolled import DECIMALS, unrolled
from ...libraries import NUMPY
from ...numerics.double_double import rounded
from ...numerics.packed import packed, row_start
from ...numerics.powers_of_two import times_power_of_two
from ...numerics.scalar import Function
from ...numerics.trees import concat, tree_map
from ...solution.accept import EXTENDED_ERROR, sum_error
from ...solution.records import Designs, Solution, Targets
from ...solution.task import Task
from ...sources.batch import Batch
from ...sources.protocol import Source
from ...sources.rows import RowSource
from ...sources.windows import Windows
from ...summary.gram import Summary, pack_sums
from ...summary.rows import rows_of
from ...summary.weights import ROW_COUNTS, USABLE
from ...terms.protocol import Terms
from ..escalate import Stage

MAX_SMALL_TERMS = 15  # beyond this, NumPy's linear algebra is quicker
MAX_SMALL_ROWS = 1 << 14  # one matrix product adds them all
# So many are solved one by one sooner than together on arrays: in float64, and in more digits.
FEW_PROBLEMS, FEW_HARD_PROBLEMS = 4, 12
MOST_EXPONENT = 100  # of a scale that is multiplied back into the sums


class SmallProblem(Stage):
    is_scaled = False

    def __init__(self, method: str) -> None:
        self.method, self.extended = method, method == "extended"

    def suits(self, task: Task, engine: Engine, source: Source) -> bool:
        terms, most = task.terms, FEW_HARD_PROBLEMS if self.extended else FEW_PROBLEMS
        if not engine.interprets or self.method == "lu" or source.width > 1 or source.count > most:
            return False
        if isinstance(source, Windows):
            return False
        return terms.size <= MAX_SMALL_TERMS + 1 and terms.tables is not None

    def solve(self, task: Task, engine: Engine, source: Source) -> Solution | None:
        solutions = []
        for design in range(source.count):
            one = source if source.count == 1 else source.select(slice(design, design + 1))
            if engine.kernels is None and _is_short(one, engine):
                sums: SmallSums | None = self._sums_of_rows(task.terms, one)
            else:
                summary = one.map_summaries(lambda whole: whole, engine, task.terms, self.extended)
                sums = self._sums_in(task, summary)
            if sums is None:
                return None
            solutions.append(solve_sums(task, sums, self.extended))
        return concat(solutions)

    def _sums_of_rows(self, terms: Terms, source: Any) -> SmallSums:
        data = source.data
        if isinstance(source, Batch) and data.y.shape[::2] == (1, 1):
            has_gaps = data.drop and any(np.isnan(stored(part)).any() for part in data.parts)
            rows = rows_of(data if has_gaps == data.drop else data._replace(drop=False), NUMPY)
        else:
            rows = source.read(NUMPY, range(source.longest))
        return exact_sums(terms, rows) if self.extended else plain_sums(terms, rows)

    def _sums_in(self, task: Task, summary: Summary) -> SmallSums | None:
        """None if they would not fit a float without their scales."""
        terms, (scaling, sums, _) = task.terms, summary
        parts = tree_map(lambda part: part[0], pack_sums(sums)[:, :-ROW_COUNTS])
        if scaling.spread is not None:
            x, y, root = (exponent[0] for exponent in scaling.exponents())
            exponents = np.append(terms.exponents(x), y) + root
            if abs(exponents).max() > MOST_EXPONENT:
                return None
            parts = times_power_of_two(parts, packed(exponents + exponents[:, None]))
        values = rounded(parts).tolist()
        error = sum_error(min(sums.row_counts[0, USABLE], task.sum_length))
        if self.extended:
            values = list(map(Decimal.from_float, values))
            values = list(map(DECIMALS.add, values, map(Decimal.from_float, parts.low.tolist())))
            error = EXTENDED_ERROR
        shifts = [*scaling.shift[0].tolist(), *scaling.y_shift[0].tolist()]
        return SmallSums(values, shifts, sums.row_counts[0].tolist(), float(error))


def _is_short(source: Any, engine: Engine) -> bool:
    is_held = isinstance(source, RowSource) and not source.is_streamed(engine)
    return is_held and source.longest <= MAX_SMALL_ROWS


def solve_sums(task: Task, sums: SmallSums, extended: bool) -> Solution:
    spec = spec_of(task, extended)
    usable, present, log_weight = sums.row_counts
    shifts = sums.shifts
    noise = [0.0] * spec.features
    if task.noise_floor is not None and usable < task.whole_rows:
        noise = task.noise_floor.values.tolist()
    numbers = [usable, present, task.whole_rows, task.ridge or 0.0, task.min_rows, sums.error]
    others = task.rounding.tolist(), noise, numbers
    solve = _unrolled_solve(spec, owes_digits=not extended and usable <= task.last_digits_rows)
    if extended:
        with localcontext(DECIMALS):
            # Only the shifts need all the digits that their floats have.
            near = ([Decimal(repr(float(value))) for value in some] for some in others)
            answer = solve(sums.values, list(map(Decimal, shifts)), *near)
    else:
        answer = solve(sums.values, shifts, *others)

    (status, residual, total, has_constant), *sections, factor = answer
    by_term = np.array(sections, float)
    scalars = np.array([[usable, log_weight, shifts[-1], residual, total]], float)
    designs = Designs(
        shift=np.array([shifts[:-1]]),
        exponent=np.zeros((1, spec.features), np.int32),
        factor=np.array([factor], float),
        dependent=by_term[2:3] > 0,
        unit_error=by_term[3:],
        nobs=scalars[:, 0],
        log_weight=scalars[:, 1],
        has_constant=np.array([has_constant]),
    )
    targets = Targets(
        params=by_term[None, 1:2],
        internal=by_term[None, :1],
        y_shift=scalars[:, 2:3],
        residual=scalars[:, 3:4],
        total=scalars[:, 4:],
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
