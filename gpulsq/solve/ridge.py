"""The ridge penalty as extra rows of the design matrix."""

from ..libraries import backend_of
from ..libraries.backend import exponent_limit
from ..numerics.arithmetic import square_root
from ..numerics.double_double import Number, as_double_double, rounded
from ..numerics.powers_of_two import exactly_times, power_of_two
from ..solution.task import Task
from ..terms.scaling import Scaling

PENALTY_RANGE = 0.4  # of the exponent range: a heavier penalty already zeroes its coefficient


def penalty_rows(task: Task, scaling: Scaling, to_raw: Number) -> Number | None:
    """Rows whose squared products with the internal coefficients add up to the ridge penalty."""
    if task.ridge is None:
        return None
    backend = backend_of(scaling.shift)
    xp = backend.xp
    ridge = xp.asarray(task.ridge, dtype=backend.real)
    if to_raw is not rounded(to_raw):
        ridge = as_double_double(ridge)
    rows = to_raw.mT[:, 1:, :] * square_root(ridge)
    if scaling.spread is None:
        return rows
    exponents = scaling.exponents()
    limit = int(PENALTY_RANGE * exponent_limit(backend.real == xp.float32))
    exponent = -task.terms.exponents(exponents.x)[:, 1:] - exponents.root[:, None]
    return exactly_times(rows, power_of_two(xp.clip(exponent, max=limit))[..., None])
