"""Powers of the features, and perhaps their products."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..inputs.encoding import Category
from ..inputs.options import Options
from ..libraries import Array, backend_of
from ..libraries.lazy import cached_property
from ..numerics.double_double import Number, backend_for, rounded
from ..numerics.trees import concat, take
from .protocol import Terms, TermTables
from .scaling import ShiftedFeatures

Monomial = tuple[int, ...]  # the features that it multiplies, in ascending order


class Polynomial(Terms):
    """With `u = x - shift`, a term is its parent times one `u`. Without an intercept the first
    factor is `x` itself, so that every term vanishes at the origin whatever the shift.

    Only the `powered` features have higher terms than their own. `polynomial_of` makes them, so
    that equal ones share their tables.
    """

    def __init__(
        self,
        features: int,
        degree: int,
        interactions: bool,
        intercept: bool,
        powered: Sequence[int],
        categories: tuple[Category, ...],
    ) -> None:
        self._key = features, degree, interactions, intercept, powered, categories
        self.features, self.degree, self.interactions, self.intercept = self._key[:4]
        self.powered, self.categories, count = powered, categories, len(powered)
        self.size = math.comb(count + degree, degree) if interactions else 1 + count * degree
        self.size += features - count
        self.is_linear, self.is_shifted = degree == 1, intercept or degree > 1

    def __reduce__(self) -> tuple[Any, ...]:
        return polynomial_of, self._key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def columns(self, features: ShiftedFeatures) -> Number:
        leading = u = features.values()
        if self.is_shifted and not self.intercept:
            leading = features.values(shifted=False)
        return self._expand(leading if features.root is None else leading * features.root, u)

    def exponents(self, of_features: Array) -> Array:
        zeros = backend_of(of_features).xp.zeros_like(of_features[..., :1])
        return concat([zeros, self._expand(of_features, of_features, operator.add)], -1)

    def expansion(self, offset: Number) -> Number:
        """By the binomial theorem."""
        backend, (rests, counts) = backend_for(offset), self._link_matrices
        ones = backend.xp.ones_like(rounded(offset)[..., :1])
        powers = concat([ones, self._expand(offset, offset)], -1)
        return take(powers, rests, -1) * backend.from_host(counts)

    def derivative_norms(self, gram: Array) -> Callable[[Array], Array]:
        backend = backend_of(gram)
        xp, (term, lower, power) = backend.xp, self._derivatives
        power, flat = backend.from_host(power), xp.reshape(gram, (gram.shape[0], -1))
        blocks = take(flat, lower[:, :, None] * self.size + lower[:, None, :], -1)[:, None, ...]

        def norms(combinations: Array) -> Array:
            slopes = take(combinations, term, -1) * power
            if self.is_linear:
                return xp.abs(slopes[..., 0]) * xp.sqrt(blocks[..., 0, 0])
            return xp.sqrt(xp.abs(xp.vecdot(slopes, (blocks @ slopes[..., None])[..., 0])))

        return norms

    def traits(self) -> list[str]:
        return ["interactions"] * self.interactions

    def _expand(self, leading: Number, u: Number, times: Callable = operator.mul) -> Number:
        """Build the terms after the constant one degree at a time, then put them in order."""
        by_degree, previous = [leading], self.linear
        for degree in range(2, self.degree + 1):
            current = np.flatnonzero(self.degrees == degree)
            parents, factors = by_degree[-1], u
            if self.interactions or len(self.powered) < self.features:
                parents = take(parents, np.searchsorted(previous, self.parent[current]), -1)
                factors = take(u, self.feature[current], -1)
            by_degree.append(times(parents, factors))
            previous = current
        matrix = concat(by_degree, -1)
        if self.is_linear or self.interactions or self.features == 1:
            return matrix
        return take(matrix, np.argsort(np.argsort(self.degrees[1:], kind="stable")), -1)

    @cached_property
    def tables(self) -> TermTables:  # type: ignore[override]
        return TermTables(
            parent=self.parent,
            feature=self.feature,
            linear=self.linear,
            links=self.links.ravel(),
            link_start=np.searchsorted(self.links[:, 1], np.arange(self.size + 1)),
        )

    @cached_property
    def monomials(self) -> list[Monomial]:
        features = range(self.features)
        higher = range(2, self.degree + 1)
        powered = self.powered
        terms: list[Monomial] = [(), *((feature,) for feature in features)]
        if self.interactions:
            choose = itertools.combinations_with_replacement
            return terms + [term for degree in higher for term in choose(powered, degree)]
        return sorted(terms + [(feature,) * degree for feature in powered for degree in higher])

    @cached_property
    def position(self) -> dict[Monomial, int]:
        return {term: index for index, term in enumerate(self.monomials)}

    @cached_property
    def parent(self) -> np.ndarray:
        return np.array([self.position[term[:-1]] for term in self.monomials])

    @cached_property
    def feature(self) -> np.ndarray:
        """The feature that each term multiplies its parent by."""
        return np.array([term[-1] if term else 0 for term in self.monomials])

    @cached_property
    def degrees(self) -> np.ndarray:  # type: ignore[override]
        return np.array([len(term) for term in self.monomials])

    @cached_property
    def linear(self) -> np.ndarray:  # type: ignore[override]
        return np.flatnonzero(self.degrees == 1)

    @cached_property
    def links(self) -> np.ndarray:
        """Rows (term, part, rest, count), sorted by part, of the binomial expansion

        term(u + d) = sum of count * part(u) * rest(d), where rest is a pure monomial.
        """
        rows = []
        for index, term in enumerate(self.monomials):
            fixed, powers = term[: self.first], Counter(term[self.first :])
            for kept in itertools.product(*(range(power + 1) for power in powers.values())):
                part = Counter(dict(zip(powers, kept, strict=True)))
                count = math.prod(map(math.comb, powers.values(), kept))
                rest = self.position[tuple((powers - part).elements())]
                rows.append((index, self.position[(*fixed, *part.elements())], rest, count))
        return np.array(sorted(rows, key=lambda row: row[1]))

    @cached_property
    def _link_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """`rest` and `count` of the links, indexed by [term, part]."""
        term, part, rest, count = self.links.T
        rests = np.zeros((self.size,) * 2, np.int16)
        counts = np.zeros((self.size,) * 2)
        rests[term, part], counts[term, part] = rest, count
        return rests, counts

    @cached_property
    def _derivatives(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each feature, padded with zero powers: (term, its derivative's term, power)."""
        rows: list[list[tuple[int, int, int]]] = [[] for _ in range(self.features)]
        for index, term in enumerate(self.monomials):
            free = term if len(term) == 1 else term[self.first :]
            for feature, power in Counter(free).items():
                at = term.index(feature)
                rows[feature].append((index, self.position[term[:at] + term[at + 1 :]], power))
        width = max(map(len, rows))
        term_of, lower, powers = np.array([r + [(0, 0, 0)] * (width - len(r)) for r in rows]).T
        return term_of.T, lower.T, powers.T.astype(float)

    def names(self, features: Sequence[str]) -> tuple[str, ...]:
        """In the style of scikit-learn's PolynomialFeatures."""
        if self.is_linear:
            return ("intercept",) * self.intercept + tuple(features)

        def name(term: Monomial) -> str:
            powers = Counter(term).items()
            factors = (features[f] + (f"^{power}" if power > 1 else "") for f, power in powers)
            return " ".join(factors) if term else "intercept"

        return tuple(map(name, self.monomials[self.first :]))


@lru_cache(maxsize=16)
def polynomial_of(
    features: int,
    degree: int,
    interactions: bool,
    intercept: bool,
    powered: Sequence[int] | None = None,
    categories: tuple[Category, ...] = (),
) -> Polynomial:
    """By default all the features are `powered`."""
    if powered is None or degree == 1 or len(powered) == features:
        powered = range(features)
    elif not (powered and degree):
        degree, powered = 1, range(features)
    return Polynomial(features, degree, interactions and degree > 1, intercept, powered, categories)


def polynomial_for(options: Options, features: int) -> Polynomial:
    flags = bool(options.interactions), bool(options.intercept)
    return polynomial_of(features, int(options.degree), *flags)
