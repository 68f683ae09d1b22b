"""What the maths needs beyond the array API, in a form that any conforming library can run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from .linalg import Array, LinearAlgebra

Result = TypeVar("Result")


def exponent_limit(single_precision: bool) -> int:
    """The largest power of two whose reciprocal is a normal float too."""
    return 126 if single_precision else 1022


class Backend:
    """One array library. Subclasses replace the portable methods with the library's own."""

    block_values = 1 << 19  # the size of a temporary: small enough to stay in a CPU's cache
    special: Any = None  # the library's counterpart of `scipy.special`, if it has one
    is_launch_bound = False  # whether one more operation costs more than one more copy of a block

    def __init__(self, name: str, xp: Any, linalg: LinearAlgebra | None = None) -> None:
        self.name, self.xp, self.linalg = name, xp, linalg or LinearAlgebra(xp)

    @property
    def real(self) -> Any:
        """The dtype of sums and internal state."""
        return self.xp.float64

    def context(self, device: Any = None) -> AbstractContextManager[Any]:
        """Settings for computing. Overflow and NaN are silent: the status of a fit reports them."""
        return np.errstate(all="ignore")

    def context_for(self, inputs: Any, sample: Array) -> AbstractContextManager[Any]:
        """`context` on the device of `sample`, or for tracing if any of `inputs` is traced."""
        return self.context(self.device_of(sample))

    def partitioned(
        self, function: Callable[..., Result], *arguments: Any, axes: int = 0
    ) -> Result:
        """Call `function` on arrays that may be sharded, leaving the placement to the library.

        The results are sharded like the first `axes` axes of the first sharded argument.
        """
        return function(*arguments)

    def device_of(self, array: Array) -> Any:
        """A picklable name for the device that holds `array`."""
        return None

    def describe_device(self) -> str:
        return "cpu"

    def to_host(self, array: Array) -> np.ndarray:
        return np.from_dlpack(array)

    def from_host(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array)

    def adopt(self, array: Array, library: str) -> Array | None:
        """An array of that library as one of this, or None if it must go through the host."""
        return array if library == self.name else None

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        """On the array's own device, whichever is current."""
        return self.xp.reshape(array, shape)

    def cast(self, array: Array) -> Array:
        return array if array.dtype == self.real else self.xp.astype(array, self.real)

    def power_of_two(self, exponent: Array) -> Array:
        """Looked up, because not every device's `pow` is exact."""
        xp, limit = self.xp, exponent_limit(self.real == self.xp.float32)
        powers = self.from_host(np.ldexp(1.0, np.arange(-limit, limit + 1)))
        index = xp.reshape(xp.clip(exponent, -limit, limit) + limit, (-1,))
        return xp.reshape(xp.take(powers, index), exponent.shape)

    def ldexp(self, array: Array, exponent: Array) -> Array:
        """In two steps, so that the factor cannot overflow when the product does not."""
        half = exponent // 2
        return array * self.power_of_two(half) * self.power_of_two(exponent - half)

    def tree_sum(self, array: Array, axis: int) -> Array | None:
        """A sum that adds few values in a row, where the library is quicker at it than in pairs."""
        return None

    def gather_rows(self, array: Array, batch: Array, rows: Array) -> Array:
        """`array[batch, rows]` of a (batch, rows, columns) array."""
        return array[batch[..., None], rows[..., None], self.xp.arange(array.shape[-1])]

    def assign(self, array: Array, positions: np.ndarray, values: Array) -> Array:
        """`array` with `values` at `positions` of its first axis. It may be changed in place."""
        source = np.arange(array.shape[0])
        source[positions] = array.shape[0] + np.arange(len(positions))
        return self.xp.take(self.xp.concat([array, values]), self.from_host(source), axis=0)

    def map(
        self, function: Callable[[Any], Result], items: Sequence[Any], threaded: bool = True
    ) -> list[Result]:
        """`function` of each item; on several threads, if `threaded` and that helps."""
        return [function(item) for item in items]

    def join(
        self,
        function: Callable[[slice], Array],
        cuts: Iterable[slice],
        axis: int,
        threaded: bool = True,
        reuse: Array | None = None,
    ) -> Array:
        """`function` of consecutive slices of an axis, joined along it; perhaps in `reuse`."""
        return self.xp.concat([function(cut) for cut in cuts], axis=axis)

    def compiled(self, function: Callable[..., Result]) -> Callable[..., Result]:
        """A function of arrays as one program, for a library that has a compiler."""
        return function

    def loop(self, count: int, step: Callable[[Any, Result], Result], state: Result) -> Result:
        for index in range(count):
            state = step(index, state)
        return state

    def choose(
        self, condition: Array, then: Callable[[], Result], other: Callable[[], Result]
    ) -> Result:
        return then() if bool(condition) else other()
