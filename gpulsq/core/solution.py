"""What a solver is asked for, and what it returns."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ..libraries import Array, backend_of, load
from .design import Basis, term_exponents
from .estimate import has_enough_rows
from .model import Model
from .numbers import Number, reshape, rounded, take, times_power_of_two
from .rows import LOG_WEIGHT, PRESENT, USABLE


class Status(IntEnum):
    """The outcome of one problem."""

    OK = 0
    RANK_DEFICIENT = 1
    TOO_FEW_ROWS = 2
    NOT_FINITE = 3

    def __cupy_get_ndarray__(self) -> Array:
        """CuPy takes a subclass of `int` as an operand only through this hook."""
        return load("cupy").from_host(np.array(self.value, np.int8))


REDO = 4  # the status of an answer that failed the error estimate; no caller ever sees it


@dataclass(frozen=True)
class Task:
    model: Model
    rounding: np.ndarray  # the unit roundoff of each feature's own dtype
    ridge: Any  # None without a penalty; may be traced
    min_rows: int
    capped: bool  # whether complete data is solved even with fewer than `min_rows` rows
    method: str
    run: int = 0  # the most rows that the engine adds one after another
    last_digits: bool = False  # whether each parameter and standard error needs 13 digits
    grain: np.ndarray | None = None  # absolute noise in each feature, beside its rounding


class Designs(NamedTuple):
    """The part of a solution that all the targets of a design share.

    `factor` packs, by rows, a lower triangular F with F'F = inverse(A'WA) in the internal basis.
    The row of a dependent term is instead a combination of terms that vanishes, over its
    tolerance.
    """

    shift: Array  # (designs, features)
    exponent: Array  # (designs, features), int32: u = (x - shift) / 2**exponent
    factor: Array  # (designs, terms * (terms + 1) // 2)
    dependent: Array  # (designs, terms), bool
    unit_error: Array  # (designs, terms): stderr / sigma of scaled powers, or 0 if not stored
    nobs: Array  # (designs,)
    log_weight: Array  # (designs,)
    has_constant: Array  # (designs,), bool: whether the terms span the constant


class Targets(NamedTuple):
    """The rest. Norms are kept instead of sums of squares, which overflow long before the data."""

    params: Array  # (designs, targets, terms): of raw powers; entry 0 is 0 without an intercept
    internal: Array  # (designs, targets, terms): fitted = level + terms(u) @ internal
    level: Array  # (designs, targets)
    residual: Array  # (designs, targets): sqrt(rss)
    total: Array  # (designs, targets): sqrt(tss), centred if the design has a constant
    status: Array  # (designs, targets), int8


class Solution(NamedTuple):
    designs: Designs
    targets: Targets


class Scaled(NamedTuple):
    """A solver's answer, still in the units of its basis."""

    internal: Number  # (designs, targets, terms)
    raw: Number  # (designs, targets, terms): of scaled, unshifted powers, less the level
    factor: Array  # (designs, terms, terms)
    rss: Array
    tss: Array
    has_constant: Array
    finite: Array  # (designs, targets)
    status: Array  # (designs, targets), for problems that are finite and have enough rows
    dependent: Array | None = None
    unit_error: Array | None = None


def in_user_units(task: Task, basis: Basis, tally: Array, answer: Scaled) -> Solution:
    model, exponents = task.model, basis.exponents()
    backend = backend_of(basis.shift)
    xp, designs = backend.xp, basis.shift.shape[0]
    nobs = tally[:, USABLE]
    internal, raw, unit_error = rounded(answer.internal), answer.raw, answer.unit_error
    factor = take(reshape(answer.factor, (designs, -1)), model.lower_triangle, -1)
    residual, total = (xp.sqrt(xp.abs(s) * backend.cast(s > 0)) for s in (answer.rss, answer.tss))
    if unit_error is None:
        unit_error = xp.zeros((designs, model.size), dtype=nobs.dtype)
    if exponents is None:
        exponent = xp.zeros(basis.shift.shape, dtype=xp.int32)
    else:
        exponent, root = exponents.x, exponents.root[:, None]
        terms, y = term_exponents(model, exponent), exponents.y[..., None]
        internal = times_power_of_two(internal, y)
        raw = times_power_of_two(raw, y - terms[:, None, :])
        factor = times_power_of_two(factor, -root)
        unit_error = times_power_of_two(unit_error, -root)
        residual, total = (times_power_of_two(s, exponents.y + root) for s in (residual, total))
    constant = rounded(raw[..., :1] + basis.level[..., None])
    params = xp.concat([constant, rounded(raw)[..., 1:]], axis=-1)

    dependent, status = answer.dependent, answer.status
    if dependent is None:
        dependent = xp.zeros((designs, model.size), dtype=xp.bool)
    enough = has_enough_rows(nobs, tally[:, PRESENT], task.min_rows, task.capped)[:, None]
    solved = enough & answer.finite
    if backend.name == "jax" or xp.any(~solved):
        failure = xp.astype(Status.NOT_FINITE.value - xp.astype(answer.finite, xp.int8), xp.int8)
        status = xp.where(solved, status, failure)
        params, internal = (xp.where(solved[..., None], a, xp.nan) for a in (params, internal))
        residual, total = (xp.where(solved, a, xp.nan) for a in (residual, total))
        dependent = dependent & enough
    shared = (basis.shift, exponent, factor, dependent, unit_error, nobs, tally[:, LOG_WEIGHT])
    return Solution(
        Designs(*shared, answer.has_constant),
        Targets(params, internal, basis.level, residual, total, status),
    )


def unpack_factor(model: Model, packed: Array) -> Array:
    """(..., terms, terms) from the packed form."""
    return backend_of(packed).xp.tril(take(packed, model.packed_position, -1))
