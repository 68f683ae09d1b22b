"""One small problem, by the kernels' scalar functions run as plain Python.

A few hundred operations on floats beat a hundred calls into NumPy, and need no compiler.
"""

from functools import lru_cache

import numpy as np

from ..core import estimate
from ..core.data import Data, numbers_of
from ..core.doubled import Doubled
from ..core.products import LIBRARY_RUN
from ..core.solution import Designs, Solution, Targets, Task
from ..libraries import NUMPY
from . import scalar
from .scalar import INTERNAL, INVERSE, Shape

MAX_TERMS = 14  # beyond this, NumPy's linear algebra is quicker
MAX_ROWS = 1 << 14  # one matrix product adds them all


def fit(task: Task, data: Data) -> Solution | None:
    """The solution if the fast answer stands; otherwise the array engine must look again."""
    size, rows = task.model.size, data.y.shape[1]
    if size > MAX_TERMS + 1 or rows > MAX_ROWS or data.sigma:
        return None
    parts = [numbers_of(part, NUMPY) for part in data.parts]
    if Doubled in map(type, parts):
        return None
    shape = scalar.shape_of(task)
    columns = np.empty((size + 1 + shape.features + 1, rows))
    values, position = columns[size + 1 :], 0
    for part in parts[: len(data.x) + 1]:
        values[position : position + part.shape[2]] = part[0].T
        position += part.shape[2]
    if data.given is None:
        columns[0], usable, log_weight = 1.0, rows, 0.0
        means = values @ columns[0] / rows
    else:
        weights = parts[-1][0, :, 0]
        counted = weights[weights != 0]
        columns[0], usable, log_weight = np.sqrt(weights), len(counted), np.log(counted).sum()
        means = values @ weights / counted.sum()
    if shape.first:
        means[-1 if task.model.shifted else 0 :] = 0.0
    values -= means[:, None]
    if shape.degree == 1 and data.given is None:
        values = columns[size:]
        values[0] = 1.0
    else:
        scalar.expand_terms(shape, columns, values, means, 1, 1)
        np.multiply(values[-1], columns[0], out=columns[size])
        values = columns[: size + 1]
    sums = (values @ values.T).take(_packed(size + 1)).tolist()
    try:
        return _solve(task, shape, sums, means.tolist(), usable, log_weight)
    except (ArithmeticError, ValueError):  # where a kernel would have produced NaN
        return None


def _solve(
    task: Task, shape: Shape, sums: list[float], means: list[float], usable: int, log_weight: float
) -> Solution | None:
    size, error, ridge = shape.size, estimate.sum_error(min(usable, LIBRARY_RUN)), task.ridge
    at, work = scalar.row_start(size), [0.0] * scalar.work_size(size)
    rounding = task.rounding.tolist()
    design = scalar.solve_design(shape, sums, means, rounding, rounding, False, ridge, error, work)
    status, residual, total = scalar.solve_target(
        shape, sums, at, design, means[-1], usable, usable, task.min_rows, ridge, error, work
    )
    owes_digits = task.last_digits and shape.judged and usable <= estimate.LAST_DIGITS_ROWS
    if status or (
        owes_digits
        and not scalar.keeps_last_digits(shape, design[4], sums[-1], residual, error, work)
    ):
        return None
    stored = np.array([[*work[INTERNAL * size :], *means, usable, log_weight, residual, total]])
    factor, shift = (INVERSE - INTERNAL) * size, (INVERSE - INTERNAL) * size + at
    designs = Designs(
        shift=stored[:, shift:-5],
        exponent=np.zeros((1, shape.features), np.int32),
        factor=stored[:, factor:shift],
        dependent=np.zeros((1, size), bool),
        unit_error=np.zeros((1, size)),
        nobs=stored[:, -4],
        log_weight=stored[:, -3],
        has_constant=np.array([design[2]]),
    )
    targets = Targets(
        params=stored[:, None, size:factor],
        internal=stored[:, None, :size],
        level=stored[:, -5:-4],
        residual=stored[:, -2:-1],
        total=stored[:, -1:],
        status=np.zeros((1, 1), np.int8),
    )
    return Solution(designs, targets)


@lru_cache
def _packed(size: int) -> np.ndarray:
    return np.flatnonzero(np.tri(size, dtype=bool))
