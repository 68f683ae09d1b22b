"""The simulated GPU is as strict as a real one, and kernels compile and cache without either."""

import enum
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import array_api_compat
import numpy as np
import pytest
from harness import needs_compiler
from standin import KernelError, cost, installed, simulator

from gpulsq.kernels.cuda import compiler
from gpulsq.kernels.cuda.compiler import KernelSource
from gpulsq.kernels.cuda.kernel import Kernel
from gpulsq.kernels.cuda.trace import ALL_LANES, MMA, Exact


@pytest.fixture
def cp():
    with installed() as cupy:
        yield cupy


def tile_product(toolkit, scale):
    """c += scale * a @ b for row-major 8 x 4, 4 x 8 and 8 x 8, then totals = c's row sums."""
    cuda, experimental = toolkit.cuda, toolkit.experimental

    def multiply(a, b, c, totals):
        lane = cuda.threadIdx.x
        group, member = lane // 4, lane % 4
        left, right = experimental.inline_ptx(
            MMA, "=d", np.float64, "=d", np.float64,
            "d", scale * a[4 * group + member], "d", b[8 * member + group],
            "d", c[8 * group + 2 * member], "d", c[8 * group + 2 * member + 1],
        )  # fmt: skip
        c[8 * group + 2 * member] = left
        c[8 * group + 2 * member + 1] = right
        total = left + right
        for distance in (1, 2):
            total += cuda.shfl_xor_sync(ALL_LANES, total, distance)
        totals[lane % 8] = cuda.shfl_sync(ALL_LANES, total, 4 * (lane % 8))

    return KernelSource(multiply, ["float64*"] * 4)


def test_matrix_instruction_and_shuffles(cp):
    rng = np.random.default_rng(0)
    a, b, c = (rng.normal(size=shape) for shape in [(8, 4), (4, 8), (8, 8)])
    arguments = (*map(cp.asarray, (a, b, c)), cp.empty(8))
    compiler.load(tile_product, (2.0,))((1,), (32,), arguments)
    np.testing.assert_allclose(arguments[2].get(), c + 2 * a @ b, atol=1e-14)
    np.testing.assert_allclose(arguments[3].get(), (c + 2 * a @ b).sum(axis=1), atol=1e-14)
    assert [launch.specialisation for launch in cp.launches] == [(2.0,)]


def test_a_launch_checks_its_arguments(cp):
    kernel, good = compiler.load(tile_product, (1.0,)), cp.zeros(64)
    with pytest.raises(KernelError, match="given float32"):
        kernel((1,), (32,), (good.astype(np.float32), good, good, good))
    with pytest.raises(TypeError, match="device arrays"):
        kernel((1,), (32,), (good.get(), good, good, good))
    with pytest.raises(KernelError, match="diverge"):
        kernel((1,), (16,), (good, good, good, good))


cuda = simulator.TOOLKIT.cuda


@pytest.mark.parametrize(
    ("view", "inside", "outside"),
    [
        (np.s_[2:5], {0: 2, 2: 4}, [-1, 3]),
        (np.s_[::2], {2: 2, 6: 6}, [1, 7]),
        (np.s_[5:2:-1], {0: 5, -2: 3}, [1, -3]),
        (np.s_[:0], {}, [0]),
    ],
)
def test_pointers_reach_only_their_view(view, inside, outside):
    def read(source, offset, out):
        out[0] = source[offset]

    source, out = np.arange(8.0)[view], np.zeros(1)
    for offset, value in inside.items():
        simulator.launch(read, (1,), (1,), (source, offset, out))
        assert out[0] == value
    for offset in outside:
        with pytest.raises(KernelError, match="out of bounds"):
            simulator.launch(read, (1,), (1,), (source, offset, out))


def reads_unwritten(out):
    out[0] = cuda.local.array(2, np.float64)[1]


def overruns_local(out):
    cuda.local.array((2, 2), np.float64)[0, 2] = 0.0


def shuffles_in_two_branches(out):
    if cuda.laneid < 16:
        cuda.shfl_xor_sync(ALL_LANES, 1.0, 1)
    else:
        cuda.shfl_xor_sync(ALL_LANES, 2.0, 1)


def leaves_before_shuffle(out):
    if cuda.laneid:
        cuda.shfl_xor_sync(ALL_LANES, 1.0, 1)


def threads_collide(out):
    out[0] = cuda.threadIdx.x


def blocks_collide(out):
    out[0] = cuda.blockIdx.x


