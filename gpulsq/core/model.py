"""The terms of a model, and the tables that say how each is built from the others."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

MAX_TERMS = 4096
MAX_DEGREE = 32

Term = tuple[int, ...]  # the features that it multiplies, in ascending order


@dataclass(frozen=True)
class Model:
    """Term 0 is always the constant; without an intercept it is summed but not fitted.

    With `u = x - shift`, a term is its parent times one `u`. Without an intercept the first factor
    is `x` itself, so that every term vanishes at the origin and a shift leaves the model alone.
    """

    features: int
    degree: int
    interactions: bool
    intercept: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return model_of, (self.features, self.degree, self.interactions, self.intercept)

    @cached_property
    def size(self) -> int:
        """The number of terms, the constant included."""
        if self.interactions:
            return math.comb(self.features + self.degree, self.degree)
        return 1 + self.features * self.degree

    @property
    def first(self) -> int:
        """The first term that has a parameter."""
        return 0 if self.intercept else 1

    @property
    def shifted(self) -> bool:
        """Whether the terms depend on the shift at all."""
        return self.intercept or self.degree > 1

    @cached_property
    def terms(self) -> list[Term]:
        features, degrees = range(self.features), range(1, self.degree + 1)
        if self.interactions:
            choose = itertools.combinations_with_replacement
            return [(), *(term for degree in degrees for term in choose(features, degree))]
        return [(), *((feature,) * degree for feature in features for degree in degrees)]

    @cached_property
    def position(self) -> dict[Term, int]:
        return {term: index for index, term in enumerate(self.terms)}

    @cached_property
    def parent(self) -> np.ndarray:
        return np.array([self.position[term[:-1]] for term in self.terms])

    @cached_property
    def feature(self) -> np.ndarray:
        """The feature that each term multiplies its parent by."""
        return np.array([term[-1] if term else 0 for term in self.terms])

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.array([len(term) for term in self.terms])

    @cached_property
    def linear(self) -> np.ndarray:
        """The term of degree 1 of each feature."""
        return np.flatnonzero(self.degrees == 1)

    @cached_property
    def links(self) -> np.ndarray:
        """Rows (term, part, rest, count), sorted by part, of the binomial expansion

        term(u + d) = sum of count * part(u) * rest(d), where rest is a pure monomial.
        """
        rows = []
        for index, term in enumerate(self.terms):
            fixed, powers = term[: self.first], Counter(term[self.first :])
            for kept in itertools.product(*(range(power + 1) for power in powers.values())):
                part = Counter(dict(zip(powers, kept, strict=True)))
                count = math.prod(map(math.comb, powers.values(), kept))
                rest = self.position[tuple((powers - part).elements())]
                rows.append((index, self.position[(*fixed, *part.elements())], rest, count))
        return np.array(sorted(rows, key=lambda row: row[1]))

    @cached_property
    def link_start(self) -> np.ndarray:
        """Where the links of each part start, and where the last end."""
        return np.searchsorted(self.links[:, 1], np.arange(self.size + 1))

    @cached_property
    def link_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """`rest` and `count` of the links, indexed by [term, part]."""
        term, part, rest, count = self.links.T
        rests, counts = np.zeros((self.size,) * 2, np.int16), np.zeros((self.size,) * 2)
        rests[term, part], counts[term, part] = rest, count
        return rests, counts

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each feature, padded with zero powers: (term, its derivative's term, power)."""
        rows: list[list[tuple[int, int, int]]] = [[] for _ in range(self.features)]
        for index, term in enumerate(self.terms):
            free = term if len(term) == 1 else term[self.first :]
            for feature, power in Counter(free).items():
                at = term.index(feature)
                rows[feature].append((index, self.position[term[:at] + term[at + 1 :]], power))
        width = max(map(len, rows))
        term_of, lower, powers = np.array([r + [(0, 0, 0)] * (width - len(r)) for r in rows]).T
        return term_of.T, lower.T, powers.T.astype(float)

    @cached_property
    def lower_triangle(self) -> np.ndarray:
        """Where the entries of a packed lower triangle stand in the flattened square."""
        return np.flatnonzero(np.tri(self.size, dtype=bool))

    @cached_property
    def packed_position(self) -> np.ndarray:
        """For each entry of a symmetric matrix, where it stands in the packed triangle."""
        index = np.arange(self.size)
        larger = np.maximum.outer(index, index)
        return larger * (larger + 1) // 2 + np.minimum.outer(index, index)

    def names(self, features: Sequence[str]) -> tuple[str, ...]:
        """A name for each parameter, in the style of scikit-learn's PolynomialFeatures."""

        def name(term: Term) -> str:
            powers = Counter(term).items()
            factors = (features[f] + (f"^{power}" if power > 1 else "") for f, power in powers)
            return " ".join(factors) if term else "intercept"

        return tuple(map(name, self.terms[self.first :]))


@lru_cache(maxsize=16)
def model_of(features: int, degree: int, interactions: bool, intercept: bool) -> Model:
    """A model whose tables are shared between calls."""
    model = Model(features, degree, interactions and degree > 1, intercept)
    if model.size - model.first > MAX_TERMS:
        fixes = "Use fewer features or a lower degree" + ", or no interactions" * interactions
        raise ValueError(
            f"The model has {model.size - model.first:,} terms ({features:,} features at degree "
            f"{degree}); the limit is {MAX_TERMS:,}. {fixes}."
        )
    return model
