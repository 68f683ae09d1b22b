"""The arrays in which problems are answered."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ..inputs.data import Data
from ..inputs.underflow import may_have_underflowed
from ..libraries import Array, backend_of, load
from ..numerics.packed import unpacked
from ..numerics.trees import take
from ..terms.protocol import Terms


class Status(IntEnum):
    """The outcome of one problem."""

    OK = 0
    RANK_DEFICIENT = 1
    TOO_FEW_ROWS = 2
    NOT_FINITE = 3
    NOT_CONVERGED = 4

    def __cupy_get_ndarray__(self) -> Array:
        """CuPy takes a subclass of `int` as an operand only through this hook."""
        return load("cupy").from_host(np.array(self.value, np.int8))


REDO = Status.NOT_CONVERGED.value  # between stages, the status of an answer that is not accepted


class Designs(NamedTuple):
    """The part of a solution that all the targets of a design share.

    `factor` packs, by rows, a lower triangular F with F'F = inverse(A'WA) for the internal terms.
    The row of a dependent term is instead a combination of terms that vanishes, over its
    tolerance. If no design has errors to report, it may have no columns; see solve/stages/wide.py.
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
    internal: Array  # (designs, targets, terms): fitted = y_shift + terms(u) @ internal
    y_shift: Array  # (designs, targets)
    residual: Array  # (designs, targets): sqrt(rss)
    total: Array  # (designs, targets): sqrt(tss), centred if the design has a constant
    status: Array  # (designs, targets), int8


class Solution(NamedTuple):
    designs: Designs
    targets: Targets

    @property
    def status(self) -> Array:
        return self.targets.status


def unpack_factor(terms: Terms, factor: Array) -> Array:
    """(..., terms, terms) from the packed form."""
    xp = backend_of(factor).xp
    if not factor.shape[-1]:
        return xp.zeros((*factor.shape[:-1], terms.size, terms.size), dtype=factor.dtype)
    return xp.tril(unpacked(factor, terms.size))


def hides_underflow(terms: Terms, data: Data | None, designs: Designs) -> bool:
    """Whether a dependent feature of unscaled `designs` may only be tiny."""
    dependent = take(designs.dependent, terms.linear, -1)
    return data is not None and may_have_underflowed(data, dependent, designs.shift)
