"""Off the fast path: hard data, other layouts, memory, start-up, and growth with size."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import gpulsq
from benchmarks import libraries
from benchmarks.case import BASELINE, LIBRARY, Case, Contest, Peer, at_most, faster, within
from benchmarks.meters import extra_memory
from benchmarks.problems import Problem, generate, scaled
from benchmarks.startup import first_fit_ms
from benchmarks.suites import speed
from benchmarks.suites.interfaces import accumulate, through_dask
from benchmarks.suites.speed import K, M, contest, sized

SHAPES = {
    "tall 4M x 8": {"rows": 4 * M, "columns": 8},
    "tall 1M x 32": {"rows": M, "columns": 32},
    "batch 100k of 64 x 8": {"batch": 100 * K, "rows": 64, "columns": 8},
}
TALL = ("tall 4M x 8", "tall 1M x 32")

LAYOUTS = {
    "Fortran order": lambda X, y: Problem(np.asfortranarray(X), y),
    "pandas frame": lambda X, y: Problem(pd.DataFrame(X).add_prefix("x"), pd.Series(y)),
    "Polars frame": lambda X, y: Problem(pl.DataFrame(np.asfortranarray(X)), pl.Series(y)),
    "every second row": lambda X, y: Problem(np.repeat(X, 2, axis=0)[::2], y),
    "every second column": lambda X, y: Problem(np.repeat(X, 2, axis=1)[:, ::2], y),
}
# Cache lines read, over the plain case's. A row that straddles lines touches one more.
LINES_READ = {
    ("every second row", 8): 2,
    ("every second row", 32): 1.25,
    ("every second column", 8): 2,
    ("every second column", 32): 2,
}


def accurate_path(scale: float, **shape: Any) -> Contest:
    problem = sized(scale, **shape)
    return contest(problem, libraries.orthogonal(problem))


def variant(scale: float, kind: str, **shape: Any) -> Contest:
    plain = sized(scale, **shape)
    baseline = Peer(BASELINE, "plain case", plain.fit, read=None)
    if kind in LAYOUTS:
        return replace(contest(plain, [baseline]), ours=LAYOUTS[kind](plain.X, plain.y).fit)
    return contest(sized(scale, twist=kind, **shape), [baseline])


def streamed(scale: float, route: Any) -> Contest:
    problem = generate(scaled(10 * M, scale), 4)
    return replace(contest(problem, []), ours=partial(route, problem))


def tenfold(scale: float, build: Any) -> Contest:
    tenth = Peer(BASELINE, "a tenth of the rows", build(scale / 10).ours, read=None)
    return replace(build(scale), peers=[tenth])


def memory(scale: float, build: Any) -> Contest:
    return replace(build(scale), peers=[], floor_ms=None, meter=extra_memory, unit="MiB")


def window_size(scale: float, window: int) -> Contest:
    usual = Peer(BASELINE, "window 60", speed.rolling(scale, False, M).ours, read=None)
    return replace(speed.rolling(scale, False, M, window), peers=[usual])


def startup(scale: float, large: bool, warm_disk: bool) -> Contest:
    rows = scaled(4 * M, scale) if large else K
    measure = partial(first_fit_ms, rows, warm_disk, with_import=not large)
    return Contest(f"{rows:,} x 8", lambda: None, None, meter=lambda _: (measure(), None))


GROWING = {
    "groups": partial(speed.groups, gpu=False, rows=10 * M),
    "rolling": partial(speed.rolling, gpu=False, rows=5 * M),
    "Accumulator": partial(streamed, route=accumulate),
    "Dask": partial(streamed, route=through_dask),
}
MEMORY = {
    "tall": partial(streamed, route=lambda problem: gpulsq.fit(problem.X, problem.y)),
    "collinear": partial(accurate_path, twist="collinear", rows=2 * M, columns=32),
    "polynomial": partial(accurate_path, rows=4 * M, columns=4, degree=5),
    "batch": partial(accurate_path, batch=100 * K, rows=64, columns=8),
    "gaps": partial(accurate_path, targets=200 * K, **speed.GAPS),
    "Polars frame": partial(variant, kind="Polars frame", rows=2 * M, columns=32),
    "float32": partial(variant, kind="float32", rows=2 * M, columns=32),
    **GROWING,
}

STARTS = [
    ("import and a small fit, empty caches", False, False, 1500),
    ("first large fit, empty caches", True, False, 5000),
    ("first large fit, warm caches", True, True, 1500),
]
QUESTIONS = {
    "What does hard data cost?": [
        Case(
            f"{twist}, {name}", partial(accurate_path, twist=twist, **shape), (faster(2, LIBRARY),)
        )
        for twist in ("collinear", "exact")
        for name, shape in SHAPES.items()
    ],
    "Do layout and dtype matter?": [
        Case(
            f"{kind}, {name}",
            partial(variant, kind=kind, **SHAPES[name]),
            (within(1.5 * LINES_READ.get((kind, SHAPES[name]["columns"]), 1)),),
        )
        for kind in (*LAYOUTS, "weights", "float32")
        for name in TALL
    ],
    "How does the time grow?": [
        # Linear growth, with a fifth to spare for falling out of the cache.
        *(
            Case(f"10x the rows, {name}", partial(tenfold, build=build), (within(12),))
            for name, build in GROWING.items()
        ),
        *(
            Case(f"rolling window {window:,}", partial(window_size, window=window), (within(1.5),))
            for window in (20, K, 100 * K)
        ),
    ],
    "How much memory does it need beside the results?": [
        Case(name, partial(memory, build=build), (at_most(256, "MiB"),))
        for name, build in MEMORY.items()
    ],
    "How long is the first call?": [
        Case(name, partial(startup, large=large, warm_disk=warm), (at_most(limit),))
        for name, large, warm, limit in STARTS
    ],
}
CASES = [replace(case, question=question) for question, own in QUESTIONS.items() for case in own]
