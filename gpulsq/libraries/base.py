"""What the maths needs beyond the array API, in a form that any conforming library can run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
State = TypeVar("State")


def exponent_limit(single_precision: bool) -> int:
    """The largest power of two whose reciprocal is a normal float too."""
    return 126 if single_precision else 1022


class Backend:
    """One array library. Subclasses replace the portable methods with the library's own."""

    block_values = 1 << 19  # the size of a temporary: small enough to stay in a CPU's cache
    is_launch_bound = False  # whether one more operation costs more than one more copy of a block

    def __init__(self, name: str, xp: Any) -> None:
        self.name = name
        self.xp = xp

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

    def partitioned(self, function: Callable[..., State], *arguments: Any, axes: int = 0) -> State:
        """Call `function` on arrays that may be sharded, leaving the placement to the library.

        The results are sharded like the first `axes` axes of the first sharded argument.
        """
        return function(*arguments)

    def device_of(self, array: Array) -> Any:
        """A picklable name for the device that holds `array`."""
        return None

    def to_host(self, array: Array) -> np.ndarray:
        return np.from_dlpack(array)

    def from_host(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array)

    def put(self, array: Array) -> Array:
        """`array`, from any supported library, as an array of this one."""
        from . import backend_of

        source = backend_of(array)
        return array if source.name == self.name else self.from_host(source.to_host(array))

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        """On the array's own device, whichever is current."""
        return self.xp.reshape(array, shape)

    def numpy_dtype(self, array: Array) -> np.dtype:
        return self.to_host(self.xp.zeros((), dtype=array.dtype)).dtype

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

    def map(self, function: Callable[[Any], State], items: Sequence[Any]) -> list[State]:
        """`function` of each item, on several threads where that helps."""
        return [function(item) for item in items]

    def join(self, function: Callable[[slice], Array], cuts: Iterable[slice], axis: int) -> Array:
        """`function` of consecutive slices of an axis, concatenated along it."""
        return self.xp.concat([function(cut) for cut in cuts], axis=axis)

    def loop(self, count: int, step: Callable[[Any, State], State], state: State) -> State:
        for index in range(count):
            state = step(index, state)
        return state

    def choose(
        self, condition: Array, then: Callable[[], State], other: Callable[[], State]
    ) -> State:
        return then() if bool(condition) else other()

    def cholesky(self, matrices: Array) -> Array:
        """Lower factors of matrices with a unit diagonal; NaN for those that have none."""
        xp = self.xp
        try:
            return xp.linalg.cholesky(matrices)
        except np.linalg.LinAlgError:
            if matrices.shape[0] == 1:
                return xp.full_like(matrices, xp.nan)
        # One failure raises for the whole batch, so find the culprits and leave them out.
        values = xp.linalg.eigvalsh(xp.where(xp.isfinite(matrices), matrices, 0.0))
        regular = (values[..., :1] > 1e-14 * values[..., -1:])[..., None]
        identity = xp.eye(matrices.shape[-1], dtype=matrices.dtype)
        return xp.where(regular, xp.linalg.cholesky(xp.where(regular, matrices, identity)), xp.nan)

    def solve(self, matrices: Array, right: Array) -> Array:
        """LU solve of matrices that are known not to be singular."""
        return self.xp.linalg.solve(matrices, right)

    def invert_lower(self, lower: Array) -> Array:
        """Inverses of lower triangular matrices, by halves so that most work is in products."""
        xp, half = self.xp, lower.shape[-1] // 2
        if half <= 32:
            return xp.linalg.inv(lower)
        first = self.invert_lower(lower[..., :half, :half])
        second = self.invert_lower(lower[..., half:, half:])
        corner = -(second @ (lower[..., half:, :half] @ first))
        top = xp.concat([first, xp.zeros_like(corner.mT)], axis=-1)
        return xp.concat([top, xp.concat([corner, second], axis=-1)], axis=-2)

    def triangle(self, matrices: Array) -> Array:
        """The R of a Householder QR."""
        return self.xp.linalg.qr(matrices)[1]

    def worth_factoring(self, problems: int, rows: int) -> bool:
        """Whether the library's QR pays for itself on a batch of this shape."""
        return True

    def t_tails(self, statistic: Array, dof: Array) -> Array:
        """P(|T| > |statistic|) for Student's t; `dof` None means the normal distribution."""
        from .host import t_tails

        dof = None if dof is None else self.to_host(dof)
        return self.from_host(t_tails(self.to_host(statistic), dof))

    def f_tail(self, statistic: Array, constraints: int, dof: Array) -> Array:
        """P(F > statistic); `dof` None means chi-squared over its degrees of freedom."""
        from .host import f_tail

        dof = None if dof is None else self.to_host(dof)
        return self.from_host(f_tail(self.to_host(statistic), constraints, dof))

    def t_quantile(self, tails: float, dof: Array) -> Array:
        """The t that leaves `tails` in both tails together."""
        from scipy.special import stdtrit

        # A batch has few distinct degrees of freedom, and only those travel to the host.
        distinct, inverse = self.xp.unique_inverse(self.xp.reshape(dof, (-1,)))
        quantiles = self.from_host(-stdtrit(self.to_host(distinct), tails / 2))
        return self.xp.reshape(self.xp.take(quantiles, inverse), dof.shape)
