"""CuPy's devices, streams, events and memory pool, and a count of what they are asked to do.

Work is done at once. So that a missing wait still shows, a stream delivers a download only when it
is waited for, and then checks that the host has not touched the source of a pinned upload.
"""

import collections
import ctypes
import threading
import weakref

import numpy as np

DEVICE_COUNT = 2
ATTRIBUTES = {
    "MultiProcessorCount": 2,  # keeps grids that are sized by it quick to simulate
    "MaxThreadsPerBlock": 1024,
    "MaxThreadsPerMultiProcessor": 2048,
    "MaxSharedMemoryPerBlock": 48 * 1024,
    "SingleToDoublePrecisionPerfRatio": 2,
    "WarpSize": 32,
}
MEMORY_BYTES = 1 << 30
IDLE = False  # whether kernels are only counted, so that sizes can be real ones

counts = collections.Counter()
_pinned_allocations = weakref.WeakValueDictionary()
_streams = weakref.WeakValueDictionary()
_delivering = threading.Lock()


class _ThreadState(threading.local):
    def __init__(self):
        self.devices, self.streams = [0], []


_state = _ThreadState()


def count(what, times=1):
    counts[what] += int(times)


class OutOfMemoryError(MemoryError):
    pass


class Pool:
    """The bytes of the arrays that are alive, the most there have been, and a cap on them."""

    def __init__(self):
        self.used = self.peak = self.limit = 0

    def allocate(self, values):
        if self.limit and self.used + values.nbytes > self.limit:
            raise OutOfMemoryError(f"Out of memory allocating {values.nbytes:,} bytes")
        self.used += values.nbytes
        self.peak = max(self.peak, self.used)
        weakref.finalize(values, self._free, values.nbytes)

    def _free(self, size):
        self.used -= size

    def used_bytes(self):
        return self.used

    def set_limit(self, size=None):
        self.limit = size

    def free_all_blocks(self):
        pass


POOL = Pool()


class Device:
    compute_capability = "90"
    attributes = ATTRIBUTES
    mem_info = (MEMORY_BYTES, MEMORY_BYTES)

    def __init__(self, device=None):
        self.id = _state.devices[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        _state.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        _state.devices.pop()

    def use(self):
        _state.devices[-1] = self.id

    def synchronize(self):
        for reference in _streams.valuerefs():
            if stream := reference():
                stream.synchronize()


class _Upload:
    def __init__(self, source):
        self.source, self.snapshot = source, source.copy()
        self.lock = threading.Lock()

    def finish(self):
        with self.lock:
            source, snapshot, self.source, self.snapshot = self.source, self.snapshot, None, None
            if source is not None and not np.array_equal(source, snapshot):
                raise AssertionError("a pinned buffer was overwritten before its copy was awaited")


class Event:
    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.uploads = []

    def record(self, stream=None):
        self.uploads = list((stream or get_current_stream()).uploads)

    def synchronize(self):
        count("waits")
        for upload in self.uploads:
            upload.finish()


class Stream:
    done = True

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr, self.uploads, self.downloads = 0 if null else id(self), [], collections.deque()
        _streams[self.ptr] = self

    def __enter__(self):
        _state.streams.append(self)
        return self

    def __exit__(self, *exception):
        _state.streams.pop()

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.uploads += [upload for upload in event.uploads if upload.source is not None]

    def synchronize(self):
        self.record().synchronize()
        with _delivering:
            while self.downloads:
                values, out = self.downloads.popleft()
                out[...] = values

    def download(self, values, out):
        self.downloads.append((values, out))

    def note_upload(self, address, size):
        source = _find(_pinned_allocations, address, size)
        if source is not None:
            self.uploads.append(_Upload(source))


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    return _state.streams[-1] if _state.streams else Stream.null


def alloc_pinned_memory(size):
    memory = (ctypes.c_char * size)()  # like CuPy's, it has the buffer protocol and `ptr`
    memory.ptr = ctypes.addressof(memory)
    _pinned_allocations[memory.ptr] = memory
    return memory


def empty_pinned(shape, dtype=float, order="C"):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, alloc_pinned_memory(size), order=order)


def _find(allocations, address, size):
    """The bytes at `address`, if they lie within one of the allocations."""
    for reference in allocations.valuerefs():
        if (allocation := reference()) is not None:
            memory = np.asarray(allocation).ravel("K").view(np.uint8)
            offset = address - memory.ctypes.data
            if 0 <= offset <= memory.size - size:
                return memory[offset : offset + size]
    return None


class CUDARuntimeError(RuntimeError):
    pass


CUDA = {
    item.__name__: item for item in (Device, Event, Stream, get_current_stream, alloc_pinned_memory)
}
RUNTIME = {
    "CUDARuntimeError": CUDARuntimeError,
    "getDevice": lambda: Device().id,
    "setDevice": lambda device: Device(device).use(),
    "getDeviceCount": lambda: DEVICE_COUNT,
    "getDeviceProperties": lambda device: {"name": b"Simulated GPU"},
    "deviceSynchronize": lambda: Device().synchronize(),
    "memGetInfo": lambda: Device.mem_info,
    "is_hip": False,
}