def omits_barrier(out):
    shared = cuda.shared.array(64, np.float64)
    shared[cuda.threadIdx.x] = 1.0
    out[0] = shared[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (reads_unwritten, "before it was written"),
        (overruns_local, "out of bounds"),
        (shuffles_in_two_branches, "diverge"),
        (leaves_before_shuffle, "diverge"),
        (threads_collide, "race"),
        (blocks_collide, "race"),
        (omits_barrier, "race"),
    ],
)
def test_undefined_behaviour_is_an_error(body, message):
    with pytest.raises(KernelError, match=message):
        simulator.launch(body, (2,), (64,), (np.zeros(1),))


def test_a_barrier_publishes_shared_memory():
    def reverse_each_block(values):
        shared = cuda.shared.array(64, np.float64)
        i = 64 * cuda.blockIdx.x + cuda.threadIdx.x
        shared[cuda.threadIdx.x] = values[i]
        cuda.syncthreads()
        values[i] = shared[63 - cuda.threadIdx.x]

    values = np.arange(128.0).reshape(2, 64)
    expected = values[:, ::-1].copy()
    simulator.launch(reverse_each_block, (2,), (64,), (values,))
    np.testing.assert_array_equal(values, expected)


@Kernel
def multiply_exactly(program, a, b, out):
    program.exact = True
    out[0], out[1] = Exact.two_product(a, b)
    out[2] = a * b - 1


def test_fma_is_exact(cp):
    out = cp.empty(3)
    multiply_exactly(1, 1, 0.1, 0.7, out)
    assert sum(map(Fraction, out.get()[:2])) == Fraction(0.1) * Fraction(0.7)


@needs_compiler
def test_exact_products_are_not_fused():
    with installed(compiled=True) as cp:
        multiply_exactly(1, 1, 0.1, 0.7, cp.empty(3))
    ptx = cp.launches[0].compiled.ptx
    assert (ptx.count("fma.rn.f64"), ptx.count("mul.rn.f64"), ptx.count("add.rn.f64")) == (1, 1, 1)


@needs_compiler
def test_compiled_code_is_held_to_its_bounds():
    with installed(compiled=True) as cp, pytest.raises(KernelError, match="out of bounds"):
        multiply_exactly(1, 1, 0.1, 0.7, cp.empty(3)[:2])


def test_python_cannot_branch_on_a_device_value(cp):
    with pytest.raises(TypeError, match="cannot branch"):
        Kernel(lambda program, x: 1.0 if x > 0 else 2.0)(1, 1, 0.5)


