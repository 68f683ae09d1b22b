"""The primitives of scalar functions: logic that is written once and runs on any kind of number.

A scalar function uses only operators, `abs`, `sqrt` and what stands here, and never branches on a
value. So one source serves Python floats, arrays, a CPU's vectors and a CUDA thread's registers,
each of which brings its own primitives.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

Function = Callable[..., Any]
NAN = float("nan")

# Squared norms inside this range have lost nothing to overflow or underflow.
SMALLEST, LARGEST = 1e-140, 1e140
TINY = 1e-60  # below this, the squared differences between values may underflow to 0


def where(condition: Any, value: Any, otherwise: Any) -> Any:
    return value if condition else otherwise


def accumulator(initial: Any) -> Any:
    """Marks a value that a loop carries along. Only `+=`, its kin and `assigned` may change it."""
    return initial


def assigned(accumulated: Any, value: Any) -> Any:
    """`accumulated = assigned(accumulated, value)` gives an `accumulator` any new value."""
    return value


def only_unless(condition: Any) -> range:
    """`for _ in only_unless(condition)` is a branch that is taken unless the condition holds for
    all the problems in hand. So it must be harmless for those that it holds for."""
    return range(0 if all_of(condition) else 1)


# Marks a `range` whose steps neither read nor write what another step writes.
independent = range


def all_of(condition: Any) -> bool:
    """Whether `condition` surely holds, so that work can be skipped. No is always safe."""
    return condition


def is_finite(value: Any) -> Any:
    return value * 0.0 == 0.0


def in_range(squared_norm: Any) -> Any:
    return (squared_norm > SMALLEST) & (squared_norm < LARGEST)


def with_primitives(function: Function, **primitives: Function) -> Function:
    """A copy of a scalar function, and of all that it calls, that sees these under their names."""
    copies = dict(primitives)

    def copy(name: str, value: Any) -> Any:
        if name not in copies and isinstance(value, FunctionType):
            # CuPy's operators import modules, which looks for `__builtins__` in the caller.
            used = value.__globals__.keys() & {*value.__code__.co_names, "__builtins__", "__name__"}
            scope = {other: copy(other, value.__globals__[other]) for other in used}
            copies[name] = FunctionType(value.__code__, scope | primitives)
        return copies.get(name, value)

    return copy(function.__name__, function)
