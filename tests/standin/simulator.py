"""Run a kernel's Python body on the CPU, one greenlet per thread.

A thread runs until it reaches a collective (shuffle, vote, matrix instruction, barrier), which
completes once all its members wait at that same place. What a GPU leaves undefined is an error.
"""

import ctypes
import ctypes.util
import itertools
import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import greenlet
import numpy as np

from gpulsq.kernels.cuda.compiler import Toolkit

WARP = 32
FULL_MASK = 0xFFFFFFFF
MAX_SHARED_BYTES = 48 * 1024
MMA = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64{%0,%1},{%2},{%3},{%4,%5};"


class KernelError(AssertionError):
    """The kernel did something that is undefined on a GPU."""


class Dim3(NamedTuple):
    x: int
    y: int = 1
    z: int = 1

    def indices(self):
        return [Dim3(*zyx[::-1]) for zyx in itertools.product(*map(range, self[::-1]))]


class Collective(NamedTuple):
    site: tuple
    mask: int | None  # None for the whole block
    combine: Callable  # {lane: operand} -> {lane: result}
    operand: object


class Thread(greenlet.greenlet):
    def __init__(self, body, arguments, block, number, index):
        super().__init__()
        self.body, self.arguments, self.block = body, arguments, block
        self.number, self.index, self.lane = number, index, number % WARP
        self.barriers = self.warp_barriers = 0
        self.waiting = None

    def run(self):
        with np.errstate(all="ignore"):
            self.body(*self.arguments)

    def advance(self, *result):
        try:
            self.waiting = self.switch(*result)
        except Exception as error:
            error.add_note(f"in {self}")
            raise

    def __str__(self):
        return f"thread {self.number} of block {tuple(self.block.index)}"


current = greenlet.getcurrent


class Write(NamedTuple):
    thread: Thread
    barriers: int
    warp_barriers: int
    value: object

    def races_with(self, thread):
        if self.thread is thread:
            return False
        if self.thread.block is not thread.block:
            return True
        same_warp = self.thread.number // WARP == thread.number // WARP
        synchronised_warp = same_warp and thread.warp_barriers > self.warp_barriers
        return not (thread.barriers > self.barriers or synchronised_warp)


class Memory:
    """Checked access to values that `locate` finds. `writes` holds each address's last write."""

    def __getitem__(self, index):
        position, address = self.locate(index)
        write = self.writes.get(address)
        if write is None and self.starts_undefined:
            raise KernelError(f"read of element {index} before it was written")
        if write is not None and write.races_with(current()):
            raise KernelError(f"race: read of element {index}, which {write.thread} writes")
        value = self.values[position]
        return value if self.is_real else value.item()  # device integers widen to 64 bits

    def __setitem__(self, index, value):
        position, address = self.locate(index)
        self.values[position] = value
        thread, stored, write = current(), self.values[position], self.writes.get(address)
        if write and write.races_with(thread) and write.value.tobytes() != stored.tobytes():
            raise KernelError(f"race: {write.thread} writes another value to element {index}")
        self.writes[address] = Write(thread, thread.barriers, thread.warp_barriers, stored)


class Array(Memory):
    """A local or shared array."""

    starts_undefined = True

    def __init__(self, shape, dtype):
        self.values, self.writes = np.empty(shape, dtype), {}
        self.shape, self.is_real = self.values.shape, self.values.dtype.kind == "f"

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        if len(self.shape) == 2 and type(index) is not tuple:
            return Row(self, index)
        return super().__getitem__(index)

    def locate(self, index):
        position = index if type(index) is tuple else (index,)
        for i, size in zip(position, self.shape, strict=True):
            if not 0 <= i < size:
                raise KernelError(f"index {index} is out of bounds for shape {self.shape}")
        return position, position


class Row:
    def __init__(self, array, row):
        self.array, self.row = array, row

    def __getitem__(self, index):
        return self.array[self.row, index]

    def __setitem__(self, index, value):
        self.array[self.row, index] = value


