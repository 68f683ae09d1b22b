"""A Numba number type that holds one value for each of several problems in a SIMD register.

With it the scalar functions solve `LANES` problems at a time, in float64 or in double-double, with
loop bounds that are known only at run time. So one compiled kernel serves every shape.
"""

import math
import operator
import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.extending import models, register_model, type_callable

from ...numerics.double_double import DoubleDouble
from ...numerics.scalar import all_of, where
from .numba_api import Conversion, cgutils, cpu_features, lower_builtin, lower_cast, types

LANES = int(os.environ.get("GPULSQ_LANES") or (8 if "+avx512f" in cpu_features() else 4))
if LANES not in (4, 8):
    raise ValueError(f"GPULSQ_LANES must be 4 or 8, not {LANES}.")
FLOATS = ir.VectorType(ir.DoubleType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(64), LANES)
WORDS = ir.VectorType(ir.IntType(32), LANES)
_INSTRUCTIONS = "fadd", "fsub", "fmul", "fdiv"


class Lanes(types.Type):
    def __init__(self, extended: bool) -> None:
        self.extended = extended
        super().__init__(f"Lanes({extended})")

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if self.can_convert_from(context, other) else None


class Mask(types.Type):
    def __init__(self) -> None:
        super().__init__("Mask")

    def unify(self, context: Any, other: Any) -> Any:
        """An accumulator is taken for a float, and its comparisons for booleans, at first."""
        return self if other == types.boolean else None


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.ArrayType(FLOATS, 2) if kind.extended else FLOATS)


@register_model(Mask)
class _MaskModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Mask) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.IntType(1), LANES))


def constant(value: float) -> Any:
    return FLOATS([float(value)] * LANES)


def _arithmetic(instruction: str, is_reflected: bool = False) -> Any:
    def emit(self: "Vector", other: Any) -> "Vector":
        operands = self.value, other.value if isinstance(other, Vector) else constant(other)
        return Vector(
            self.builder, getattr(self.builder, instruction)(*operands[:: 1 - 2 * is_reflected])
        )

    return emit


def _comparison(symbol: str) -> Any:
    def emit(self: "Vector", other: Any) -> "Vector":
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        other = other.value if isinstance(other, Vector) else constant(other)
        return Vector(self.builder, compare(symbol, self.value, other))

    return emit


def _logic(instruction: str) -> Any:
    def emit(self: "Vector", other: Any) -> "Vector":
        other = other.value if isinstance(other, Vector) else self.value.type([int(other)] * LANES)
        return Vector(self.builder, getattr(self.builder, instruction)(self.value, other))

    return emit


