"""The one form of a robust covariance: a share for some rows, which merges with the next."""

from typing import Any, NamedTuple, Protocol

from ..libraries import Array, backend_of
from ..numerics.packed import packed
from ..numerics.products import inner_products
from ..numerics.trees import added
from .second_pass import SecondPass


class Robust(NamedTuple):
    """The covariance is rss * F' meat F, before any small-sample correction."""

    meat: Array  # (designs, targets, packed triangle of the terms)
    clusters: Array | None = None  # (designs, targets)
    unit_leverage: Array | None = None  # HC2, HC3: projects onto the rows of leverage 1; packed too

    def merged(self, later: "Robust") -> "Robust":
        return added(self, later)

    def robust(self) -> "Robust":
        return self


class Share(Protocol):
    """A tree of arrays."""

    def merged(self, later: Any) -> "Share":
        """The share of these rows and those that follow them."""

    def robust(self) -> Robust: ...


class Estimator(Protocol):
    """It must be hashable, for JAX to compile a traced fit only once."""

    def share(self, second_pass: SecondPass, is_whole: bool) -> Share:
        """Unless these rows are the whole problem, it keeps what later rows may pair with."""


def outer(scores: Array) -> Array:
    return packed(inner_products(scores, scores))


def along_rows(values: Array, index: Array) -> Array:
    """`take_along_axis` on the rows of (designs, targets, rows, terms), with broadcasting."""
    xp = backend_of(values).xp
    shape = (*values.shape[:2], index.shape[2], values.shape[3])
    return xp.take_along_axis(values, xp.broadcast_to(index, shape), axis=2)