class Pointer(Memory):
    """The address of a view's first element. Only the view's own elements may be reached."""

    starts_undefined = False

    def __init__(self, view, writes):
        self.writes, self.is_real = writes, view.dtype.kind == "f"
        self.address, self.itemsize = view.ctypes.data, view.itemsize
        offsets = np.zeros((), np.int64)
        for size, stride in zip(view.shape, view.strides, strict=True):
            offsets = np.add.outer(offsets, np.arange(size) * (stride // view.itemsize))
        self.offsets = set(offsets.ravel().tolist())
        self.lowest = min(self.offsets, default=0)
        span = max(self.offsets, default=-1) - self.lowest + 1
        start = self.address + self.lowest * view.itemsize
        memory = (ctypes.c_char * (span * view.itemsize)).from_address(start)
        self.values = np.frombuffer(memory, view.dtype)

    def locate(self, index):
        if index not in self.offsets:
            raise KernelError(f"offset {index} is out of bounds of the array passed")
        return index - self.lowest, self.address + index * self.itemsize


def launch(body, grid, block, arguments):
    """Run `body` over the grid. NumPy arrays among the arguments become pointers."""
    grid, block, writes = Dim3(*grid), Dim3(*block), {}
    if min(*grid, *block) < 1 or math.prod(block) > 1024 or max(grid.y, grid.z) > 65535:
        raise KernelError(f"invalid launch of {grid} blocks of {block} threads")
    arguments = [Pointer(a, writes) if isinstance(a, np.ndarray) else a for a in arguments]
    for index in grid.indices():
        state = SimpleNamespace(index=index, shape=block, grid=grid, shared={})
        _run_block([Thread(body, arguments, state, *pair) for pair in enumerate(block.indices())])


def _run_block(threads):
    for thread in threads:
        thread.advance()
    while True:
        for first in range(0, len(threads), WARP):
            while _complete_collective(threads[first : first + WARP]):
                pass
        alive = [thread for thread in threads if thread.waiting]
        if not alive:
            return
        places = {(thread.waiting.site, thread.waiting.mask) for thread in alive}
        if len(places) > 1 or alive[0].waiting.mask is not None:
            lines = sorted({line for (_, line, _), _ in places})
            raise KernelError(f"threads diverge: {len(alive)} wait in vain at lines {lines}")
        for thread in alive:
            thread.barriers += 1
            thread.advance(None)


def _complete_collective(warp):
    for leader in warp:
        wanted = leader.waiting
        if wanted is None or wanted.mask is None:
            continue
        members = [thread for thread in warp if wanted.mask >> thread.lane & 1]
        if len(members) == wanted.mask.bit_count() and all(
            thread.waiting and thread.waiting[:2] == wanted[:2] for thread in members
        ):
            results = wanted.combine({thread.lane: thread.waiting.operand for thread in members})
            for thread in members:
                thread.advance(results[thread.lane])
            return True
    return False


def _call_site():
    frame = sys._getframe(1)
    while frame.f_globals is globals():
        frame = frame.f_back
    return frame.f_code, frame.f_lineno, frame.f_lasti


def _wait(mask, combine=dict, operand=None):
    thread = current()
    if mask is not None:
        mask = int(mask) & FULL_MASK
        if not mask >> thread.lane & 1:
            raise KernelError(f"lane {thread.lane} is not in its own mask {mask:#x}")
    return thread.parent.switch(Collective(_call_site(), mask, combine, operand))


def _shuffle(mask, value, source):
    def exchange(operands):
        if any(source not in operands for _, source in operands.values()):
            raise KernelError("shuffle from a lane outside the mask")
        return {lane: operands[source][0] for lane, (_, source) in operands.items()}

    return _wait(mask, exchange, (value, source if 0 <= source < WARP else current().lane))


def _ballot(mask, predicate):
    def count(votes):
        return dict.fromkeys(votes, sum(1 << lane for lane in votes if votes[lane]))

    return _wait(mask, count, predicate)


def _syncwarp(mask=FULL_MASK):
    _wait(mask)
    current().warp_barriers += 1


def _inline_ptx(instruction, *operands):
    if "".join(instruction.split()) != MMA or operands[::2] != ("=d", "=d", "d", "d", "d", "d"):
        raise NotImplementedError(f"the simulator does not know {instruction!r}")
    if not all(isinstance(value, float) for value in operands[5::2]):
        raise KernelError("the operands of the matrix instruction must be float64")
    return multiply_tiles(*operands[5::2])


def multiply_tiles(*operands):
    return _wait(FULL_MASK, _multiply_tiles, operands)


def _multiply_tiles(operands):
    # Lane l holds A[l // 4, l % 4], B[l % 4, l // 4] and two neighbours of row l // 4 of C.
    held = np.array([operands[lane] for lane in range(WARP)])
    a, b_transposed, c = held[:, 0].reshape(8, 4), held[:, 1].reshape(8, 4), held[:, 2:]
    with np.errstate(all="ignore"):
        product = (a[:, None] * b_transposed).sum(axis=-1)
        return dict(enumerate(map(tuple, c + product.reshape(WARP, 2))))


def _shared_array(shape, dtype):
    arrays, site = current().block.shared, _call_site()
    if site not in arrays:
        arrays[site] = Array(shape, dtype)
        total = sum(array.values.nbytes for array in arrays.values())
        if not arrays[site].values.size or total > MAX_SHARED_BYTES:
            raise KernelError(f"a block's shared arrays must be static and fit {MAX_SHARED_BYTES}")
    return arrays[site]


_c_fma = ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase").fma
_c_fma.argtypes, _c_fma.restype = [ctypes.c_double] * 3, ctypes.c_double

# Python's versions raise where a GPU returns NaN or infinity.
_IEEE = {name: getattr(np, name) for name in ("sqrt", "log", "log1p", "log2", "exp", "copysign")}
_math = SimpleNamespace(**vars(math) | _IEEE)


def _jit(**options):
    return lambda function: function


class _Cuda:
    threadIdx = property(lambda _: current().index)
    blockIdx = property(lambda _: current().block.index)
    blockDim = property(lambda _: current().block.shape)
    gridDim = property(lambda _: current().block.grid)
    laneid = property(lambda _: current().lane)
    local = SimpleNamespace(array=Array)
    shared = SimpleNamespace(array=_shared_array)
    jit = staticmethod(_jit)
    syncwarp = staticmethod(_syncwarp)
    ballot_sync = staticmethod(_ballot)

    def syncthreads(self):
        _wait(None)

    def shfl_sync(self, mask, value, lane):
        return _shuffle(mask, value, lane % WARP)

    def shfl_xor_sync(self, mask, value, distance):
        return _shuffle(mask, value, self.laneid ^ distance)

    def shfl_down_sync(self, mask, value, distance):
        return _shuffle(mask, value, self.laneid + distance)

    def shfl_up_sync(self, mask, value, distance):
        return _shuffle(mask, value, self.laneid - distance)

    def any_sync(self, mask, predicate):
        return _ballot(mask, predicate) != 0

    def all_sync(self, mask, predicate):
        return _ballot(mask, not predicate) == 0

    def fma(self, a, b, c):
        return np.float64(_c_fma(a, b, c))

    def selp(self, condition, chosen, otherwise):
        result = chosen if condition else otherwise
        return np.float64(result) if type(result) is float else result  # so that 1 / 0.0 is inf


TOOLKIT = Toolkit(
    cuda=_Cuda(),
    libdevice=SimpleNamespace(
        fma_rn=_Cuda().fma,
        dadd_rn=lambda a, b: np.float64(a) + np.float64(b),
        dmul_rn=lambda a, b: np.float64(a) * np.float64(b),
    ),
    experimental=SimpleNamespace(inline_ptx=_inline_ptx),
    math=_math,
)
