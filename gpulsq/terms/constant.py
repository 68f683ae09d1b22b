"""No powers at all: the model is the mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..inputs.options import Options
from ..libraries import Array, backend_of
from ..numerics.double_double import DoubleDouble, Number, as_double_double, backend_for, rounded
from .protocol import Terms
from .scaling import ShiftedFeatures


@dataclass(frozen=True)
class Constant(Terms):
    """Its features matter only for their gaps."""

    features: int
    intercept, size, degree, is_shifted = True, 1, 0, False
    degrees = np.zeros(1, int)

    @property
    def linear(self) -> np.ndarray:  # type: ignore[override]
        """No feature has a term, so each points to the constant."""
        return np.zeros(self.features, int)

    def columns(self, features: ShiftedFeatures) -> Number:
        return features.values()[..., :0]

    def exponents(self, of_features: Array) -> Array:
        xp = backend_of(of_features).xp
        return xp.zeros((*of_features.shape[:-1], 1), dtype=of_features.dtype)

    def expansion(self, offset: Number) -> Number:
        ones = backend_for(offset).xp.ones((*offset.shape[:-1], 1, 1), dtype=rounded(offset).dtype)
        return as_double_double(ones) if isinstance(offset, DoubleDouble) else ones

    def derivative_norms(self, gram: Array) -> Callable[[Array], Array]:
        xp = backend_of(gram).xp
        return lambda sums: xp.zeros((*sums.shape[:2], self.features), dtype=gram.dtype)

    def names(self, features: Sequence[str]) -> tuple[str, ...]:
        return ("intercept",)

    def traits(self) -> list[str]:
        return []


def constant_for(options: Options, features: int) -> Constant | None:
    if options.degree and features:
        return None
    if not options.intercept:
        cause = "X has no columns" if options.degree else "degree=0"
        raise ValueError(f"There is nothing to fit: {cause}, and intercept=False.")
    return Constant(features)
