"""A model without an intercept whose design brings a constant column of its own.

It is the model with an intercept, and so can be shifted, which is what keeps it well conditioned.
That empties the constant column, and proves it constant. The answer is then put as the caller's
model has it: unshifted, with the intercept over the constant as that column's coefficient.
"""

import numpy as np

from ..inputs.convert import side_by_side
from ..inputs.data import Data
from ..libraries import NUMPY, Array, backend_of
from ..numerics.double_double import rounded
from ..numerics.packed import packed
from ..numerics.scalar import TINY
from ..numerics.trees import on_host
from ..solution.records import REDO, Solution, Status, unpack_factor
from ..solution.task import Task
from ..terms.polynomial import polynomial_of

SAMPLE_ROWS = 61  # a prime, to stay out of step with the seasons


def with_own_constant(task: Task, data: Data | None) -> Task | None:
    """The task with an intercept, if some rows suggest that a column is constant."""
    terms = task.terms
    if data is None or terms.intercept or not terms.is_linear or terms.features < 2:
        return None
    if task.ridge is not None or terms.categories:  # a ridge would not spare that column
        return None
    rows = slice(None, None, data.y.shape[1] // SAMPLE_ROWS + 1)
    sample = rounded(side_by_side(on_host(tuple(part[:1, rows, :] for part in data.x)), NUMPY))[0]
    least, most = np.fmin.reduce(sample), np.fmax.reduce(sample)
    constants = np.flatnonzero((least == most) & (least != 0))
    if not len(constants):
        return None
    twin = polynomial_of(terms.features, 1, False, True)
    return task._replace(terms=twin, own_constant=int(constants[0]) + 1)


def move_intercept(task: Task, solution: Solution) -> Solution:
    """The array form of kernels/scalar/own_constant.py, for unscaled terms."""
    (designs, targets), own = solution, task.own_constant
    xp = backend_of(designs.shift).xp
    index, value = xp.arange(task.terms.size), designs.shift[:, own - 1 : own]
    is_own, ones = index == own, xp.ones_like(value)
    is_constant = designs.dependent[:, 1:] & (designs.shift != 0)
    is_only_constant = xp.all(is_constant == is_own[1:], axis=-1, keepdims=True)
    is_unanswered = targets.status >= Status.TOO_FEW_ROWS.value
    dependent = designs.dependent & ~is_own
    has_full_rank = ~xp.any(dependent, axis=-1, keepdims=True) & ~is_unanswered
    status = xp.where(has_full_rank, Status.OK.value, targets.status)
    status = xp.where((is_only_constant & (xp.abs(value) > TINY)) | is_unanswered, status, REDO)
    intercept = targets.params[..., :1]
    params = xp.where(is_own, intercept / value[..., None], targets.params)
    params = xp.where(index == 0, 0.0 * intercept, params)

    factor = xp.where(is_own, 0.0, unpack_factor(task.terms, designs.factor))
    column = factor @ xp.concat([ones, -designs.shift], axis=-1)[..., None]
    factor = _triangular(xp.where(index == 0, 0.0, factor), column, own)
    factor = xp.where(is_own, factor / value[..., None], factor)
    return Solution(
        designs._replace(factor=packed(factor), dependent=dependent),
        targets._replace(
            params=params,
            internal=xp.asarray(params, copy=True),
            status=status,
        ),
    )


def _triangular(factor: Array, column: Array, own: int) -> Array:
    """`factor` with the full `column` in place of column `own`, by Givens rotations."""
    xp = backend_of(factor).xp
    is_own = xp.arange(factor.shape[-1]) == own
    factor = xp.where(is_own, column, factor)
    spike, rows = factor[:, 0, :], [xp.zeros_like(factor[:, 0, :])]
    for i in range(1, own):
        row, norm = factor[:, i, :], xp.hypot(spike[:, own], factor[:, i, own])[:, None]
        cosine = spike[:, own : own + 1] / norm
        sine = row[:, own : own + 1] / norm
        rows.append(xp.where(is_own, 0.0, cosine * row - sine * spike))
        spike = cosine * spike + sine * row
    above = xp.stack([*rows, spike], axis=1)
    return (
        above if own + 1 == factor.shape[1] else xp.concat([above, factor[:, own + 1 :, :]], axis=1)
    )
