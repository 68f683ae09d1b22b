"""Use the scalar functions shared with the CPU on the device."""

import builtins
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Toolkit(NamedTuple):
    """The modules that a kernel is written against: the compiler's, or a simulator's."""

    cuda: Any
    libdevice: Any
    experimental: Any
    math: Any


def looped(toolkit: Toolkit, function: Function) -> Function:
    """A device function that keeps its loops, so its sizes may be known only at run time."""
    jit = toolkit.cuda.jit(device=True)
    # Unlike `cuda.selp`, a conditional expression takes branches of different types.
    where = jit(lambda condition, chosen, otherwise: chosen if condition else otherwise)
    return rebind(function, {"sqrt": toolkit.math.sqrt, "where": where}, jit)


def rebind(
    function: Function,
    primitives: dict[str, Function],
    wrap: Callable[[Function], Function] = lambda copy: copy,
) -> Function:
    """Copy `function` and all that it calls, with the primitives swapped and each copy wrapped."""
    copies: dict[Function, Function] = {}

    def replace(name: str, value: Any) -> Any:
        if name in primitives:
            return primitives[name]
        return copy(value) if isinstance(value, FunctionType) else value

    def copy(original: FunctionType) -> Function:
        if original not in copies:
            code = original.__code__
            scope: dict[str, Any] = {"__name__": original.__module__, "__builtins__": builtins}
            copies[original] = wrap(
                FunctionType(code, scope, None, original.__defaults__, original.__closure__)
            )
            for name in original.__globals__.keys() & code.co_names:
                scope[name] = replace(name, original.__globals__[name])
        return copies[original]

    return replace("", function)
