"""The scores of a row, whose Gram matrix is the meat of HC0 to HC3. See covariance/."""

from typing import Any, NamedTuple

from ...numerics.packed import row_start
from ...numerics.scalar import NAN
from ...solution.accept import LEVERAGE_MARGIN
from .reading import Unit
from .trace import sqrt, where


class Scoring(NamedTuple):
    leverage_power: Any  # of one minus the leverage, which divides the residuals
    # Arrays of a `Solution`.
    factor: Any
    dependent: Any
    internal: Any
    residual: Any


def turn_into_scores(unit: Unit, scoring: Scoring, size: int, tile: Any, stride: int) -> None:
    """In this thread's row of `tile`, replace the terms by their whitened values times the
    residual over its norm. The target follows the terms."""
    program = unit.program

    def at(column: Any) -> Any:
        return program.thread + column * stride

    residual = program.accumulator(tile[at(size)])
    for term in program.loop(0, size):
        residual -= tile[at(term)] * scoring.internal[unit.index * size + term]
    rest = program.accumulator(1.0)  # one minus the leverage
    for term in program.loop(size - 1, -1, -1):  # each needs only the terms before it
        row, total = unit.design * row_start(size) + row_start(term), program.accumulator(0.0)
        for earlier in program.loop(0, term + 1):
            total += scoring.factor[row + earlier] * tile[at(earlier)]
        whitened = where(scoring.dependent[unit.design * size + term] != 0, 0.0, total)
        tile[at(term)] = whitened
        rest -= whitened * whitened
    norm = scoring.residual[unit.index]
    scale = residual / where(norm > 0.0, norm, 1.0)
    if scoring.leverage_power:
        divisor = where(rest > LEVERAGE_MARGIN * 2.0**-53, rest, NAN)
        scale = scale / (divisor if scoring.leverage_power == 1 else sqrt(divisor))
    for term in program.loop(0, size):
        tile[at(term)] *= scale
