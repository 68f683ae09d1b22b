"""The scalar tail of Student's t, which the CUDA kernel for p-values runs."""

import math

import mpmath
import numpy as np
import pytest

from gpulsq.kernels.scalar.student import normal_tails, t_tails


@pytest.mark.parametrize("dof", [0.3, 1, 2, 5.5, 31, 400, 1e5, 1e9])
def test_the_tails_have_twelve_digits_however_small(dof):
    for t in [1e-9, 0.02, *np.geomspace(0.3, 37, 14), *([1e3, 1e9] * (dof < 32))]:
        with mpmath.workdps(350):
            a, share = mpmath.mpf(dof) / 2, mpmath.mpf(t) ** 2 / (dof + mpmath.mpf(t) ** 2)
            expected = 1 - mpmath.betainc(0.5, a, 0, share, regularized=True)
        assert t_tails(-t, dof) == pytest.approx(float(expected), rel=1e-12, abs=0)


def test_the_ends():
    assert t_tails(0.0, 7.0) == pytest.approx(1, abs=1e-15) and normal_tails(0.0) == 1
    assert t_tails(math.inf, 1.0) == normal_tails(-math.inf) == 0
    assert math.isnan(t_tails(math.nan, 3.0)) and math.isnan(t_tails(math.inf, math.nan))
