"""The main workloads, on the CPU and the GPU, with default settings."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import gpulsq
from benchmarks import by_hand, libraries
from benchmarks.case import (
    BASELINE,
    BY_HAND,
    LIBRARY,
    Case,
    Contest,
    Goal,
    Peer,
    at_most,
    faster,
    within,
)
from benchmarks.machine import floor_ms, link_ms, load_jax, namespace
from benchmarks.problems import Problem, generate, group_labels, scaled
from benchmarks.reference import solves, to_host
from benchmarks.suites.interfaces import jax_contest

K, M = 1000, 1_000_000


def contest(problem: Problem, peers: list[Peer], gpu: bool = False) -> Contest:
    """`fit` on a problem, checked, with its floor."""
    rows = problem.X.shape[-2]
    terms = problem.X.shape[-1] * problem.degree + 1
    shared_gram = problem.X.ndim == 2 and problem.missing == "raise"
    flops = rows * terms * (terms * (1 if shared_gram else problem.count) + 2 * problem.count)
    floor = floor_ms(problem.X.nbytes + problem.y.nbytes, flops, gpu)
    tolerance = 1e-5 if problem.X.dtype == np.float32 else 1e-9
    return Contest(problem.size, problem.fit, solves(problem.part), peers, floor, tolerance)


def sized(scale: float, rows: int, columns: int, **options: Any) -> Problem:
    """Scale the long axis: the batch, the targets, or else the rows."""
    for axis in ("batch", "targets"):
        if axis in options:
            return generate(rows, columns, **options | {axis: scaled(options[axis], scale)})
    return generate(scaled(rows, scale, 4 * columns + 100), columns, **options)


def plain(scale: float, gpu: bool, **shape: Any) -> Contest:
    xp = namespace(gpu)
    problem = sized(scale, xp=xp, **shape)
    if problem.degree > 1:
        peers = [_hand(by_hand.powers_then_gram, xp, problem, problem.degree)]
    elif problem.missing == "drop":
        peers = [_hand(by_hand.masked_outer_products, xp, problem)]
    elif "targets" in shape:
        peers = [_hand(by_hand.one_product, xp, problem)]
    else:
        peers = [_hand(form, xp, problem) for form in (by_hand.centred_gram, by_hand.stacked_gram)]
    if gpu:
        peers += [] if "targets" in shape else libraries.on_gpu(problem)
    elif problem.missing == "drop":
        peers += [libraries.xarray_polyfit(problem), *libraries.stock(problem)]
    else:
        peers += libraries.stock(problem)
    return contest(problem, peers, gpu)


def small(scale: float, gpu: bool, rows: int, columns: int) -> Contest:
    built = plain(1, gpu, rows=rows, columns=columns)
    return replace(built, peers=[*built.peers, libraries.statsmodels_ols(generate(rows, columns))])


def groups(scale: float, gpu: bool, rows: int, shuffled: bool = False) -> Contest:
    xp = namespace(gpu)
    problem = sized(scale, rows, 4, xp=xp)
    labels = xp.asarray(group_labels(len(problem.y), shuffled))
    peers = [_hand(by_hand.binned_products, xp, problem, labels)]
    if not gpu:
        peers.append(_hand(by_hand.gram_loop_over_slices, xp, problem, labels, shuffled))
        peers.append(libraries.polars_groups(problem, labels, not shuffled))
    return Contest(
        f"{problem.size}, {int(labels.max()) + 1:,} groups",
        lambda: gpulsq.fit_groups(problem.X, problem.y, labels),
        solves(lambda label: problem.rows(labels == label)),
        peers,
        floor_ms(problem.X.nbytes + problem.y.nbytes + labels.nbytes, 35 * len(labels), gpu),
    )


def rolling(scale: float, gpu: bool, rows: int, window: int = 60) -> Contest:
    xp = namespace(gpu)
    problem = sized(scale, rows, 4, xp=xp)
    window = min(window, len(problem.y) // 2)
    peers = [_hand(by_hand.cumulative_sums, xp, problem, window)]
    peers += [] if gpu else [libraries.polars_rolling(problem, window)]
    return replace(
        contest(problem, peers, gpu),
        size=f"{problem.size}, window {window:,}",
        ours=lambda: gpulsq.fit_rolling(problem.X, problem.y, window),
        check=solves(lambda end: problem.rows(slice(end + 1 - window, end + 1)), window - 1),
    )


def from_host(scale: float, gpu: bool) -> Contest:
    cupy = namespace(gpu)
    on_card = sized(scale, 10 * M, 32, xp=cupy)
    problem = Problem(to_host(on_card.X), to_host(on_card.y))

    def copy_then_gram() -> Any:
        return by_hand.centred_gram(cupy, cupy.asarray(problem.X), cupy.asarray(problem.y))

    return replace(
        contest(problem, [Peer(BY_HAND, "copy, then Gram", copy_then_gram)], gpu),
        ours=partial(problem.fit, backend="cupy"),
        floor_ms=link_ms(problem.X.nbytes + problem.y.nbytes),
    )


def concrete_jax(scale: float, gpu: bool) -> Contest:
    problem = sized(scale, 10 * M, 32, xp=namespace(gpu))
    in_jax = Problem(*map(load_jax().numpy.from_dlpack, (problem.X, problem.y)))
    on_cupy = Peer(BASELINE, "gpulsq on CuPy", problem.fit)
    return replace(contest(problem, [on_cupy], gpu), ours=in_jax.fit)


def jitted_jax(scale: float, gpu: bool) -> Contest:
    return jax_contest(scale, rows=10 * M, columns=32, jit=True, platform="gpu")


def array_engine(scale: float, gpu: bool) -> Contest:
    built = plain(scale, gpu, rows=10 * M, columns=32)
    peers = [peer for peer in built.peers if peer.role == BY_HAND]
    return replace(built, ours=partial(built.ours, engine="array"), peers=peers)


def _hand(form: Callable[..., Any], xp: Any, problem: Problem, *extra: Any) -> Peer:
    run = partial(form, xp, problem.X, problem.y, *extra)
    return Peer(BY_HAND, form.__name__.replace("_", " "), run)


def _cpu(name: str, build: Callable[..., Contest], *goals: Goal, **shape: Any) -> Case:
    return Case(f"cpu {name}", partial(build, gpu=False, **shape), goals)


def _gpu(name: str, build: Callable[..., Contest], *goals: Goal, **shape: Any) -> Case:
    return Case(f"gpu {name}", partial(build, gpu=True, **shape), goals, gpu=True)


GAPS = {"rows": 240, "columns": 6, "twist": "gaps"}

CASES = [
    _cpu("tall 4M x 8", plain, faster(7), rows=4 * M, columns=8),
    _cpu("tall 1M x 32", plain, faster(5), rows=M, columns=32),
    _cpu("batch 200k of 32 x 3", plain, faster(9), batch=200 * K, rows=32, columns=3),
    _cpu("batch 100k of 64 x 8", plain, faster(8), batch=100 * K, rows=64, columns=8),
    _cpu("polynomial 2M x 4, degree 5", plain, faster(11), rows=2 * M, columns=4, degree=5),
    _cpu("100k targets, 30% gaps", plain, faster(6), targets=100 * K, **GAPS),
    _cpu("20k sorted groups", groups, faster(13), rows=2 * M),
    _cpu("20k shuffled groups", groups, faster(6), rows=2 * M, shuffled=True),
    _cpu("rolling 60, 1M x 4", rolling, faster(12), rows=M),
    _cpu("wide 100k x 500", plain, faster(1), rows=100 * K, columns=500),
    _cpu("100k clean targets", plain, faster(1.5), rows=240, columns=6, targets=100 * K),
    _cpu("small 1000 x 5", small, within(3, "statsmodels"), rows=K, columns=5),
    # Targets in milliseconds are for an H100.
    _gpu("tall 10M x 32", plain, at_most(1.2), rows=10 * M, columns=32),
    _gpu("tall 10M x 32, float32", plain, at_most(0.8), rows=10 * M, columns=32, twist="float32"),
    _gpu("tall 40M x 8", plain, at_most(1.3), rows=40 * M, columns=8),
    _gpu("wide 1M x 256", plain, at_most(4.2), rows=M, columns=256),
    _gpu("polynomial 10M x 4, degree 5", plain, at_most(0.7), rows=10 * M, columns=4, degree=5),
    _gpu("batch 2M of 32 x 3", plain, at_most(1.1), batch=2 * M, rows=32, columns=3),
    _gpu("batch 1M of 64 x 8", plain, at_most(2.3), batch=M, rows=64, columns=8),
    _gpu("batch 100k of 256 x 16", plain, at_most(2.0), batch=100 * K, rows=256, columns=16),
    _gpu("2M targets, 30% gaps", plain, at_most(3.4), targets=2 * M, **GAPS),
    _gpu("200k sorted groups", groups, at_most(1.0), rows=20 * M),
    _gpu("200k shuffled groups", groups, at_most(4.0), rows=20 * M, shuffled=True),
    _gpu("rolling 60, 5M x 4", rolling, at_most(3.0), rows=5 * M),
    _gpu("tall 10M x 32 from NumPy", from_host, at_most(70)),
    _gpu("small 1000 x 5", plain, at_most(0.2), rows=K, columns=5),
    _gpu("concrete JAX arrays", concrete_jax, Goal("within 0.2 ms of CuPy", BASELINE, 1, 0.2)),
    _gpu("JAX under jit", jitted_jax, faster(5, LIBRARY)),
    _gpu("without the kernel compiler", array_engine, within(4, BY_HAND)),
]
