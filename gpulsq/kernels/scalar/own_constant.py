"""From a fit with an intercept to the same one by the design's own constant column.

This is the scalar form of solve/own_constant.py, which says why.
"""

from math import sqrt
from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import TINY, accumulator, independent, where
from ...solution.records import REDO, Status
from .spec import DEPENDENT, INTERNAL, INVERSE, RAW, RESPONSES, SQUARES, KernelSpec

COLUMN = RESPONSES  # that section is free after the targets
TOO_FEW_ROWS = float(Status.TOO_FEW_ROWS)


def move_intercept(spec: KernelSpec, shift: Any, status: Any, work: Any) -> Any:
    """After `solve_target`; returns the status."""
    size, own = spec.size, spec.own_constant
    value = shift[own - 1]
    is_only_constant = accumulator((work[SQUARES * size + own] == 0.0) & (abs(value) > TINY))
    for term in range(1, size):
        is_other = (work[DEPENDENT * size + term] > 0.0) & (shift[term - 1] * (term - own) != 0.0)
        is_only_constant &= where(is_other, value * 0.0, value) != 0.0
    intercept = work[RAW * size]
    work[RAW * size + own] = intercept / value
    work[RAW * size] = intercept * 0.0  # NaN stays, for a problem without an answer
    for term in independent(0, size):
        work[INTERNAL * size + term] = work[RAW * size + term]
    return where(is_only_constant | (status >= TOO_FEW_ROWS), status, REDO)


def move_intercept_in_factor(spec: KernelSpec, shift: Any, work: Any) -> None:
    """After the targets. The intercept's column of the inverse factor is full, so it can take the
    place of the constant's only once Givens rotations have cleared it above that place."""
    size, own, inverse = spec.size, spec.own_constant, INVERSE * spec.size
    reciprocal, spike = 1.0 / shift[own - 1], inverse + row_start(own)
    for i in independent(1, size):
        row = inverse + row_start(i)
        total = accumulator(work[row])
        for k in range(1, i + 1):
            total -= work[row + k] * shift[k - 1]
        work[COLUMN * size + i], work[row] = total, 0.0
    for i in independent(own + 1, size):
        work[inverse + row_start(i) + own] = work[COLUMN * size + i] * reciprocal
    work[spike + own] = work[inverse]
    for i in range(1, own):
        row = inverse + row_start(i)
        kept = work[spike + own]
        cleared = work[COLUMN * size + i]
        norm = sqrt(kept * kept + cleared * cleared)
        scale = 1.0 / norm
        cosine, sine = kept * scale, cleared * scale
        for k in independent(1, i + 1):
            upper, lower = work[row + k], work[spike + k]
            work[row + k] = cosine * upper - sine * lower
            work[spike + k] = cosine * lower + sine * upper
        work[spike + own] = norm
    work[spike + own] *= reciprocal
    work[inverse], work[DEPENDENT * size + own] = 0.0, 0.0
