"""Launch a traced function, compiled for the structure and the types of its arguments."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import compiler
from .trace import INTEGER, REAL, Array, Program, Value


class Fixed(NamedTuple):
    """An argument that is compiled in, as None and booleans always are."""

    value: Any


_COMPILED_IN = frozenset([Fixed, bool, type(None)])
# CuPy passes Python's numbers as 64 bits.
_SCALARS = {int: INTEGER, np.int64: INTEGER, float: REAL, np.float64: REAL}


def fixed_if_one(count: int) -> Any:
    """The commonest count or stride then costs no division or multiplication."""
    return Fixed(1) if count == 1 else count


class Kernel:
    """`function(program, *arguments)` as a kernel. Arguments may be nested in named tuples."""

    def __init__(self, function: Callable[..., None]) -> None:
        @functools.wraps(function)
        def factory(
            toolkit: compiler.Toolkit, block: int, *signatures: Any
        ) -> compiler.KernelSource:
            program, types = Program(toolkit), list[str]()
            function(program, *(_placeholder(program, each, types) for each in signatures))
            names = [f"p{index}" for index in range(len(types))]
            return compiler.KernelSource(program.function(function.__name__, names), types, block)

        self.factory = factory

    def __call__(self, threads: int, block: int, *arguments: Any) -> None:
        """Run at least so many `threads`, in blocks of `block`, on the current stream."""
        values: list[Any] = []
        kernel = compiler.load(self.factory, _signature(block, arguments, values))
        kernel((-(-threads // block),), (block,), tuple(values))


@functools.cache
def _pointer(dtype: Any) -> str:
    return f"{dtype.name}*"


def _signature(head: Any, arguments: tuple[Any, ...], values: list[Any]) -> tuple[Any, ...]:
    """`head`, then what the compiler must know of each argument. The rest goes to `values`."""
    signature = [head]
    for argument in arguments:
        kind = type(argument)
        if kind in _COMPILED_IN:
            signature.append(argument)
        elif kind in _SCALARS:
            values.append(argument)
            signature.append(_SCALARS[kind])
        elif isinstance(argument, tuple):
            signature.append(_signature(kind, argument, values))
        else:
            values.append(argument)
            signature.append(_pointer(argument.dtype))
    return tuple(signature)


def _placeholder(program: Program, signature: Any, types: list[str]) -> Any:
    if type(signature) is tuple:
        return signature[0](*(_placeholder(program, field, types) for field in signature[1:]))
    if not isinstance(signature, str):
        return signature.value if isinstance(signature, Fixed) else signature
    name = f"p{len(types)}"
    types.append(signature)
    if signature.endswith("*"):
        return Array(program, name, signature.removesuffix("*"))
    return Value(program, name, signature)