@needs_compiler
@pytest.mark.parametrize("major", [8, 9])
def test_a_cached_cubin_needs_no_compiler(major, tmp_path, monkeypatch):
    monkeypatch.setenv("GPULSQ_CACHE_DIR", str(tmp_path))
    image = compiler.cubin(tile_product, (1.0,), (major, 0))
    assert image.startswith(b"\x7fELF")
    assert f"-arch sm_{major}0".encode() in image
    script = (
        "import sys, test_standin as t; sys.modules['numba_cuda_mlir'] = None;"
        f"print(t.compiler.cubin(t.tile_product, (1.0,), ({major}, 0)).hex())"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)
    assert bytes.fromhex(output.decode()) == image


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The requests that miss an empty cache."""
    requests = []

    def build(*request):
        requests.append(request)
        return compiler.Compiled(repr(request[1:]).encode(), ptx="")

    monkeypatch.setenv("GPULSQ_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "build", build)
    return requests


def test_each_kernel_is_built_once(builds, monkeypatch):
    factories = (tile_product, multiply_exactly.factory)
    requests = [(f, (n,), (m, 0)) for f in factories for n in (1, 2) for m in (8, 9)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda request: compiler.cubin(*request), requests * 4))
    assert len(builds) == len(requests)
    monkeypatch.setattr(compiler, "_environment", lambda: "edited")
    compiler.cubin(*requests[0])
    assert len(builds) == len(requests) + 1


def test_a_damaged_or_unwritable_cache_costs_only_time(builds, monkeypatch):
    image = compiler.cubin(tile_product, (1.0,), (9, 0))
    [path] = compiler.cache_directory().iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert compiler.cubin(tile_product, (1.0,), (9, 0)) == image
    monkeypatch.setenv("GPULSQ_CACHE_DIR", str(path))  # a file, so nothing can go under it
    assert compiler.cubin(tile_product, (1.0,), (9, 0)) == image
    assert len(builds) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_compile(builds):
    child = multiprocessing.get_context("fork").Process(
        target=compiler.cubin, args=(tile_product, (1.0,), (9, 0)), daemon=True
    )
    child.start()
    child.join(timeout=60)
    assert child.exitcode == 0


def test_kernels_are_loaded_per_device(cp):
    compiler.load(tile_product, (1.0,))
    with cp.cuda.Device(1):
        compiler.load(tile_product, (1.0,))
    assert [device for *_, device in compiler._loaded] == [0, 1]


def test_host_and_device_arrays_do_not_mix(cp):
    device, host = cp.ones(3), np.ones(3)
    for mix in [
        lambda: np.asarray(device),
        lambda: device + host,
        lambda: host * device,
        lambda: host @ device,
        lambda: cp.concatenate([device, host]),
        lambda: cp.where(device > 0, device, host),
    ]:
        with pytest.raises(TypeError):
            mix()
    assert isinstance(np.float64(2) * device.sum() + device[0], cp.ndarray)


@pytest.mark.parametrize(
    "call",
    [
        lambda cp, a: a == enum.IntEnum("Code", "ONE").ONE,
        lambda cp, a: cp.where(a > 0, enum.IntEnum("Code", "ONE").ONE, a),
        lambda cp, a: a + [1.0, 2.0, 3.0],  # noqa: RUF005
        lambda cp, a: cp.concatenate([a, [1.0]]),
        lambda cp, a: cp.max(a, initial=0),
        lambda cp, a: a.take(a.astype(int), mode="clip"),
        lambda cp, a: float(a[:1]),
        lambda cp, a: a.flags.writeable,
        lambda cp, a: cp.empty(3, ">f8"),
    ],
)
def test_what_cupy_refuses_is_refused(cp, call):
    with pytest.raises((TypeError, AttributeError, ValueError)):
        call(cp, cp.ones(3))


def test_work_needs_the_device_of_its_arrays(cp):
    with cp.cuda.Device(1):
        other = cp.ones(64)
    assert other[1:].reshape(7, 9).T.device.id == 1 and other.get().sum() == 64
    assert cp.asarray(other).device.id == 0
    with pytest.raises(ValueError, match="different from the current device"):
        other + 1
    with pytest.raises(KernelError, match="memory of <CUDA Device 1>"):
        compiler.load(tile_product, (1.0,))((1,), (32,), (other,) * 4)


def test_launches_waits_and_memory_are_counted(cp):
    a = cp.ones((10, 10))
    assert cost(lambda: a[1:].T.reshape(10, 9)) == {}
    assert cost(lambda: cp.concatenate([a + 1, a])) == {"launches": 3, "peak bytes": 2400}
    assert cost(lambda: bool(a.any()))["waits"] == cost(lambda: a[a > 0])["waits"] == 1


def test_a_download_arrives_only_when_it_is_awaited(cp):
    out = np.zeros(3)
    cp.ones(3).get(out=out, blocking=False)
    assert not out.any()
    cp.cuda.get_current_stream().synchronize()
    assert out.all()


def test_array_api_compat_takes_it_for_cupy(cp):
    xp = array_api_compat.array_namespace(cp.ones(1))
    assert xp.__name__ == "array_api_compat.cupy"
    a = xp.stack([4 * xp.eye(2), -xp.eye(2)])
    assert array_api_compat.is_cupy_array(a)
    assert array_api_compat.device(a) == cp.cuda.Device(0)
    lower = xp.linalg.cholesky(a)
    np.testing.assert_array_equal(lower[0].get(), 2 * np.eye(2))
    assert xp.all(xp.isfinite(lower))  # the failure is not flagged
    assert xp.linalg.qr(a).R.shape == xp.linalg.svd(a).U.shape == (2, 2, 2)
    assert xp.vecdot(a, xp.clip(a, min=0.0)).tolist() == [[16, 16], [0, 0]]


@pytest.mark.parametrize("waits", [True, False])
def test_a_pinned_buffer_is_busy_until_its_copy_is_awaited(cp, waits):
    stream, device = cp.cuda.Stream(non_blocking=True), cp.empty(4)
    host = np.frombuffer(cp.cuda.alloc_pinned_memory(32), np.float64, 4)
    host[:] = 1
    device.set(host, stream)
    if waits:
        stream.record().synchronize()
    host[:] = 2
    if waits:
        assert device.get(stream).tolist() == [1] * 4
    else:
        with pytest.raises(AssertionError, match="overwritten"):
            stream.synchronize()


def test_it_leaves_nothing_behind():
    before, build = sys.modules.get("cupy"), compiler.build
    for _ in range(2):
        with installed() as cupy:
            from array_api_compat import cupy as xp

            assert array_api_compat.is_cupy_array(xp.ones(1))
            assert sys.modules["cupy"] is cupy
        assert sys.modules.get("cupy") is before
        assert compiler.build is build
