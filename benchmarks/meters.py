"""Measure one call: its warm time or its extra memory."""

import gc
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

Run = Callable[[], Any]
Meter = Callable[[Run], tuple[float, Any]]

REPEAT_SECONDS = 0.5
SLOW_SECONDS = 1.5


def best_time(run: Run) -> tuple[float, Any]:
    """The least of repeated times in ms, and the last answer. A slow call is timed once."""
    gc.collect()
    _let_idle_threads_settle()
    times: list[float] = []
    total = 0.0
    while total < REPEAT_SECONDS or (len(times) < 3 and total < SLOW_SECONDS):
        answer = None  # free the previous result off the clock
        start = time.perf_counter()
        answer = run()
        wait_until_ready(answer)
        times.append(time.perf_counter() - start)
        total += times[-1]
    return 1e3 * min(times), answer


def extra_memory(run: Run) -> tuple[float, Any]:
    """Peak MiB allocated through Python, NumPy and Numba, less what the answer keeps."""
    tracemalloc.start()
    try:
        answer = run()
        wait_until_ready(answer)
        gc.collect()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return (peak - kept) / 2**20, answer


def wait_until_ready(answer: Any) -> None:
    array = getattr(answer, "coef", answer)
    if hasattr(array, "block_until_ready"):
        array.block_until_ready()
    elif hasattr(array, "__cuda_array_interface__"):
        sys.modules["cupy"].cuda.Device().synchronize()


def _let_idle_threads_settle() -> None:
    # OpenBLAS's workers spin after a call, and would take cores from the next contender.
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return
