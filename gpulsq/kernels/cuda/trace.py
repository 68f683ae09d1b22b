"""Write a kernel as ordinary Python, run it on placeholders, and compile what it records.

A value stays in a register only if no array has to be indexed for it, and the compiler stops
unrolling loops past an 8 x 8 Cholesky. Here Python's own loops, lists and branches are gone before
the compiler sees anything; control flow on the device is asked for with `Program`'s methods.
"""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from ...numerics.double_double import DoubleDouble, rounded
from ...numerics.scalar import Function, with_primitives
from .compiler import Toolkit

WARP = 32
ALL_LANES = 0xFFFFFFFF
REAL, INTEGER, BOOLEAN = "float64", "int64", "bool"

# D (8 x 8) += A (8 x 4) @ B (4 x 8), from compute capability 8.0. Lane l holds A[l // 4, l % 4],
# B[l % 4, l // 4], and D[l // 4, 2 * (l % 4)] with its right neighbour.
MMA = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1},{%2},{%3},{%4,%5};"


class Program:
    """The statements of one kernel, as far as they have been recorded."""

    def __init__(self, toolkit: Toolkit) -> None:
        self.toolkit = toolkit
        self.exact = False  # whether to round after every operation, as double-double needs
        self._lines: list[str] = []
        self._depth = 1
        self._scope: dict[str, Any] = toolkit._asdict() | {
            "float64": np.float64,
            "int64": np.int64,
            "uint64": np.uint64,
            "inf": math.inf,
            "nan": math.nan,
            "__name__": __name__,
        }
        self.thread = self.record(INTEGER, "int64(cuda.threadIdx.x)")
        self.block = self.record(INTEGER, "int64(cuda.blockIdx.x)")
        self.index = self.block * self.record(INTEGER, "int64(cuda.blockDim.x)") + self.thread

    def function(self, name: str, parameters: list[str]) -> Function:
        source = "\n".join([f"def {name}({', '.join(parameters)}):", *self._lines])
        exec(compile(source, f"<kernel {name}>", "exec"), self._scope)
        return self._scope[name]

    def emit(self, template: str, *operands: Any) -> None:
        self._lines.append("    " * self._depth + template.format(*map(self._spell, operands)))

    def record(self, kind: str, template: str, *operands: Any) -> "Value":
        return self._record_several([kind], template, *operands)[0]

    def variable(self, initial: Any) -> "Value":
        """A value that `set` may change, to carry it round a loop or out of a branch."""
        kind = kind_of(initial)
        return self.record(kind, "{}" if isinstance(initial, Value) else kind + "({})", initial)

    def accumulator(self, initial: Any) -> Any:
        """A variable that `+=` and its kin change; if real, as exact as the program."""
        if self.exact and kind_of(initial) == REAL:
            result: Any = Exact(*map(self.variable, parts_of(initial, exact=True)))
        else:
            result = self.variable(initial)
        result.accumulates = True
        return result

    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
        """A loop on the device; Python goes through its body once."""
        index = self.variable(start)
        is_descending = isinstance(step, int) and step < 0
        with self._indented("while {} > {}:" if is_descending else "while {} < {}:", index, stop):
            yield index
            index.set(index + step)

    def range(self, start: Any, stop: Any = None, step: int = 1) -> Iterator[Any]:
        """`loop`, with the arguments of Python's `range`."""
        return self.loop(0, start) if stop is None else self.loop(start, stop, step)

    def only_unless(self, condition: Any) -> Iterator[None]:
        with self.when(where(condition, 0, 1) > 0):
            yield

    def in_loops(self, function: Function) -> Function:
        """A scalar function whose loops and branches stay on the device, for a single thread."""
        return traced(
            function,
            range=self.range,
            accumulator=self.accumulator,
            assigned=assigned,
            only_unless=self.only_unless,
        )

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        if condition is True:
            yield
        else:
            with self._indented("if {}:", condition):
                yield

    @contextmanager
    def repeat_while(self, variable: "Value") -> Iterator[None]:
        with self._indented("while {}:", variable):
            yield

    def leave_if(self, condition: Any) -> None:
        with self.when(condition):
            self.emit("return")

    def shared(self, length: int) -> "Array":
        name = self.record(REAL, "cuda.shared.array({}, float64)", length).name
        # With a signed index, the compiler checks every access for a count from the end.
        return Array(self, name, REAL, element="{}[uint64({})]")

    def barrier(self) -> None:
        self.emit("cuda.syncthreads()")

    def multiply_tiles(self, left: Any, right: Any, sums: tuple[Any, Any]) -> tuple["Value", ...]:
        template = 'experimental.inline_ptx({}, "=d", float64, "=d", float64' + ', "d", {}' * 4
        return self._record_several([REAL, REAL], template + ")", MMA, left, right, *sums)

    def _record_several(self, kinds: list[str], template: str, *operands: Any) -> tuple[Any, ...]:
        names = [f"v{len(self._lines)}_{i}" for i in range(len(kinds))]
        self.emit(f"{', '.join(names)} = {template}", *operands)
        return tuple(Value(self, name, kind) for name, kind in zip(names, kinds, strict=True))

    @contextmanager
    def _indented(self, template: str, *operands: Any) -> Iterator[None]:
        self.emit(template, *operands)
        self._depth += 1
        yield
        self._depth -= 1

    def _spell(self, value: Any) -> str:
        if isinstance(value, Value | Array):
            return value.name
        if isinstance(value, str | int | float | np.number):
            return f"({value.item() if isinstance(value, np.number) else value!r})"
        raise TypeError(f"a kernel can use only numbers on the device, not {value!r}")


def _operator(symbol: str, reflected: bool = False) -> Any:
    def method(self: "Value", other: Any) -> Any:
        if isinstance(other, DoubleDouble):
            return NotImplemented
        return _binary(symbol, other, self) if reflected else _binary(symbol, self, other)

    return method


def _in_place(operation: Function) -> Any:
    def method(self: Any, other: Any) -> Any:
        if not self.accumulates:
            return operation(self, other)
        self.set(operation(self, other))
        return self

    return method


class Value:
    """A scalar on the device; using it records a statement."""

    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators
    accumulates = False

    def __init__(self, program: Program, name: str, kind: str) -> None:
        self.program, self.name, self.kind = program, name, kind

    def set(self, value: Any) -> None:
        self.program.emit("{} = {}", self, value)

    def __neg__(self) -> "Value":
        return self.program.record(self.kind, "-{}", self)

    def __abs__(self) -> "Value":
        return self.program.record(self.kind, "abs({})", self)

    def _refuse(self) -> NoReturn:
        raise TypeError(
            "Python cannot branch on or index by a value that is known only on the device; "
            "use where(), & and |, or the Program's when() and loop()"
        )

    __bool__ = __index__ = __float__ = _refuse

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __floordiv__, __rshift__ = _operator("//"), _operator(">>")
    __lt__, __le__, __eq__ = _operator("<"), _operator("<="), _operator("==")
    __gt__, __ge__, __ne__ = _operator(">"), _operator(">="), _operator("!=")
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)


