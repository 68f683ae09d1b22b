"""How a `Fit` keeps its state, computes from it, and hands arrays back to the caller."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..libraries import Array, Backend, backend_of, imported, to_host
from ..libraries.lazy import cached_property
from ..libraries.origin import Origin, origin_of
from ..numerics.indexing import slices
from ..numerics.trees import take, tree_map
from ..solution.absent import unknown_terms
from .state import Description, Solved, State, solved_of

_REGISTERED: set[type] = set()
_REGISTERING = threading.Lock()


class Stored:
    """An immutable state that pickles and is a JAX pytree."""

    description: Description
    _state: State

    def __init__(self, description: Description, state: State) -> None:
        self.__dict__.update(description=description, _state=state)
        if type(self) not in _REGISTERED and imported("jax"):
            _register_pytree(type(self))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Fit is immutable; {name!r} cannot be set.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A Fit is immutable; {name!r} cannot be deleted.")

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._state
        if self._backend.name == "jax":  # JAX would narrow them on the way back in
            state = tree_map(to_host, state)
        return type(self), (self.description, state)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The batch axes, then the target axes; `()` for a single problem."""
        mapped = self._state.solution.status.shape[:-2]
        return (*mapped, *self.description.batch, *self.description.targets)

    @cached_property
    def _solved(self) -> Solved:
        with self._computing():
            return solved_of(self.description, self._state)

    @property
    def _slots(self) -> np.ndarray | None:
        return None if self._state.slots is None else to_host(self._state.slots)

    @property
    def _backend(self) -> Backend:
        return backend_of(self._state.solution.targets.params)

    @property
    def _dtype(self) -> str | None:
        return "float32" if self.description.single_precision else None

    @property
    def _error_dtype(self) -> str | None:
        """Errors stay in float64, unless the caller's JAX could not go on computing with them."""
        return self._dtype if self.description.origin.narrow else None

    def _computing(self) -> AbstractContextManager[Any]:
        return self._backend.context_for(self._state, self._state.solution.targets.params)

    def _in_blocks(self, function: Callable[[Solved], Array]) -> Array:
        """`function` of a few designs at a time, since it may need a matrix for each."""
        backend, solved = self._backend, self._solved
        batch, designs, width = solved.targets.status.shape
        step = backend.block_values // (self.description.terms.size**2 + width)
        if batch * designs <= step or backend.name == "jax":
            return function(solved)

        def of_sets(cut: slice) -> Array:
            sets = solved.pick(cut)
            return backend.join(lambda own: function(sets.pick(own, 1)), slices(designs, step), 1)

        return backend.join(of_sets, slices(batch, step // designs), 0)

    def _of_model(self, function: Callable[..., Array], dtype: str | None = None) -> Array:
        return self._compute(lambda solved: function(self.description.terms, solved), dtype)

    def _compute(self, function: Callable[[Solved], Array], dtype: str | None = None) -> Array:
        with self._computing():
            return self._export(function(self._solved), dtype)

    def _parameters(self, which: slice | int) -> Array:
        backend, state = self._backend, self._state
        with self._computing():
            values = state.solution.targets.params[..., which]
            if state.absent is not None:
                is_unknown = unknown_terms(self.description.terms, state.absent)[..., None, which]
                values = backend.xp.where(is_unknown, backend.xp.nan, values)
            rest = () if which == 0 else values.shape[-1:]
            if self._slots is not None:
                by_set = (-1, *self.description.targets, *rest) if all(rest) else (1, 0)
                values = take(backend.reshape(values, by_set), self._slots * all(rest))
            return self._deliver(backend.reshape(values, (*self.shape, *rest)), self._dtype)

    def _export(self, values: Array, dtype: str | None = None) -> Array:
        """Values with the axes of `Solved` as the caller sees them."""
        backend = self._backend
        with self._computing():
            xp, rest = backend.xp, values.shape[3:]
            values = xp.broadcast_to(values, (*self._solved.targets.status.shape, *rest))
            values = values if self._slots is None else take(values, self._slots)
            return self._deliver(xp.reshape(values, (*self.shape, *rest)), dtype)

    def _deliver(self, values: Array, dtype: str | None) -> Array:
        origin: Origin = self.description.origin
        if self._backend.name == "jax":  # such a state may have been through a transformation
            narrow, origin = origin.narrow, origin_of(values)
            origin = origin._replace(narrow=narrow or origin.narrow)
        return read_only(origin.export(values, dtype))


def read_only(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def _register_pytree(kind: type[Stored]) -> None:
    from jax.tree_util import register_pytree_node

    def flatten(fit: Stored) -> tuple[State, Description]:
        state = fit._state
        if fit._backend.name == "cupy":
            state = tree_map(Origin("jax").export, state)
        return state, fit.description

    with _REGISTERING:  # JAX refuses a second registration
        if kind not in _REGISTERED:
            register_pytree_node(kind, flatten, lambda fixed, state: kind(fixed, State(*state)))
            _REGISTERED.add(kind)
