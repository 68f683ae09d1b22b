"""Small problems that between them reach every kernel, the accurate path and each kind of call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..api.accumulator import Accumulator
from ..api.degree import select_degree
from ..api.fit import fit
from ..api.groups import fit_groups
from ..api.rolling import fit_rolling
from ..results.fit import Fit


class Case(NamedTuple):
    name: str
    call: Callable[..., Fit]
    arrays: tuple[np.ndarray, ...]  # the positional arguments, which go to the backend
    options: dict[str, Any]
    traces: bool = False  # whether to run it under `jax.jit` too


def cases(many: int) -> list[Case]:
    """With `many` problems, a GPU gives each of them a single thread."""
    rng = np.random.default_rng(0)

    def data(*shape: int, noise: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(1, 1, shape)
        return X, 3 + X.sum(axis=-1) + noise * rng.normal(size=shape[:-1])

    X, y = data(300, 2)
    cube = y[:40, None] + rng.normal(size=(40, max(many, 33)))
    cube[rng.random(cube.shape) < 0.3] = np.nan
    close, close_y = data(3, 40, 3)
    close[..., 2] = close[..., 1] + 1e-5 * close[..., 2]
    single = tuple(array.astype(np.float32) for array in data(5, 40, 3))
    network = np.concatenate([np.eye(66), np.eye(66) - np.eye(66, k=1)])
    motion, coherence = rng.normal(size=(132, 2)), rng.uniform(0.1, 1, (132, 2))
    days = rng.integers(0, 90, 60)
    return [
        Case("batch", fit, data(5, 32, 3), {}, traces=True),
        Case("batch, float32", fit, single, {}),
        Case("tall", fit, data(8300, 1), {}, traces=True),
        Case("20 features", fit, data(300, 20), {}),
        Case("polynomial", fit, data(2, 150, 4), {"degree": 3}),
        Case("weights", fit, (X, y), {"weights": rng.uniform(0, 2, 300)}),
        Case("cube with gaps", fit, (X[:40], cube), {"missing": "drop"}),
        Case("wide, weights by target", fit, (network, motion), {"weights": coherence}),
        Case("own constant", fit, (np.c_[X, np.full(300, 2.0)], y), {"intercept": False}),
        Case("accurate path", fit, (close, close_y), {}),
        Case("accurate path, 8 features", fit, data(2, 40, 8, noise=1e-6), {}),
        Case("dependent columns", fit, (X[:, [0, 1, 0]], y), {}),
        Case("robust errors", fit, (X, y), {"cov": "HC3"}),
        Case("groups", fit_groups, (X, y, rng.integers(0, 7, 300)), {}),
        Case("short windows", fit_rolling, data(max(many, 60), 2), {"window": 20}),
        Case("long windows", fit_rolling, (X[:270, 0], y[:270]), {"window": 260}),
        Case("fading windows of time", fit_rolling, (X[:60], y[:60]), {"halflife": 9, "on": days}),
        Case("outliers", fit, data(5, 40, 2), {"loss": "bisquare"}),
        Case("outliers, 10 features", fit, data(2, 60, 10), {"loss": "huber", "max_iter": 3}),
        Case("bounds", fit, data(5, 40, 3), {"bounds": (0, 0.9), "sum_to": 2}),
        Case("stream", _in_two_chunks, data(600, 2), {}),
        Case("select_degree", select_degree, (X[:, 0], y + X[:, 0] ** 2), {"max_degree": 2}),
    ]


def _in_two_chunks(X: Any, y: Any, **options: Any) -> Fit:
    half = X.shape[0] // 2
    return Accumulator(**options).update(X[:half], y[:half]).update(X[half:], y[half:]).result()
