"""The plug for a kind of term."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..inputs.encoding import Category
from ..libraries import Array
from ..numerics.double_double import Number
from .scaling import ShiftedFeatures


class TermTables(NamedTuple):
    """Terms as the kernels take them: each is an earlier one, its parent, times one feature."""

    parent: np.ndarray
    feature: np.ndarray
    linear: np.ndarray
    links: np.ndarray  # flattened rows (term, part, rest, count): see `Polynomial.links`
    link_start: np.ndarray  # where the links of each part start, and where the last end


class Terms(ABC):
    """The columns that a design matrix has for some features. It must be hashable, and pickle.

    Term 0 is always the constant; without an intercept it is summed but not fitted. The columns are
    built from shifted, scaled features `u`. Coefficients of those columns are *internal*, and those
    that the caller sees are *raw*.
    """

    features: int
    intercept: bool
    size: int  # the number of terms, the constant included
    degree: int  # also how many times a term can magnify the relative rounding of a feature
    degrees: np.ndarray  # of each term
    linear: np.ndarray  # for each feature, the term that is just that feature
    is_linear: bool = False  # whether there are no other terms than those
    is_shifted: bool  # whether the columns depend on the shift of the features
    tables: TermTables | None = None  # without them, only the array engine runs
    categories: tuple[Category, ...] = ()  # where the features are indicators

    @property
    def first(self) -> int:
        """The first term that has a parameter."""
        return 0 if self.intercept else 1

    @abstractmethod
    def columns(self, features: ShiftedFeatures) -> Number:
        """(..., rows, size - 1): the terms after the constant, times the root of the row weight."""

    @abstractmethod
    def exponents(self, of_features: Array) -> Array:
        """The power of two that scales each term, from those that scale the features."""

    @abstractmethod
    def expansion(self, offset: Number) -> Number:
        """The matrices `E` with `terms(u + offset) = E @ terms(u)`.

        Coefficients of `terms(u + offset)` times `E` are therefore coefficients of `terms(u)`.
        """

    @abstractmethod
    def derivative_norms(self, gram: Array) -> Callable[[Array], Array]:
        """A function of combinations of terms, (designs, k, size): the norm over the rows of each
        one's derivative by each feature, (designs, k, features)."""

    @abstractmethod
    def names(self, features: Sequence[str]) -> tuple[str, ...]:
        """A name for each parameter."""

    @abstractmethod
    def traits(self) -> list[str]:
        """What a summary says of these terms, beside the number of features and the degree."""
