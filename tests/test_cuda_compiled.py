"""Every kernel compiles without a GPU, stays in registers, and its PTX gives the right answer."""

import re
import struct

import numpy as np
import pytest
import standin
from harness import cuda_kernels, host, needs_compiler

import gpulsq
from gpulsq.kernels.cuda import compiler

pytestmark = needs_compiler

CUDA_INFO = 0x70000000  # the type of the ELF sections that describe kernels


def calls():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2, 130, 10)), rng.normal(size=(2, 130))
    gappy, weights = np.where(y > 1.5, np.nan, y), rng.integers(0, 256, y.shape, np.uint8)
    counts = rng.integers(-99, 99, 30, np.int8)
    chain = np.tile(np.eye(26, 25) - np.eye(26, 25, k=-1), (5, 1))
    return [
        (gpulsq.fit_groups, (counts[::-1], gappy[0, :30], np.arange(30) % 3), {"missing": "drop"}),
        (gpulsq.fit, (X.astype("f4"), gappy), {"weights": weights, "missing": "drop"}),
        (gpulsq.fit, (rng.normal(size=(300, 18)), rng.normal(size=300)), {"cov": "HC2"}),
        (gpulsq.fit, (X[:, :40, :5], y[:, :40]), {"degree": 2}),
        (gpulsq.fit, (counts + np.int64(2**62), y[0, :30]), {"method": "extended"}),
        (gpulsq.fit, (X[0, :20, 0], y[0, :20]), {"method": "extended", "degree": 6}),
        (gpulsq.fit, (X[0, :12, [0, 1, 0]].T, y[0, :12]), {"method": "extended"}),
        (gpulsq.fit, (np.c_[X[0, :, :2], np.ones(130)], y[0]), {"intercept": False}),
        (gpulsq.fit, (chain, gappy.T), {"intercept": False, "missing": "drop"}),
        (gpulsq.fit_rolling, (X[0, :30, 0], y[0, :30], 8), {}),
        (
            gpulsq.fit_rolling,
            (X[0, :30, 0], y[0, :30], 20),
            {"halflife": 9, "on": np.arange(30) // 2 * 3 // 2},
        ),
        (gpulsq.fit, (X[:, :20, :1], y[:, :20]), {"loss": "bisquare"}),
        (gpulsq.fit, (X[:, :40, :5], y[:, :40]), {"degree": 2, "loss": "huber", "max_iter": 1}),
        (gpulsq.fit, (X[0, :20, :3], y[:, :20].T), {"bounds": (0, 1), "sum_to": 1}),
    ]


def frame_bytes(cubin):
    """The local memory of a thread, spills included, from the ELF's EIATTR_FRAME_SIZE entries."""
    table, entry_bytes, entries = struct.unpack_from("<Q10xHH", cubin, 0x28)
    sections = [
        struct.unpack_from("<4xI16xQQ", cubin, table + i * entry_bytes) for i in range(entries)
    ]
    info = b"".join(cubin[at : at + size] for kind, at, size in sections if kind == CUDA_INFO)
    sizes = re.findall(rb"\x04\x11\x08\x00....(....)", info, re.S)
    return max(int.from_bytes(size, "little") for size in sizes)


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
def test_compiled_kernels_are_right_and_stay_in_registers(monkeypatch):
    with standin.installed("90", compiled=True) as cupy:
        monkeypatch.setattr("gpulsq.kernels.cuda.plan.direct_window", lambda card: 8)
        monkeypatch.setattr("gpulsq.kernels.cuda.plan.MAX_SUMMED_TERMS", 24)
        monkeypatch.setattr("gpulsq.kernels.cuda.launch.MAX_SHARED_SIZE", 24)
        for call, (X, *arguments), options in calls():
            fit = call(cupy.asarray(X), *arguments, engine="kernel", **options)
            arguments = (X, *arguments)
            expected = call(*arguments, engine="array", **options)
            assert fit.method == expected.method
            rtol = 1e-14 if fit.method == "extended" else 1e-9
            names = ["params", "rss"] + ["stderr"] * ("bounds" not in options)
            for name in names + ["aic"] * ("loss" not in options):
                np.testing.assert_allclose(host(getattr(fit, name)), getattr(expected, name), rtol)
            if "stderr" in names:
                np.testing.assert_allclose(host(fit.pvalues), expected.pvalues, 1e-8)

    assert {launch.factory for launch in cupy.launches} == cuda_kernels()
    for launch in cupy.launches:
        assert_in_registers(launch.compiled, "90")
    smallest_last = sorted(cupy.launches, key=lambda launch: -len(launch.compiled.ptx))
    smallest = {launch.factory: launch.specialisation for launch in smallest_last}
    for factory, specialisation in smallest.items():
        assert_in_registers(compiler.build(factory, specialisation, (8, 0)), "80")


def assert_in_registers(compiled, capability):
    assert f"-arch sm_{capability}".encode() in compiled.cubin
    assert f".entry {compiler.entry_name(compiled.cubin)}(" in compiled.ptx
    assert ".local" not in compiled.ptx
    assert frame_bytes(compiled.cubin) == 0
