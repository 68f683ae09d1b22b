"""JAX, eager or traced."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from array_api_compat import is_cupy_array
from jax.scipy import special

from .base import Array, Backend, State
from .tails import f_tail


def any_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


@contextmanager
def tracing_context() -> Iterator[None]:
    """Settings for computing on tracers, whose precision is the caller's."""
    with jax.default_matmul_precision("highest"), np.errstate(all="ignore"):
        yield


class JaxBackend(Backend):
    block_values = 1 << 22  # each eager operation has a dispatch cost to spread

    @property
    def real(self) -> Any:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    @contextmanager
    def context(self, device: Any = None) -> Iterator[None]:
        chosen = self.device(device)
        with ExitStack() as stack:
            stack.enter_context(tracing_context())
            stack.enter_context(jax.default_device(chosen))
            # Concrete arrays stay concrete even inside somebody else's trace.
            stack.enter_context(jax.ensure_compile_time_eval())
            if chosen.platform != "tpu":
                stack.enter_context(jax.enable_x64(True))
            yield

    def context_for(self, inputs: Any, sample: Array) -> AbstractContextManager[Any]:
        return tracing_context() if any_traced(inputs) else super().context_for(inputs, sample)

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

    def put(self, array: Array) -> Array:
        if is_cupy_array(array) and self.device(None).platform == "gpu":
            return jnp.from_dlpack(array if array.flags.c_contiguous else array.copy())
        return super().put(array)

    def numpy_dtype(self, array: Array) -> np.dtype:
        return array.dtype

    def gather_rows(self, array: Array, batch: Array, rows: Array) -> Array:
        return array[batch, rows]

    def assign(self, array: Array, positions: np.ndarray, values: Array) -> Array:
        return array.at[positions].set(values)

    def loop(self, count: int, step: Callable[[Any, State], State], state: State) -> State:
        if any_traced(state):
            return jax.lax.fori_loop(0, count, step, state)
        return super().loop(count, step, state)

    def choose(
        self, condition: Array, then: Callable[[], State], other: Callable[[], State]
    ) -> State:
        if any_traced(condition):
            return jax.lax.cond(condition, then, other)
        return super().choose(condition, then, other)

    def invert_lower(self, lower: Array) -> Array:
        identity = jnp.broadcast_to(jnp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
        return jax.lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)

    def triangle(self, matrices: Array) -> Array:
        return jnp.linalg.qr(matrices, mode="r")

    def t_tails(self, statistic: Array, dof: Array) -> Array:
        return self.f_tail(statistic * statistic, 1, dof)

    def f_tail(self, statistic: Array, constraints: int, dof: Array) -> Array:
        return _f_tail(statistic, constraints, dof)

    def t_quantile(self, tails: float, dof: Array) -> Array:
        if not any_traced(dof):
            return super().t_quantile(tails, dof)

        def halve(step: Any, log_t: Array) -> Array:
            beyond = self.t_tails(jnp.exp(log_t), dof) > tails
            return log_t + jnp.where(beyond, 16.0, -16.0) * 0.5**step

        steps = 6 + jnp.finfo(dof.dtype).nmant
        return jnp.exp(jax.lax.fori_loop(0, steps, halve, jnp.zeros_like(dof)))


_f_tail = jax.jit(partial(f_tail, jnp, special), static_argnums=1)


JAX = JaxBackend("jax", jnp)

# Under tracing, a loop over blocks would be unrolled into the program; XLA plans the memory.
WHOLE_ARRAYS = JaxBackend("jax", jnp)
WHOLE_ARRAYS.block_values = 1 << 60


def partitioned(function: Callable[..., State], *arguments: Any) -> State:
    """Call `function`, leaving it to XLA to place what it computes from sharded arguments."""
    return function(*arguments)
