"""Many problems take other code than a few do, and must get the same answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpulsq
from gpulsq.kernels.cpu.plan import FEWEST_PROBLEMS

ROWS, COUNT = 30, FEWEST_PROBLEMS + 5
OPTIONS = [
    {"loss": "bisquare"},
    {"loss": "clip", "degree": 2, "intercept": False},
    {"bounds": (0, 1), "sum_to": 1},
    {"cov": "HC3"},
]


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
@pytest.mark.parametrize("options", OPTIONS, ids=" ".join)
@pytest.mark.parametrize("layout", ["targets", "batch", "groups"])
def test_a_sample_equals_a_small_job(layout, options):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (1 if layout == "targets" else COUNT, ROWS, 2))
    X[1::1000, :, 1] = 0
    y = X @ [0.7, 0.3] + rng.normal(size=(COUNT, ROWS)) / 5 + 9 * (rng.random((COUNT, ROWS)) < 0.1)
    y[rng.random(y.shape) < 0.2] = np.nan
    options = options | {"missing": "drop"}
    if layout == "groups":
        fits = gpulsq.fit_groups(X.reshape(-1, 2), y.ravel(), np.arange(y.size) // ROWS, **options)
    else:
        fits = (
            gpulsq.fit(X, y, **options) if layout == "batch" else gpulsq.fit(X[0], y.T, **options)
        )

    some = slice(1, None, 500)
    X = np.broadcast_to(X, (COUNT, ROWS, 2))
    expected = gpulsq.fit(X[some], y[some], engine="array", **options)
    assert_array_equal([fits.status[some], fits.rank[some]], [expected.status, expected.rank])
    for name in ["params", "r2"] + ["stderr"] * ("bounds" not in options):
        assert_allclose(getattr(fits, name)[some], getattr(expected, name), 1e-5, 1e-7)
