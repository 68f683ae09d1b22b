"""A model with categorical columns, seen with each as one column of codes.

An indicator is 1 in few rows, so sums and predictions go by the codes and never build it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .constant import Constant
from .polynomial import Polynomial, polynomial_of
from .protocol import Terms

MANY_INDICATORS = 64  # from here on, sums by level are quicker than the indicators' products


class Coded(NamedTuple):
    terms: Terms  # of the other features and the codes
    numeric: Terms  # of the other features alone
    codes: np.ndarray  # which of its features are the codes
    numbers: np.ndarray  # and which are not
    features: np.ndarray  # where those stand in the full model
    kept: np.ndarray  # its terms that are not the codes
    places: np.ndarray  # where those stand in the full model


def has_many_levels(terms: Terms) -> bool:
    return bool(terms.categories) and len(indicator_features(terms)) >= MANY_INDICATORS


def indicator_features(terms: Terms) -> np.ndarray:
    return np.concatenate([np.array(each.features, int) for each in terms.categories])


@lru_cache(maxsize=16)
def coded_model(terms: Terms) -> Coded:
    assert isinstance(terms, Polynomial)
    features = np.setdiff1d(np.arange(terms.features), indicator_features(terms))
    earlier = np.searchsorted(features, [each.feature for each in terms.categories])
    codes = earlier + np.arange(len(earlier))
    count = len(features) + len(earlier)
    numbers = np.setdiff1d(np.arange(count), codes)
    powered = tuple(numbers[np.isin(features, terms.powered)].tolist())
    coded = polynomial_of(count, terms.degree, terms.interactions, terms.intercept, powered)
    kept = np.setdiff1d(np.arange(coded.size), coded.linear[codes])
    places = np.setdiff1d(np.arange(terms.size), terms.linear[indicator_features(terms)])
    powered = tuple(np.flatnonzero(np.isin(features, terms.powered)).tolist())
    numeric: Terms = Constant(0)
    if len(features):
        numeric = polynomial_of(
            len(features), terms.degree, terms.interactions, terms.intercept, powered
        )
    return Coded(coded, numeric, codes, numbers, features, kept, places)
