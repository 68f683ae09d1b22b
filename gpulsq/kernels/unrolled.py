"""A scalar function as flat Python, for a problem that is too small to be worth a compiler.

The function runs once on placeholders, which record its arithmetic. Its loops, indices and calls
are then gone, and they were most of its cost.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Context, Decimal
from functools import cache, partial
from typing import Any

from ..numerics.scalar import Function, with_primitives

# In Python, these are several times quicker than double-double, and have more digits.
DECIMALS = Context(prec=38, traps=[])
MAX_EXPRESSION = 300  # characters; the parser limits how deeply brackets nest
_VALUE = re.compile(r"\bv\d+")
_LITERAL = re.compile(r"\b\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)")


class _Placeholder:
    def __init__(self, lines: list[str], name: str) -> None:
        self.lines, self.name = lines, name

    def __repr__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("a scalar function must not branch on a value")

    def record(self, template: str, *others: Any) -> "_Placeholder":
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {template.format(self, *others)}")
        return _Placeholder(self.lines, name)


def _recorder(template: str) -> Function:
    return lambda self, *others: self.record(template, *others)


_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_TEMPLATES = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in (_OPERATORS | _COMPARISONS).items()},
    **{f"r{name}": f"{{1}} {symbol} {{0}}" for name, symbol in _OPERATORS.items()},
    "neg": "-{0}",
    "abs": "abs({0})",
    # Python raises where a kernel gives NaN or infinity.
    "truediv": "{0} / {1} if {1} else {0} * inf",
    "rtruediv": "{1} / {0} if {0} else {1} * inf",
}
for _name, _template in _TEMPLATES.items():
    setattr(_Placeholder, f"__{_name}__", _recorder(_template))


def _where(condition: Any, value: Any, otherwise: Any) -> Any:
    if isinstance(condition, _Placeholder):
        return condition.record("{1} if {0} else {2}", value, otherwise)
    return value if condition else otherwise


def _sqrt(value: Any) -> Any:
    if isinstance(value, _Placeholder):
        return value.record("sqrt({0}) if {0} >= 0.0 else nan")
    return math.sqrt(value)


def unrolled(
    function: Callable[..., list[Any]],
    lengths: Sequence[int],
    *fixed: Any,
    number: type = float,
    is_lean: bool = True,
) -> Function:
    """`function(*fixed, *lists)` as a function of the lists alone, which have these `lengths`.

    They hold a `number`: floats, or decimals, which need the context `DECIMALS`.
    The lean form takes every `all_of` to hold, and hands over to the full form if one does not.
    """
    lines: list[str] = []
    names = [f"list{number}" for number in range(len(lengths))]
    arguments = ", ".join(names)
    lists = [
        [_Placeholder(lines, f"{name}_{i}") for i in range(length)]
        for name, length in zip(names, lengths, strict=True)
    ]
    lines += [f"{values} = {name}" for name, values in zip(names, lists, strict=True)]

    def all_of(condition: Any) -> bool:
        if not isinstance(condition, _Placeholder):
            return condition
        if is_lean:
            lines.append(f"if not {condition}: return full()({arguments})")
        return is_lean

    recorded = with_primitives(function, sqrt=_sqrt, where=_where, all_of=all_of)
    lines.append(f"return {recorded(*fixed, *lists)}")
    full = cache(partial(unrolled, function, lengths, *fixed, number=number, is_lean=False))
    scope: dict[str, Any] = {"inf": number("inf"), "nan": number("nan"), "full": full}
    scope["sqrt"] = math.sqrt if number is float else _decimal_root

    def constant(literal: re.Match[str]) -> str:
        scope[name := f"constant{len(scope)}"] = Decimal.from_float(float(literal[0]))
        return name

    body = "\n    ".join(_inlined(lines))
    body = body if number is float else _LITERAL.sub(constant, body)
    exec(f"def flat({arguments}):\n    {body}", scope)
    return scope["flat"]


def _decimal_root(square: Decimal) -> Decimal:
    """One step of Newton's method is several times quicker than `Decimal.sqrt`."""
    root = Decimal(repr(math.sqrt(square)))
    return (root + square / root) / 2 if root.is_normal() else root


def _inlined(lines: list[str]) -> Iterator[str]:
    """With each value that is used only once put in the place of its name."""
    mentions = Counter(_VALUE.findall("\n".join(lines)))
    pending = dict[str, str]()
    for line in lines:
        line = _VALUE.sub(lambda name: pending.pop(name[0], name[0]), line)
        name, _, value = line.partition(" = ")
        if mentions[name] == 2 and len(value) < MAX_EXPRESSION:
            pending[name] = f"({value})"
        else:
            yield line
