"""JAX, eager or traced."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from .backend import Backend, Result
from .linalg import Array, LinearAlgebra

# Of the buffers that XLA and CuPy allocate. XLA refuses to compute on a slice that is less aligned.
ALIGNMENT = 256


def any_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def card_of(device: Any) -> int | None:
    """The number by which CuPy knows a JAX device, if it is a GPU."""
    return device.local_hardware_id if device.platform == "gpu" else None


def view_of(array: Array) -> Array:
    """Unlike JAX, NumPy and CuPy reshape and slice an array without copying it."""
    if any_traced(array) or len(array.devices()) > 1:
        return array
    (device,) = array.devices()
    if card_of(device) is not None:
        return import_module("cupy").from_dlpack(array) if find_spec("cupy") else array
    return np.asarray(array) if device.platform == "cpu" else array


def shard_count(*arrays: Any) -> int:
    """Over how many devices these traced arrays may be spread. `shard_map` sees only one shard."""
    meshes = (jax.typeof(array).sharding.mesh for array in jax.tree.leaves(arrays))
    return max(
        math.prod(size for axis, size in mesh.shape.items() if axis not in mesh.manual_axes)
        for mesh in meshes
    )


@contextmanager
def tracing_context() -> Iterator[None]:
    """Settings for computing on tracers, whose precision is the caller's."""
    with jax.default_matmul_precision("highest"), np.errstate(all="ignore"):
        yield


class JaxBackend(Backend):
    block_values = 1 << 22  # each eager operation has a dispatch cost to spread
    special = special

    @property
    def real(self) -> Any:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    @contextmanager
    def context(self, device: Any = None) -> Iterator[None]:
        chosen = self.device(device)
        with ExitStack() as stack:
            stack.enter_context(tracing_context())
            if device is not None:
                stack.enter_context(jax.default_device(chosen))
            # Concrete arrays stay concrete even inside somebody else's trace.
            stack.enter_context(jax.ensure_compile_time_eval())
            if chosen.platform != "tpu":
                stack.enter_context(jax.enable_x64(True))
            yield

    @contextmanager
    def context_for(self, inputs: Any, sample: Array) -> Iterator[None]:
        with ExitStack() as stack:
            if any_traced(inputs):
                stack.enter_context(tracing_context())
            else:
                if _explicit_sharding(sample):
                    stack.enter_context(jax.set_mesh(sample.sharding.mesh))
                stack.enter_context(self.context(self.device_of(sample)))
                if sample.dtype == jnp.float32:  # the state of a fit that was traced without x64
                    stack.enter_context(jax.enable_x64(False))
            yield

    def partitioned(
        self, function: Callable[..., Result], *arguments: Any, axes: int = 0
    ) -> Result:
        if (sharding := _explicit_sharding(arguments)) is None:
            return function(*arguments)
        with jax.sharding.use_abstract_mesh(sharding.mesh):
            placed = jax.sharding.auto_axes(function, out_sharding=jax.P(*sharding.spec[:axes]))
            return placed(*arguments)

    def device(self, name: tuple[str, int] | None) -> Any:
        if name is None:
            default = jax.config.jax_default_device  # type: ignore[attr-defined]
            return default if isinstance(default, jax.Device) else jax.devices(default)[0]
        return next(device for device in jax.devices(name[0]) if device.id == name[1])

    def device_of(self, array: Array) -> Any:
        if any_traced(array) or len(array.devices()) > 1:
            return None
        (device,) = array.devices()
        return device.platform, device.id

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def from_host(self, array: np.ndarray) -> Array:
        return jnp.asarray(array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False))

    def adopt(self, array: Array, library: str) -> Array | None:
        if library == "cupy" and card_of(self.device(None)) is not None:
            with array.device:  # the hand-over waits for the stream of the current device
                is_usable = array.flags.c_contiguous and array.data.ptr % ALIGNMENT == 0
                return jnp.from_dlpack(array if is_usable else array.copy())
        return super().adopt(array, library)

    def describe_device(self) -> str:
        return self.device(None).device_kind

    def compiled(self, function: Callable[..., Result]) -> Callable[..., Result]:
        return jax.jit(function)

    def gather_rows(self, array: Array, batch: Array, rows: Array) -> Array:
        return array[batch, rows]

    def assign(self, array: Array, positions: np.ndarray, values: Array) -> Array:
        return array.at[positions].set(values)

    def loop(self, count: int, step: Callable[[Any, Result], Result], state: Result) -> Result:
        if any_traced(state):
            return jax.lax.fori_loop(0, count, step, state)
        return super().loop(count, step, state)

    def choose(
        self, condition: Array, then: Callable[[], Result], other: Callable[[], Result]
    ) -> Result:
        if any_traced(condition):
            return jax.lax.cond(condition, then, other)
        return super().choose(condition, then, other)


class JaxAlgebra(LinearAlgebra):
    def cholesky(self, matrices: Array) -> Array:
        return (
            _cholesky_by_columns(matrices)
            if _may_be_sharded(matrices)
            else jnp.linalg.cholesky(matrices)
        )

    def invert_lower(self, lower: Array) -> Array:
        if _may_be_sharded(lower):
            return _invert_by_rows(lower)
        return jax.lax.linalg.triangular_solve(
            lower, _identities(lower), left_side=True, lower=True
        )

    def triangle(self, matrices: Array) -> Array:
        return jnp.linalg.qr(matrices, mode="r")


JAX = JaxBackend("jax", jnp, JaxAlgebra(jnp))

# Under tracing, a loop over blocks would be unrolled into the program; XLA plans the memory.
WHOLE_ARRAYS = JaxBackend("jax", jnp, JaxAlgebra(jnp))
WHOLE_ARRAYS.block_values = 1 << 60


def _explicit_sharding(tree: Any) -> Any:
    """The sharding of the first array in `tree` whose type includes one, or None."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    shardings = (jax.typeof(array).sharding for array in arrays)
    return next((sharding for sharding in shardings if sharding.mesh.explicit_axes), None)


def _may_be_sharded(matrices: Array) -> bool:
    """Batched LAPACK calls can deadlock with the collectives of several host devices."""
    return matrices.size > matrices.shape[-1] ** 2 and shard_count(matrices) > 1


def _identities(like: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(like.shape[-1], dtype=like.dtype), like.shape)


@jax.jit
def _cholesky_by_columns(matrices: Array) -> Array:
    index = jnp.arange(matrices.shape[-1])

    def step(rest: Array, j: Array) -> tuple[Array, Array]:
        column = jnp.where(index >= j, rest[..., j] / jnp.sqrt(rest[..., j, j, None]), 0.0)
        return rest - column[..., None] * column[..., None, :], column

    return jnp.moveaxis(jax.lax.scan(step, matrices, index)[1], 0, -1)


@jax.jit
def _invert_by_rows(lower: Array) -> Array:
    def step(rest: Array, j: Array) -> tuple[Array, Array]:
        row = rest[..., j, :] / lower[..., j, j, None]
        return rest - lower[..., j, None] * row[..., None, :], row

    rows = jax.lax.scan(step, _identities(lower), jnp.arange(lower.shape[-1]))[1]
    return jnp.moveaxis(rows, 0, -2)
