"""Least squares in 120-digit arithmetic, on the stored values."""

import itertools
from types import SimpleNamespace

import mpmath as mp
import numpy as np


def exact(X, y, *, degree=1, interactions=False, intercept=True, weights=None, ridge=0):
    """`params`, `stderr`, `rss` and `fitted` of one full-rank problem."""
    with mp.workdps(120):
        rows = [list(map(mp.mpf, row)) for row in np.asarray(X).reshape(len(y), -1).tolist()]
        features, degrees = range(len(rows[0])), range(1, degree + 1)
        terms = [(f,) * d for f in features for d in degrees]
        if interactions:
            terms = [
                t for d in degrees for t in itertools.combinations_with_replacement(features, d)
            ]
        terms = [()] * intercept + terms
        columns = [[mp.fprod(row[f] for f in term) for row in rows] for term in terms]
        y = list(map(mp.mpf, np.asarray(y).tolist()))
        weights = [1] * len(y) if weights is None else np.asarray(weights).tolist()
        weighted = [[w * v for w, v in zip(weights, column, strict=True)] for column in columns]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
        for i in range(intercept, len(terms)):
            gram[i, i] += ridge
        scale = mp.diag([1 / mp.sqrt(gram[i, i]) for i in range(len(terms))])
        inverse = scale * (scale * gram * scale) ** -1 * scale
        params = inverse * mp.matrix([mp.fdot(column, y) for column in weighted])
        fitted = [mp.fdot(params, row) for row in zip(*columns, strict=True)]
        rss = mp.fsum(w * (v - f) ** 2 for w, v, f in zip(weights, y, fitted, strict=True))
        dof = sum(w != 0 for w in weights) - len(terms)
        stderr = [
            mp.sqrt(rss / dof * inverse[i, i]) if dof > 0 else mp.nan for i in range(len(terms))
        ]
        return SimpleNamespace(
            params=np.array(list(params), float),
            stderr=np.array(stderr, float),
            fitted=np.array(fitted, float),
            rss=float(rss),
        )
