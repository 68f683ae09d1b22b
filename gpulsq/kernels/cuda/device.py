"""Turn the scalar functions shared with the CPU into CUDA device functions.

An array stays in registers only if every index into it is a constant, and the compiler stops
unrolling loops past an 8 x 8 Cholesky. So `unrolled` runs the function in Python, with its sizes
and tables as they are and placeholders for the data, and compiles the operations that it records.
`looped` keeps the control flow, for code that branches on its data or is too long to unroll.
"""

import builtins
import math
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

T = TypeVar("T")
Function = Callable[..., Any]


class Toolkit(NamedTuple):
    """The modules that a kernel is written against: the compiler's, or a simulator's."""

    cuda: Any
    libdevice: Any
    experimental: Any
    math: Any


def consteval(value: T) -> T:
    """Evaluate while compiling; as a loop's iterable, unroll. The compiler knows it by name."""
    return value


class Runtime(NamedTuple):
    """Marks an argument of `unrolled` that is known only on the device: a scalar or an array."""

    is_real: bool


REAL, INTEGER = Runtime(True), Runtime(False)

_REAL_FUNCTIONS = ("sqrt", "log", "log2", "exp", "copysign")
_PREDICATES = ("isfinite", "isinf", "isnan")


def looped(toolkit: Toolkit, function: Function, **replacements: Function) -> Function:
    """A device function with the same parameters. Products may be fused into sums.

    `replacements` are device functions to call instead of the functions of those names; this is
    how steps that must not be fused, made by `unrolled`, get into a loop.
    """
    jit = toolkit.cuda.jit(device=True, inline="always")
    # Unlike `cuda.selp`, a conditional expression takes branches of different types.
    where = jit(lambda condition, chosen, otherwise: chosen if condition else otherwise)
    return _rebind(function, _primitives(toolkit) | {"where": where} | replacements, jit)


def unrolled(
    toolkit: Toolkit, function: Function, *arguments: Any, contract: bool = False
) -> Function:
    """A straight-line device function that takes the arguments marked `REAL` or `INTEGER`.

    The other arguments are constants. Real arithmetic is float64 and rounds after every operation,
    as double-double needs; `contract=True` lets the compiler fuse products into sums.
    """
    trace = _Trace(contract)
    inputs = [
        _Value(trace, f"argument{i}", argument.is_real) if type(argument) is Runtime else argument
        for i, argument in enumerate(arguments)
    ]
    primitives = _primitives(toolkit)
    result = _rebind(function, trace.recorders(primitives), lambda copy: copy)(*inputs)

    parameters = ", ".join(value.name for value in inputs if isinstance(value, _Value))
    lines = [f"def straight({parameters}):", *trace.lines, f"return {_spell(result)}"]
    namespace = {
        **primitives,
        "dadd_rn": toolkit.libdevice.dadd_rn,
        "dmul_rn": toolkit.libdevice.dmul_rn,
        "float64": np.float64,
        "inf": math.inf,
        "nan": math.nan,
        "__name__": __name__,
    }
    exec(compile("\n    ".join(lines), f"<unrolled {function.__name__}>", "exec"), namespace)
    return toolkit.cuda.jit(device=True, inline="always")(namespace["straight"])


def _primitives(toolkit: Toolkit) -> dict[str, Function]:
    """What the device supplies in place of any function that shared code calls by these names."""
    from_math = {name: getattr(toolkit.math, name) for name in _REAL_FUNCTIONS + _PREDICATES}
    # The compiler types `cuda.fma` only as an attribute, not as a name of its own.
    return {**from_math, "fma": toolkit.libdevice.fma_rn, "where": toolkit.cuda.selp}


def _rebind(
    function: Function, primitives: dict[str, Function], wrap: Callable[[Function], Function]
) -> Function:
    """Copy `function` and all that it calls, with the primitives swapped and each copy wrapped."""
    copies: dict[Function, Function] = {}

    def replace(name: str, value: Any, names: set[str]) -> Any:
        if name in primitives and callable(value):
            return primitives[name]
        if isinstance(value, ModuleType):
            module = ModuleType(value.__name__)
            for used in names & vars(value).keys():
                vars(module)[used] = replace(used, vars(value)[used], names - {used})
            return module
        value = getattr(value, "py_func", value)  # already wrapped for the CPU by Numba
        return copy(value) if isinstance(value, FunctionType) else value

    def copy(original: FunctionType) -> Function:
        if original not in copies:
            code, names = original.__code__, _global_names(original.__code__)
            scope: dict[str, Any] = {"__name__": original.__module__, "__builtins__": builtins}
            cells = tuple(CellType() for _ in code.co_freevars)
            copies[original] = wrap(FunctionType(code, scope, None, original.__defaults__, cells))
            visible = vars(builtins) | original.__globals__
            for name in names & visible.keys():
                scope[name] = replace(name, visible[name], names)
            closure = original.__closure__ or ()
            for name, cell, source in zip(code.co_freevars, cells, closure, strict=True):
                cell.cell_contents = replace(name, source.cell_contents, names)
        return copies[original]

    return replace("", function, set())


