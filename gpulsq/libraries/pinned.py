"""Upload large host arrays through pinned buffers that several threads fill.

One thread cannot copy as fast as the link, and the card reads only pinned memory by itself. While
it reads one buffer, the next is filled.
"""

import os
from collections import deque
from collections.abc import Iterator
from functools import cache
from typing import Any

import cupy
import numpy as np

from .threads import in_parallel

SMALLEST_BYTES = 1 << 21  # below this, waking the threads costs more than it saves
BUFFER_BYTES = 1 << 25
TURN_BYTES = 1 << 20  # what one thread copies at a time


class _Buffer:
    def __init__(self) -> None:
        self.memory = cupy.cuda.alloc_pinned_memory(BUFFER_BYTES)
        self.sent: Any = None  # an event that follows the last copy out of it

    def send(self, block: np.ndarray, target: Any) -> None:
        if self.sent is not None:
            self.sent.synchronize()
        staged = np.ndarray(block.shape, target.dtype, self.memory)
        turns = list(_blocks(block.shape, TURN_BYTES // block.itemsize))
        in_parallel(lambda i, _: np.copyto(staged[turns[i]], block[turns[i]]), len(turns), 1)
        stream = cupy.cuda.get_current_stream()
        try:
            target.set(staged, stream=stream)
        finally:
            self.sent = stream.record()


def upload(array: np.ndarray) -> Any:
    """A copy on the current device and stream. `array` may be changed as soon as this returns."""
    if array.nbytes < SMALLEST_BYTES:
        return cupy.asarray(array)
    # The copy keeps the order in which the axes lie in memory, so that nothing is transposed.
    axes = np.argsort([-abs(stride) or -np.inf for stride in array.strides], kind="stable").tolist()
    array, idle = array.transpose(axes), _idle_buffers(os.getpid())
    result = cupy.empty(array.shape, array.dtype.newbyteorder("="))
    for index in _blocks(array.shape, BUFFER_BYTES // array.itemsize):
        try:
            buffer = idle.popleft()
        except IndexError:  # other threads hold them all
            buffer = _Buffer()
        try:
            buffer.send(array[index], result[index])
        finally:
            idle.append(buffer)
    return result.transpose(np.argsort(axes).tolist())


@cache
def _idle_buffers(process: int) -> deque[_Buffer]:
    """By process, because a forked child must neither use nor free its parent's."""
    return deque([_Buffer(), _Buffer()])


def _blocks(shape: tuple[int, ...], limit: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut a C-ordered array into contiguous blocks of at most `limit` values."""
    axis, inner = len(shape) - 1, 1
    while axis and inner * shape[axis] <= limit:
        axis, inner = axis - 1, inner * shape[axis]
    step = limit // inner
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))
