"""Run the compiler's PTX on the simulator's threads, to check the compiler as well as the source.

Only the instructions that the kernels compile to are known. Registers hold raw bits.
"""

import ctypes
import math
import operator
import re
import struct

import numpy as np

from . import simulator
from .simulator import KernelError

cuda = simulator.TOOLKIT.cuda

_FLOATS = {"f64": ("<d", "<Q"), "f32": ("<f", "<I")}
_SPECIAL = {"%tid.x": "threadIdx", "%ctaid.x": "blockIdx", "%ntid.x": "blockDim"}
_SHARED_SPACING = 1 << 20  # addresses of shared arrays are multiples of this

_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
_COMPARISONS |= {
    "ne": lambda a, b: a < b or a > b,
    "nan": lambda a, b: a != a or b != b,
    "num": lambda a, b: a == a and b == b,
}
_COMPARISONS |= {
    f"{name}u": lambda a, b, ordered=_COMPARISONS[name]: a != a or b != b or ordered(a, b)
    for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def _quotient(a, b):
    if isinstance(a, float):
        return np.float64(a) / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _insert_bits(bits, into, position, length):
    mask = (1 << length) - 1 << position
    return into & ~mask | bits << position & mask


_OPERATIONS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "min": min, "max": max},
    **{"shl": operator.lshift, "shr": operator.rshift, "sqrt": np.sqrt, "fma": cuda.fma},
    **{"div": _quotient, "rem": lambda a, b: a - b * _quotient(a, b), "bfi": _insert_bits},
    "rcp": lambda a: _quotient(1.0, a),
    "mad": lambda a, b, c: a * b + c,
    "bfe": lambda a, position, length: a >> position & (1 << length) - 1,
    "selp": lambda a, b, condition: a if condition else b,
    "mov": lambda a: a,
    "cvta": lambda a: a,
}


def _width(kind):
    return 1 if kind == "pred" else int(kind[1:])


def _decoder(kind):
    if kind in _FLOATS:
        unpack, pack = struct.Struct(_FLOATS[kind][0]).unpack, struct.Struct(_FLOATS[kind][1]).pack
        return lambda bits: unpack(pack(bits))[0]
    mask, sign = (1 << _width(kind)) - 1, (kind[0] == "s") << _width(kind) - 1
    return lambda bits: (bits & mask ^ sign) - sign


def _encoder(kind):
    if kind in _FLOATS:
        pack, unpack = struct.Struct(_FLOATS[kind][0]).pack, struct.Struct(_FLOATS[kind][1]).unpack
        return lambda value: unpack(pack(value))[0]
    return _decoder(kind)  # a negative value stays negative, which extends its sign


class _Registers(dict):
    def __missing__(self, name):
        if name in _SPECIAL:
            return getattr(cuda, _SPECIAL[name]).x
        if name.startswith("%"):
            return 0xBAD  # the compiler copies undefined values freely
        return int(name[2:], 16) if name[:2] in ("0d", "0f") else int(name.rstrip("U"), 0)


