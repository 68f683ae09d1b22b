"""Launch a traced function, compiled for the structure and the types of its arguments."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import compiler
from .device import Toolkit
from .trace import INTEGER, REAL, Array, Program, Value


@dataclass(frozen=True)
class Fixed:
    """An argument that is compiled in, as None and booleans always are."""

    value: Any


def fixed_if_one(count: int) -> Any:
    """The commonest count or stride then costs no division or multiplication."""
    return Fixed(1) if count == 1 else count


class Kernel:
    """`function(program, *arguments)` as a kernel. Arguments may be nested in named tuples."""

    def __init__(self, function: Callable[..., None]) -> None:
        @functools.wraps(function)
        def factory(toolkit: Toolkit, block: int, *signatures: Any) -> compiler.Source:
            program, types = Program(toolkit), list[str]()
            function(program, *(_placeholder(program, each, types) for each in signatures))
            names = [f"p{index}" for index in range(len(types))]
            return compiler.Source(program.function(function.__name__, names), types, block)

        self.factory = factory

    def __call__(self, threads: int, block: int, *arguments: Any) -> None:
        """Run at least so many `threads`, in blocks of `block`, on the current stream."""
        values: list[Any] = []
        signatures = [_signature(argument, values) for argument in arguments]
        kernel = compiler.load(self.factory, (block, *signatures))
        kernel((-(-threads // block),), (block,), tuple(values))


@functools.cache
def _pointer(dtype: Any) -> str:
    return f"{dtype.name}*"


def _signature(argument: Any, values: list[Any]) -> Any:
    """What the compiler must know of `argument`. The rest goes to `values`."""
    if argument is None or isinstance(argument, bool | Fixed):
        return argument
    if isinstance(argument, tuple):
        return type(argument), *[_signature(field, values) for field in argument]
    # CuPy passes Python's numbers as 64 bits.
    if isinstance(argument, float):
        values.append(argument)
        return REAL
    if isinstance(argument, int | np.integer):
        values.append(int(argument))
        return INTEGER
    values.append(argument)
    return _pointer(argument.dtype)


def _placeholder(program: Program, signature: Any, types: list[str]) -> Any:
    if isinstance(signature, tuple):
        return signature[0](*(_placeholder(program, field, types) for field in signature[1:]))
    if not isinstance(signature, str):
        return signature.value if isinstance(signature, Fixed) else signature
    name = f"p{len(types)}"
    types.append(signature)
    if signature.endswith("*"):
        return Array(program, name, signature.removesuffix("*"))
    return Value(program, name, signature)
