"""Use the scalar functions shared with the CPU on the device."""

import ast
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from ..scalar import Shape

Function = Callable[..., Any]


class Toolkit(NamedTuple):
    """The modules that a kernel is written against: the compiler's, or a simulator's."""

    cuda: Any
    libdevice: Any
    experimental: Any
    math: Any


def looped(toolkit: Toolkit, function: Function) -> Function:
    """A device function that keeps its loops. It takes its `shape` as a plain tuple."""
    jit = toolkit.cuda.jit(device=True, inline="always")
    # Unlike `cuda.selp`, a conditional expression takes branches of different types.
    where = jit(lambda condition, chosen, otherwise: chosen if condition else otherwise)

    def on_device(original: FunctionType, scope: dict[str, Any]) -> Function:
        tree = _ShapeByPosition().visit(ast.parse(inspect.getsource(original)))
        scope |= {"Any": Any, "Shape": Shape}
        exec(compile(ast.fix_missing_locations(tree), f"<{original.__name__}>", "exec"), scope)
        return jit(scope[original.__name__])

    return rebind(function, {"sqrt": toolkit.math.sqrt, "where": where}, on_device)


def rebind(
    function: Function,
    primitives: dict[str, Function],
    remake: Callable[..., Function] = lambda original, scope: FunctionType(
        original.__code__, scope
    ),
) -> Function:
    """`remake` `function` and all that it calls, each with globals in which these are swapped."""
    copies = dict(primitives)

    def replace(name: str, value: Any) -> Any:
        if name not in copies and isinstance(value, FunctionType):
            used = value.__globals__.keys() & value.__code__.co_names
            scope = {other: replace(other, value.__globals__[other]) for other in used}
            copies[name] = remake(value, scope | {"__name__": value.__module__})
        return copies.get(name, value)

    return replace(function.__name__, function)


class _ShapeByPosition(ast.NodeTransformer):
    """The compiler cannot build a named tuple, and takes minutes over a constant one."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == "shape":
            return ast.Subscript(node.value, ast.Constant(Shape._fields.index(node.attr)), node.ctx)
        return self.generic_visit(node)
