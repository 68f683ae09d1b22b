"""One pool of threads for code that releases the GIL. Unlike OpenMP, it survives `fork`."""

import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any


@cache
def thread_count() -> int:
    """The cores that this process may use, or `GPULSQ_NUM_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, int(os.environ.get("GPULSQ_NUM_THREADS", min(cores or 1, cpu_quota()))))


def cpu_quota(root: Path = Path("/sys/fs/cgroup")) -> float:
    """How many cores' worth of time a container allows, rounded up; by cgroups v2 or v1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError):
            quota, period = " ".join((root / name).read_text() for name in names).split()
            return math.ceil(int(quota) / int(period)) if quota.isdigit() else math.inf
    return math.inf


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="gpulsq")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(
    work: Callable[[int, int], object], count: int, step: int, threads: int | None = None
) -> None:
    """Call `work(start, stop)` for each `step` of `range(count)`, on whichever thread is free."""
    if 0 < count <= step:
        work(0, count)
        return
    starts = itertools.count(0, step)
    stopped = False

    def take_turns() -> None:
        while not stopped and (start := next(starts)) < count:
            work(start, min(start + step, count))

    helpers = min(thread_count(), threads or count, -(-count // step)) - 1
    futures = [_pool().submit(take_turns) for _ in range(helpers)]
    try:
        take_turns()
    finally:
        # Also on Ctrl-C: no thread may still be writing once the caller's buffers are freed.
        stopped = True
        running = [future for future in futures if not future.cancel()]
        wait(running)
    for future in running:
        future.result()


def hold_across_fork(lock: Any) -> None:
    """Or a child that is forked while another thread has `lock` would inherit it held."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