class Vector:
    """An LLVM vector whose operators emit instructions, none of which may be reordered or fused."""

    def __init__(self, builder: ir.IRBuilder, value: Any) -> None:
        self.builder = builder
        self.value = value

    __add__, __sub__, __mul__, __truediv__ = map(_arithmetic, _INSTRUCTIONS)
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_arithmetic(name, True) for name in _INSTRUCTIONS)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))
    __and__, __rand__, __or__, __ror__ = map(_logic, ("and_", "and_", "or_", "or_"))

    def __neg__(self) -> "Vector":
        return Vector(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Vector":
        return self.call("fabs")

    def __bool__(self) -> bool:
        raise TypeError("a scalar function must not branch on a value")

    def call(self, name: str, *others: "Vector") -> "Vector":
        signature = ir.FunctionType(FLOATS, [FLOATS] * (1 + len(others)))
        name = f"llvm.{name}.v{LANES}f64"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Vector(self.builder, self.builder.call(function, [v.value for v in (self, *others)]))


class DoubleDoubleVector(DoubleDouble):
    @staticmethod
    def two_product(a: Any, b: Any) -> tuple[Vector, Vector]:
        product = a * b
        return product, a.call("fma", b, -product)


def vector_of(builder: ir.IRBuilder, scalars: list[Any]) -> Any:
    vector = ir.VectorType(scalars[0].type, LANES)(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
    return vector


def unwrap(builder: ir.IRBuilder, value: Any) -> Any:
    """An LLVM value of a `Lanes` type as something with operators."""
    # These loops are vectorised already, and short. Unrolling them only slows the compiler.
    builder.function.attributes.add("optsize")
    if value.type == FLOATS:
        return Vector(builder, value)
    return DoubleDoubleVector(*(Vector(builder, builder.extract_value(value, i)) for i in range(2)))


def wrap(builder: ir.IRBuilder, kind: Lanes, number: Any) -> Any:
    if not kind.extended:
        return number.value
    if isinstance(number, Vector):
        return cgutils.pack_array(builder, [number.value, FLOATS(None)])
    return cgutils.pack_array(builder, [number.high.value, number.low.value])


def high_part(number: Any) -> Vector:
    return number.high if isinstance(number, DoubleDouble) else number


@lower_cast(types.Number, Lanes)
def _broadcast(context: Any, builder: Any, source: Any, kind: Lanes, value: Any) -> Any:
    value = context.cast(builder, value, source, types.float64)
    return wrap(builder, kind, Vector(builder, vector_of(builder, [value] * LANES)))


def _define(function: Any, arity: int, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """Type and lower `function` for `Lanes` operands, beside which plain numbers may stand."""

    def result(*operands: Any) -> Any:
        kind = next((kind for kind in operands if isinstance(kind, Lanes)), None)
        if kind and all(other == kind or kind.can_convert_from(None, other) for other in operands):
            return (Mask() if gives_mask else kind)(*[kind] * arity)
        return None

    typers = [lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c)]
    type_callable(function)(lambda context: typers[arity - 1])

    @lower_builtin(function, *[Lanes] * arity)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(*(unwrap(builder, value) for value in values))
        return value if gives_mask else wrap(builder, signature.return_type, value)


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the processor can."""
    return a * b + c


def rounded(value: Any) -> Any:
    """The nearest float64."""
    return value


def mantissa(value: Any) -> Any:
    """With `exponent`, the parts of `value = mantissa * 2**exponent`."""
    return math.frexp(value)[0]


def exponent(value: Any) -> Any:
    return math.frexp(value)[1]


def fused(a: Any, b: Any, c: Any) -> Any:
    if isinstance(a, Vector):
        return a.call("fmuladd", b, c)
    product, error = a.two_product(a.high, b.high)
    return c + DoubleDoubleVector(
        product, a.high.call("fma", b.low, a.low.call("fma", b.high, error))
    )


def _sqrt(value: Any) -> Any:
    root = high_part(value).call("sqrt")
    return value.refine_root(root) if isinstance(value, DoubleDouble) else root


def _split(value: Any) -> tuple[Vector, Vector]:
    """Positive, normal values as a mantissa near 1 and an exponent."""
    builder = high_part(value).builder
    bits = builder.bitcast(high_part(value).value, INTEGERS)
    above = builder.sub(bits, INTEGERS([0x3FE6A09E667F3BCD] * LANES))  # the bits of sqrt(1/2)
    bits = builder.sub(bits, builder.and_(above, INTEGERS([-(1 << 52)] * LANES)))
    upper = builder.trunc(builder.lshr(above, INTEGERS([32] * LANES)), WORDS)
    exponent = builder.sitofp(builder.ashr(upper, WORDS([20] * LANES)), FLOATS)
    return Vector(builder, builder.bitcast(bits, FLOATS)), Vector(builder, exponent)


def _log(value: Any) -> Vector:
    """The exponent, and the atanh series of the mantissa."""
    near_one, twos = _split(value)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    square = ratio * ratio
    series = square * (1 / 19)
    for power in range(17, 1, -2):
        series = (series + 1 / power) * square
    return twos * math.log(2) + (ratio + ratio * series) * 2.0


def _chosen(mask: Vector, value: Any, otherwise: Any) -> Any:
    """Unlike `where` it has no fence, so that a minimum or a maximum is one instruction."""
    if isinstance(value, DoubleDouble):
        parts = (value.high, otherwise.high), (value.low, otherwise.low)
        return DoubleDoubleVector(*(_chosen(mask, *pair) for pair in parts))
    return Vector(mask.builder, mask.builder.select(mask.value, value.value, otherwise.value))


def _on_high_parts(compare: Callable[[Any, Any], Vector]) -> Callable[[Any, Any], Any]:
    return lambda a, b: compare(high_part(a), high_part(b)).value


for _name in ("add", "sub", "mul", "truediv"):
    for _operator in (_name, "i" + _name):
        _define(getattr(operator, _operator), 2, getattr(operator, _name))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    _define(getattr(operator, _name), 2, _on_high_parts(getattr(operator, _name)), gives_mask=True)
_define(min, 2, lambda a, b: _chosen(high_part(a) < high_part(b), a, b))
_define(max, 2, lambda a, b: _chosen(high_part(a) > high_part(b), a, b))
_define(operator.neg, 1, operator.neg)
_define(abs, 1, lambda value: abs(high_part(value)))  # only error bounds use it
_define(math.sqrt, 1, _sqrt)
_define(math.log, 1, _log)
_define(mantissa, 1, lambda value: _split(value)[0])
_define(exponent, 1, lambda value: _split(value)[1])
_define(rounded, 1, high_part)
_define(multiply_add, 3, fused)


def _define_logic(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: a if a == b == Mask() else None)
    lower_builtin(function, Mask, Mask)(
        lambda _, builder, __, masks: getattr(builder, instruction)(*masks)
    )


for _name in ("and", "or"):
    for _operator in (_name + "_", "i" + _name):
        _define_logic(getattr(operator, _operator), _name + "_")


@type_callable(where)
def _type_where(context: Any) -> Callable[..., Any]:
    def typer(condition: Any, value: Any, otherwise: Any) -> Any:
        kind = value if isinstance(value, Lanes) else otherwise
        return kind(condition, kind, kind) if isinstance(kind, Lanes) else None

    return typer


@lower_builtin(where, Mask, Lanes, Lanes)
def _lower_where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    mask, *choices = values
    if not signature.return_type.extended:
        return select(builder, mask, *choices)
    parts = [select(builder, mask, *(builder.extract_value(c, i) for c in choices)) for i in (0, 1)]
    return cgutils.pack_array(builder, parts)


def select(builder: ir.IRBuilder, mask: Any, value: Any, otherwise: Any) -> Any:
    """The fence keeps LLVM from making a masked store of it, which is very slow on AMD's cores."""
    return Vector(builder, builder.select(mask, value, otherwise)).call("arithmetic.fence").value


@type_callable(all_of)
def _type_all_of(context: Any) -> Callable[..., Any]:
    return lambda condition: types.boolean if condition == Mask() else None


@lower_builtin(all_of, Mask)
def _lower_all_of(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return all_lanes(Vector(builder, values[0]))


def all_lanes(mask: Vector) -> Any:
    bits = mask.builder.bitcast(mask.value, ir.IntType(LANES))
    return mask.builder.icmp_unsigned("==", bits, bits.type((1 << LANES) - 1))
