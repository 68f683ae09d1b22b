"""Run the cases on every usable backend, and set the outcomes side by side."""

import platform
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, metadata
from typing import Any, NamedTuple

import numpy as np

from ..api.finish import RankWarning
from ..inputs.options import Options
from ..kernels.engine import choose_engine
from ..libraries import BackendError, backends, load, to_host
from ..libraries.origin import Origin
from ..results.fit import Fit
from ..results.tables import Report, Table
from ..terms.kinds import terms_for
from .cases import Case, cases
from .timing import time_fits

COMPARED, ERRORS = ("params", "r2", "status"), ("stderr", "pvalues")
TOLERANCE, FLOAT32_TOLERANCE = 1e-8, 1e-6
COMPILERS = {"numpy": "numba", "cupy": "numba-cuda-mlir"}


class Route(NamedTuple):
    backend: str
    engine: str  # "kernel", "array" or "jit"


def check() -> tuple[str, bool]:
    """The report, and whether all routes agree with NumPy's array engine."""
    found, notes, faults = backends(), list[str](), list[str]()
    notes += [f"Not checked: {info.reason}" for info in found.values() if not info.usable]
    routes = [route for name in found if found[name] for route in _routes(name, notes)]

    def cell(label: str, route: Route, measure: Callable[[], str]) -> str:
        try:
            with load(route.backend).context():
                return measure()
        except Exception as error:  # whatever it is, the other cells still tell something
            faults.append(f"{label} on {' '.join(route)}: {type(error).__name__}: {error}")
            return "FAILED"

    rows = [
        ["device", *(str(found[route.backend].device) for route in routes)],
        ["version", *(import_module(route.backend).__version__ for route in routes)],
        ["compiler", *map(_compiler_of, routes)],
    ]
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        for case in cases(_problems_to_fill(routes)):
            expected = case.call(*case.arrays, backend="numpy", engine="array", **case.options)
            cells = (cell(case.name, r, partial(_agreement, case, r, expected)) for r in routes)
            rows.append([case.name, *cells])
    default = {route.backend: route for route in reversed(routes)}
    for label, rows_each in (("tall fit", None), ("batched fit", 64)):
        cells = (
            cell(label, r, partial(_times, r, rows_each)) if r == default[r.backend] else "\n\n"
            for r in routes
        )
        columns = [(text + "\n\n").split("\n")[:3] for text in cells]
        names = [label, "  gpulsq, ms", "  by hand, ms"]
        rows += map(list, zip(names, *columns, strict=True))
    title = f"gpulsq {import_module('gpulsq').__version__} on Python {platform.python_version()}"
    legend = "Each case shows its largest relative difference from NumPy's array engine."
    verdict = "\n".join([*faults, f"{len(faults)} FAILED."]) if faults else "All agree."
    table = Table(["", *map(" ".join, routes)], rows)
    return Report(title, table, "\n".join([legend, *notes]), verdict), not faults


def _routes(name: str, notes: list[str]) -> Iterator[Route]:
    """The default first. JAX's array engine compiles each step anew, so it runs only if it must."""
    options = Options(backend=name, engine="kernel")
    try:
        choose_engine(options, Origin(), None, terms_for(options, 1), values=0)
    except BackendError as error:
        notes.append(f"Not checked on {name}: {error}")
        yield Route(name, "array")
    else:
        yield Route(name, "kernel")
        if name == "cupy":
            yield Route(name, "array")
    if name == "jax":
        yield Route(name, "jit")


def _problems_to_fill(routes: list[Route]) -> int:
    if Route("cupy", "kernel") not in routes:
        return 0
    from ..kernels.cuda.plan import card_at

    return card_at().busy_threads


def _compiler_of(route: Route) -> str:
    if route.engine != "kernel" or route.backend not in COMPILERS:
        return ""
    return f"{COMPILERS[route.backend]} {metadata.version(COMPILERS[route.backend])}"


def _agreement(case: Case, route: Route, expected: Fit) -> str:
    arrays = map(load(route.backend).from_host, case.arrays)
    if route.engine != "jit":
        found = case.call(*arrays, engine=route.engine, **case.options)
    elif case.traces:
        found = import_module("jax").jit(partial(case.call, **case.options))(*arrays)
    else:
        return ""
    if expected.method == "cholesky" != found.method:
        # The error estimate catches most wrong sums, and the redo would hide them.
        raise AssertionError(f"an easy problem was redone by {found.method!r}")
    names = COMPARED + ERRORS * expected.description.has_errors
    differences = {
        name: _difference(getattr(found, name), getattr(expected, name)) for name in names
    }
    name = max(differences, key=differences.__getitem__)
    if differences[name] > (
        FLOAT32_TOLERANCE if expected.params.dtype == np.float32 else TOLERANCE
    ):
        raise AssertionError(f"{name} differs by {differences[name]:.0e}")
    return f"{differences[name]:.0e}"


def _difference(found: Any, expected: np.ndarray) -> float:
    """Relative to the largest value; infinite if the shapes, or the places of NaN, differ."""
    found, gaps = np.asarray(to_host(found), float), np.isnan(expected)
    if found.shape != gaps.shape or (np.isnan(found) != gaps).any():
        return np.inf
    largest = np.abs(expected[~gaps]).max(initial=0.0)
    return float(np.abs(found - expected)[~gaps].max(initial=0.0) / (largest or 1.0))


def _times(route: Route, rows_each: int | None) -> str:
    timing = time_fits(load(route.backend), rows_each)
    if not timing.difference < TOLERANCE or timing.method != "cholesky":
        raise AssertionError(f"coef differs by {timing.difference:.0e}, after {timing.method!r}")
    shape = " x ".join(f"{length:,}" for length in timing.shape)
    return f"{shape}\n{1e3 * timing.gpulsq:.2f}\n{1e3 * timing.by_hand:.2f}"