class Array:
    """A pointer or a shared array. Its elements are read as float64 or int64."""

    def __init__(self, program: Program, name: str, dtype: str, element: str = "{}[{}]") -> None:
        self.program, self.name, self.dtype, self._element = program, name, dtype, element

    def __getitem__(self, index: Any) -> Value:
        kind = REAL if self.dtype.startswith("float") else INTEGER
        element = self._element if kind == self.dtype else f"{kind}({self._element})"
        return self.program.record(kind, element, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        value = real(rounded(value)) if self.dtype == REAL else value
        if self.dtype == BOOLEAN and kind_of(value) == REAL:
            value = value > 0.0
        self.program.emit(self._element + " = {}", self, index, value)


class ArrayFrom:
    """An array from some element on."""

    def __init__(self, array: Array, start: Any) -> None:
        self.array, self.start = array, start

    def __getitem__(self, index: Any) -> Value:
        return self.array[self.start + index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[self.start + index] = value


def _on_high_parts(operation: Function) -> Any:
    return lambda self, *others: operation(self.high, *map(rounded, others))


class Exact(DoubleDouble):
    """Double-double on the device, in a `Program` that is `exact`."""

    accumulates = False

    @staticmethod
    def two_product(a: Any, b: Any) -> tuple[Any, Any]:
        product = a * b
        return product, _record(REAL, "libdevice.fma_rn({}, {}, {})", real(a), real(b), -product)

    def set(self, value: "Exact") -> None:
        self.high.set(value.high)
        self.low.set(value.low)

    def __radd__(self, other: Any) -> "Exact":
        return self + other

    def __rsub__(self, other: Any) -> "Exact":
        return -self + other

    def __rmul__(self, other: Any) -> "Exact":
        return self if _is(other, 1) else self * other

    def __rtruediv__(self, other: Any) -> "Exact":
        return Exact(other, 0.0) / self

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    # Only error bounds use these, so they need no more digits.
    __abs__, __eq__ = _on_high_parts(abs), _on_high_parts(operator.eq)
    __lt__, __le__ = _on_high_parts(operator.lt), _on_high_parts(operator.le)
    __gt__, __ge__ = _on_high_parts(operator.gt), _on_high_parts(operator.ge)


def parts_of(value: Any, exact: bool) -> list[Any]:
    """The floats that store a number."""
    if isinstance(value, DoubleDouble):
        return [value.high, value.low]
    return [value, 0.0] if exact else [value]


def kind_of(value: Any) -> str:
    if isinstance(value, Value | DoubleDouble):
        return rounded(value).kind
    return BOOLEAN if isinstance(value, bool) else REAL if isinstance(value, float) else INTEGER


def real(value: Any) -> Any:
    if not isinstance(value, Value):
        return float(value)
    return value if value.kind == REAL else _record(REAL, "float64({})", value)


def integer(value: Value) -> Value:
    return _record(INTEGER, "int64({})", value)


def sqrt(value: Any) -> Any:
    if isinstance(value, DoubleDouble):
        return value.refine_root(sqrt(value.high))
    return _record(REAL, "math.sqrt({})", value) if isinstance(value, Value) else math.sqrt(value)


def _math_function(name: str) -> Function:
    return lambda value: _record(REAL, f"math.{name}({{}})", value)


log, log1p, exp, erfc = map(_math_function, ("log", "log1p", "exp", "erfc"))


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if isinstance(chosen, DoubleDouble) or isinstance(otherwise, DoubleDouble):
        pairs = zip(parts_of(chosen, exact=True), parts_of(otherwise, exact=True), strict=True)
        return Exact(*(where(condition, *pair) for pair in pairs))
    if not isinstance(condition, Value):
        return chosen if condition else otherwise
    if REAL not in (kind_of(chosen), kind_of(otherwise)):
        return _record(INTEGER, "cuda.selp({}, {}, {})", condition, chosen, otherwise)
    return _record(REAL, "cuda.selp({}, {}, {})", condition, real(chosen), real(otherwise))


def assigned(accumulated: Any, value: Any) -> Any:
    is_exact = isinstance(accumulated, DoubleDouble)
    accumulated.set(Exact(*parts_of(value, exact=True)) if is_exact else rounded(value))
    return accumulated


def smaller(first: Any, second: Any) -> Any:
    return where(second < first, second, first)


def split(index: Any, count: Any) -> tuple[Any, Any]:
    """`divmod` of values that are not negative."""
    if not isinstance(count, int) or count & (count - 1):
        quotient = index // count
        return quotient, index - quotient * count
    return (index, 0) if count == 1 else (index >> count.bit_length() - 1, index & count - 1)


def across_lanes(value: Any, lanes: int) -> Any:
    """The sum over each group of neighbouring lanes. The whole warp must take part."""

    def exchange(part: Any) -> Any:
        return _record(REAL, "cuda.shfl_xor_sync({}, {}, {})", ALL_LANES, part, lanes)

    while lanes := lanes // 2:
        value = value + (
            value.map_parts(exchange) if isinstance(value, DoubleDouble) else exchange(value)
        )
    return value


def ballot(condition: Value) -> Value:
    """A bit for each lane of the warp."""
    return _record(INTEGER, "int64(cuda.ballot_sync({}, {}))", ALL_LANES, condition)


_PRIMITIVES: dict[str, Function] = {
    "sqrt": sqrt,
    "log1p": log1p,
    "exp": exp,
    "erfc": erfc,
    "where": where,
    "min": smaller,
    "max": lambda first, second: where(second > first, second, first),
    "all_of": lambda condition: False,
}


def traced(function: Function, **primitives: Function) -> Function:
    """A scalar function, made to take `Value`s and lists of them."""
    return with_primitives(function, **_PRIMITIVES, **primitives)


def _record(kind: str, template: str, *operands: Any) -> Value:
    program = next(operand.program for operand in operands if isinstance(operand, Value))
    return program.record(kind, template, *operands)


def _is(value: Any, constant: int) -> bool:
    return not isinstance(value, Value) and value == constant


_NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1, "|": False}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# The compiler has no switch against contraction, but it never fuses these.
_ROUNDED = {
    "+": "libdevice.dadd_rn({}, {})",
    "-": "libdevice.dadd_rn({}, -{})",
    "*": "libdevice.dmul_rn({}, {})",
}


def _binary(symbol: str, left: Any, right: Any) -> Any:
    program = (left if isinstance(left, Value) else right).program
    kinds = (kind_of(left), kind_of(right))
    kind = REAL if symbol == "/" or REAL in kinds else INTEGER if INTEGER in kinds else BOOLEAN
    if kind == REAL:
        left, right = real(left), real(right)
    if symbol in _NEUTRAL and _is(right, _NEUTRAL[symbol]):
        return left
    if symbol in ("+", "*", "|") and _is(left, _NEUTRAL[symbol]):
        return right
    if symbol == "*" and kind == INTEGER and (_is(left, 0) or _is(right, 0)):
        return 0
    template = f"{{}} {symbol} {{}}"
    if kind == REAL and program.exact:
        template = _ROUNDED.get(symbol, template)
    return program.record(BOOLEAN if symbol in _COMPARISONS else kind, template, left, right)