class Kernel:
    """A kernel body for `simulator.launch`."""

    def __init__(self, ptx):
        ptx = re.sub(r"//.*", "", ptx)
        self.shared = re.findall(r"\.shared \.align \d+ \.b8 (\w+)\[(\d+)\]", ptx)
        header, body = re.search(r"\.entry \w+\((.*?)\).*?\n\{(.*?)\n\}", ptx, re.S).groups()
        self.parameters = re.findall(r"\.param \.(\w+) .*?(\w+),?\n", header)
        self.labels, self.steps = {}, []
        for line in re.sub(r"^\s*[{}]\s*$", "", body, flags=re.M).replace(":\n", ":;").split(";"):
            line = line.strip()
            if line.endswith(":"):
                self.labels[line[:-1]] = len(self.steps)
            elif line and not line.startswith("."):
                guard = re.match(r"(?:@(!?)(\S+)\s+)?(\S+)(.*)", line, re.S)
                negated, predicate, opcode, operands = guard.groups()
                step = self._step(*opcode.split("."), at=re.findall(r"[^\s,{}\[\]]+", operands))
                self.steps.append((predicate, not negated, step))

    def __call__(self, *arguments):
        registers, position = _Registers(), 0
        registers["pointers"] = [a for a in arguments if isinstance(a, simulator.Pointer)]
        for (kind, name), value in zip(self.parameters, arguments, strict=True):
            registers[name] = _encoder(kind)(getattr(value, "address", value))
        for index, (name, _) in enumerate(self.shared):
            registers[name] = (index + 1) * _SHARED_SPACING
        while position is not None:
            predicate, wanted, step = self.steps[position]
            position += 1
            if predicate is None or registers[predicate] & 1 == wanted:
                target = step(registers)
                position = position if target is None else self.labels.get(target)

    def _step(self, name, *modifiers, at):
        """A function of the registers, which returns the label to jump to, if any."""
        if name in ("bra", "ret"):
            return lambda _: at[0] if at else "the end"
        if name in ("bar", "barrier"):
            return lambda _: cuda.syncthreads()
        if name in ("ld", "st"):
            return self._access(name, modifiers, at)
        kind, results, function = modifiers[-1], at[:1], _OPERATIONS.get(name)
        sources, result = [kind] * (len(at) - 1), kind
        if name == "setp":
            function, result = _COMPARISONS[modifiers[0]], "pred"
        elif name == "cvt":
            result = modifiers[-2]
            function = float if result in _FLOATS else lambda a: int(a) if math.isfinite(a) else 0
        elif name == "selp":
            sources[2] = "pred"
        elif name in ("shl", "shr"):
            sources[1] = "u32"
        elif "wide" in modifiers:
            result = f"{kind[0]}{2 * _width(kind)}"
            sources[2:] = [result] * (name == "mad")
        elif "hi" in modifiers:
            function = lambda a, b: a * b >> _width(kind)  # noqa: E731
        elif name == "shfl" and modifiers[1] == "bfly":
            results, at = at[0].split("|")[:1], at
            function = lambda a, by, _, mask: cuda.shfl_xor_sync(mask, a, by)  # noqa: E731
        elif name == "vote" and modifiers[1] == "ballot":
            sources[0], function = "pred", lambda vote, mask: cuda.ballot_sync(mask, vote)
        elif name == "mma":
            results, sources, function = at[:2], sources[1:], simulator.multiply_tiles
        elif name == "mov" and len(at) == 3 and re.match(r"%(rd|fd)", at[0]):
            sources, function = ["b32"] * 2, lambda low, high: high << 32 | low
        elif name == "mov" and len(at) == 3:
            results, sources, result, function = at[:2], [kind], "b32", lambda a: (a, a >> 32)
        if function is None:
            raise NotImplementedError(f"the simulator does not know {name}.{'.'.join(modifiers)}")
        inputs = list(zip(map(_decoder, sources), at[len(results) :], strict=True))
        encode, first = _encoder(result), results[0]

        def step(registers):
            value = function(*[decode(registers[source]) for decode, source in inputs])
            if type(value) is tuple:
                registers.update(zip(results, map(encode, value), strict=True))
            else:
                registers[first] = encode(value)

        return step

    def _access(self, name, modifiers, at):
        space, kind = modifiers[0], modifiers[-1]
        place, *values = at if name == "st" else [at[-1], *at[:-1]]
        base, _, offset = place.partition("+")
        size, offset = _width(kind) // 8, int(offset or 0)
        if space == "param":
            return lambda registers: registers.update({values[0]: registers[base]})

        def step(registers):
            start = registers[base] + offset
            for index, value in enumerate(values):
                address = self._locate(registers, space, start + index * size, size)
                if name == "st":
                    bits = registers[value] & (1 << 8 * size) - 1
                    ctypes.memmove(address, bits.to_bytes(size, "little"), size)
                else:
                    stored = ctypes.string_at(address, size)
                    registers[value] = int.from_bytes(stored, "little", signed=kind[0] == "s")

        return step

    def _locate(self, registers, space, address, size):
        if space == "shared":
            index, offset = divmod(address % (1 << 32), _SHARED_SPACING)
            name, length = self.shared[index - 1]
            arrays = simulator.current().block.shared
            if name not in arrays:
                arrays[name] = np.full(int(length), 0xFF, np.uint8)
            if offset + size <= int(length):
                return arrays[name].ctypes.data + offset
        else:
            address %= 1 << 64
            for pointer in registers["pointers"]:
                element, misaligned = divmod(address - pointer.address, pointer.itemsize)
                if element in pointer.offsets and not misaligned and size == pointer.itemsize:
                    return address
        raise KernelError(f"{size} bytes of {space} memory at {address:#x} are out of bounds")
