"""The losses that make a fit proof against outliers."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, ClassVar

HUBER, BISQUARE, CLIP = range(3)


@dataclass(frozen=True)
class Loss:
    c: float  # in units of the scale
    kind: ClassVar[int]

    def __post_init__(self) -> None:
        is_number = isinstance(self.c, numbers.Real) and not isinstance(self.c, bool)
        if not (is_number and 0 < self.c < math.inf):
            raise ValueError(f"The tuning constant c must be positive and finite, not {self.c!r}.")
        object.__setattr__(self, "c", float(self.c))

    def __str__(self) -> str:
        return f"{type(self).__name__}(c={self.c:g})"


@dataclass(frozen=True)
class Huber(Loss):
    """A residual beyond `c` scales counts linearly, not by its square."""

    c: float = 1.345
    kind = HUBER


@dataclass(frozen=True)
class Bisquare(Loss):
    """Tukey's biweight: a row's weight falls smoothly, to 0 at `c` scales."""

    c: float = 4.685
    kind = BISQUARE


@dataclass(frozen=True)
class Clip(Loss):
    """Least squares on the rows within `c` scales."""

    c: float = 3.0
    kind = CLIP


LOSSES: dict[str, Any] = {"squared": None, "huber": Huber(), "bisquare": Bisquare(), "clip": Clip()}
