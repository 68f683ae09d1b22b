"""Read-only installs, damaged caches, forks and CPU quotas."""

import math

import pytest
from test_process import python

from gpulsq.libraries.threads import cpu_quota

SUMS = """
import numpy, gpulsq, numba.core.compiler as compiler
compiled, compile_extra = [], compiler.compile_extra
compiler.compile_extra = lambda *a, **k: compiled.append(1) or compile_extra(*a, **k)
x = numpy.arange(3e5)
result = gpulsq.fit(x, numpy.sin(x))
print(result.engine, bool(compiled))
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"


def test_the_cache_of_kernels_costs_only_time(tmp_path):
    cache = tmp_path / "cache"

    def run(code):
        return python(code, NUMBA_CACHE_DIR=str(cache)).split()

    assert run(SUMS) == ["kernel", "True"]
    assert run(FULL_DISK + SUMS) == ["kernel", "False"]
    damaged = max(cache.rglob("*.nbc"), key=lambda path: path.name)
    damaged.write_bytes(damaged.read_bytes()[:-9] + b"\xff" * 9)
    assert run(FULL_DISK + SUMS) == ["kernel", "True"]
    assert len([path for path in cache.rglob("*") if path.is_file()]) == len(
        list(cache.rglob("*.nbc"))
    )


def test_a_child_forked_while_another_thread_computes_an_attribute():
    code = """
import os, signal, threading, gpulsq
from gpulsq.results import inference
inside, leave, rank = threading.Event(), threading.Event(), inference.rank
inference.rank = lambda *arguments: (inside.set(), leave.wait(), rank(*arguments))[-1]
threading.Thread(target=lambda: gpulsq.fit([1, 2, 4], [1, 2, 3]).rank).start()
inside.wait()
if not os.fork():
    signal.alarm(20)
    inference.rank = rank
    os._exit(int(gpulsq.fit([1, 2, 4], [1, 2, 3]).rank))
leave.set()
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(code).strip() == "2"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({}, math.inf),
    ],
)
def test_the_cpu_quota_of_a_container(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores
