"""The scores of a row, whose Gram matrix is the meat of HC0 to HC3. See covariance/."""

from typing import Any, NamedTuple

from ...numerics.packed import row_start
from ..scalar import scores
from .reading import Unit
from .trace import ArrayFrom, traced


class Scoring(NamedTuple):
    leverage_power: Any  # of one minus the leverage, which divides the residuals
    # Arrays of a `Solution`.
    factor: Any
    dependent: Any
    internal: Any
    residual: Any


def turn_into_scores(unit: Unit, scoring: Scoring, size: int, tile: Any, stride: int) -> None:
    """In this thread's row of `tile`."""
    program = unit.program
    in_loops = traced(scores.turn_into_scores, range=program.range, accumulator=program.accumulator)
    in_loops(
        size, ArrayFrom(tile, program.thread), stride,
        ArrayFrom(scoring.factor, unit.design * row_start(size)),
        ArrayFrom(scoring.dependent, unit.design * size),
        ArrayFrom(scoring.internal, unit.index * size),
        scoring.residual[unit.index], scoring.leverage_power,
    )  # fmt: skip