def _global_names(code: CodeType) -> set[str]:
    nested = (_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return set(code.co_names).union(*nested)


class _Trace:
    """The statements recorded so far."""

    def __init__(self, contract: bool) -> None:
        self.contract = contract
        self.lines: list[str] = []
        self.loads: dict[str, dict[str, _Value]] = {}  # by array and index; saves compile time

    def record(self, template: str, *operands: Any, is_real: bool) -> "_Value":
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {template.format(*map(_spell, operands))}")
        return _Value(self, name, is_real)

    def binary(self, symbol: str, left: Any, right: Any) -> "_Value":
        is_real = symbol == "/" or _is_real(left) or _is_real(right)
        template = f"{{}} {symbol} {{}}"
        if is_real and not self.contract:
            # The compiler has no switch against contraction, but it never fuses these two.
            rounded = {"+": "dadd_rn({}, {})", "-": "dadd_rn({}, -{})", "*": "dmul_rn({}, {})"}
            template = rounded.get(symbol, template)
        if is_real:
            left, right = self.real(left), self.real(right)
        return self.record(template, left, right, is_real=is_real and symbol not in _COMPARISONS)

    def real(self, value: Any) -> Any:
        if not isinstance(value, _Value):
            return float(value)
        return value if value.is_real else self.record("float64({})", value, is_real=True)

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Any:
        if not isinstance(condition, _Value):
            return chosen if condition else otherwise
        is_real = _is_real(chosen) or _is_real(otherwise)
        if is_real:
            chosen, otherwise = self.real(chosen), self.real(otherwise)
        return self.record("where({}, {}, {})", condition, chosen, otherwise, is_real=is_real)

    def recorders(self, primitives: dict[str, Function]) -> dict[str, Function]:
        def recorder(name: str) -> Function:
            return lambda *operands: self.record(
                f"{name}({', '.join('{}' for _ in operands)})",
                *map(self.real, operands),
                is_real=name not in _PREDICATES,
            )

        return {name: recorder(name) for name in primitives} | {
            "where": self.where,
            "float": self.real,
            "float64": self.real,
            "max": lambda first, second: self.where(second > first, second, first),
            "min": lambda first, second: self.where(second < first, second, first),
        }


class _Value:
    """A variable of the device function; using it records a statement."""

    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators

    def __init__(self, trace: _Trace, name: str, is_real: bool) -> None:
        self.trace, self.name, self.is_real = trace, name, is_real

    def __getitem__(self, index: Any) -> "_Value":
        loads, key = self.trace.loads.setdefault(self.name, {}), _spell(index)
        if key not in loads:
            template = "float64({}[{}])" if self.is_real else "{}[{}]"
            loads[key] = self.trace.record(template, self, index, is_real=self.is_real)
        return loads[key]

    def __setitem__(self, index: Any, value: Any) -> None:
        key = _spell(index)
        self.trace.lines.append(f"{self.name}[{key}] = {_spell(value)}")
        # Only this array's other constant indices are sure to be other memory.
        loads = self.trace.loads.get(self.name, {}) if _is_constant(key) else {}
        kept = {other: v for other, v in loads.items() if other != key and _is_constant(other)}
        self.trace.loads = {self.name: kept}

    def __neg__(self) -> "_Value":
        return self.trace.record("-{}", self, is_real=self.is_real)

    def __abs__(self) -> "_Value":
        return self.trace.record("abs({})", self, is_real=self.is_real)

    def _refuse(self) -> NoReturn:
        raise TypeError(
            "unrolled code cannot branch on, loop over, measure or look up by a run-time value; "
            "use where(), & and |, pass it as a constant, or compile the function with looped()"
        )

    __bool__ = __index__ = __float__ = __iter__ = __len__ = _refuse


_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
_ARITHMETIC |= {"**": "pow", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"}
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}

for _symbol, _name in (_ARITHMETIC | _COMPARISONS).items():
    setattr(_Value, f"__{_name}__", lambda a, b, symbol=_symbol: a.trace.binary(symbol, a, b))
for _symbol, _name in _ARITHMETIC.items():
    setattr(_Value, f"__r{_name}__", lambda a, b, symbol=_symbol: a.trace.binary(symbol, b, a))


def _is_real(value: Any) -> bool:
    return value.is_real if isinstance(value, _Value) else isinstance(value, float | np.floating)


def _is_constant(index: str) -> bool:
    return not index.strip("(), 0123456789")


def _spell(value: Any) -> str:
    """The source text of an operand."""
    if isinstance(value, _Value):
        return value.name
    if isinstance(value, tuple):
        return f"({''.join(f'{_spell(item)}, ' for item in value)})"
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, int | float):
        return f"({float(value) if isinstance(value, float) else int(value)})"
    raise TypeError(f"unrolled code can use only numbers and tuples on the device, not {value!r}")
