"""Large host arrays reach the card through pinned buffers, whatever their layout."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

VALUES = np.arange(3 * 50 * 7.0).reshape(3, 50, 7)
LAYOUTS = {
    "contiguous": VALUES,
    "fortran": np.asfortranarray(VALUES),
    "strided": VALUES[::-1, ::2, 1:],
    "long rows": VALUES.reshape(2, -1),
    "broadcast": np.broadcast_to(VALUES[:1], VALUES.shape),
    "big-endian": VALUES.astype(">i4"),
    "boolean": VALUES % 3 == 0,
}


@pytest.fixture
def pinned(cupy, monkeypatch):
    from gpulsq.libraries import pinned

    for name, size in {"SMALLEST_BYTES": 64, "TURN_BYTES": 200, "BUFFER_BYTES": 1000}.items():
        monkeypatch.setattr(pinned, name, size)
    pinned._idle_buffers.cache_clear()
    yield pinned
    pinned._idle_buffers.cache_clear()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_arrives_unchanged(pinned, layout):
    array = LAYOUTS[layout]
    on_device = pinned.upload(array)
    np.testing.assert_array_equal(on_device.get(), array)
    assert on_device.flags.f_contiguous == (layout == "fortran")


def test_buffers_are_reused_but_not_by_another_process(pinned, cupy, monkeypatch):
    allocate, sizes = cupy.cuda.alloc_pinned_memory, []
    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", lambda n: sizes.append(n) or allocate(n))
    for _ in range(3):
        pinned.upload(VALUES)
    assert len(sizes) == 2
    with monkeypatch.context() as forked:
        forked.setattr("os.getpid", lambda: -1)
        pinned.upload(VALUES)
    assert len(sizes) == 4


def test_threads_do_not_mix_their_data(pinned, cupy):
    def round_trip(offset):
        with cupy.cuda.Stream(non_blocking=True):
            return pinned.upload(VALUES + offset).get() - offset

    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(round_trip, range(12)):
            np.testing.assert_array_equal(values, VALUES)
