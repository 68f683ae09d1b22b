import contextlib
import os

# Read when SciPy and JAX are imported. Without the first, scikit-learn skips two of its checks.
os.environ.setdefault("SCIPY_ARRAY_API", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import pytest
import standin
from harness import ROUTES
from hypothesis import settings

import gpulsq

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def chunks_as_given(request, monkeypatch):
    """The tests' chunks are all tiny, and joining them would leave the merges untested."""
    if not request.node.get_closest_marker("joins_chunks"):
        monkeypatch.setattr("gpulsq.inputs.dask_chunks.joined_chunks", lambda *_: None)
        monkeypatch.setattr("gpulsq.api.accumulator.HELD_CHUNKS", 1)


@pytest.fixture(autouse=True)
def spoilt_scratch(monkeypatch):
    """A kernel finds in its scratch whatever the last one left, and must not depend on it."""
    from gpulsq.kernels.cpu import bounds, plan

    def spoilt(values, scratch_for=plan.scratch_for):
        room, integers = scratch_for(values)
        room[:], room[::3] = 0.0, float("nan")
        return room, integers

    for module in (plan, bounds):
        monkeypatch.setattr(module, "scratch_for", spoilt)


@pytest.fixture(scope="session")
def has_gpu():
    return gpulsq.backends()["cupy"].usable


@pytest.fixture
def cupy(has_gpu):
    """CuPy on a GPU; without one, the stand-in, which runs the kernels' Python bodies."""
    if has_gpu:
        import cupy

        yield cupy
    else:
        with standin.installed() as fake:
            yield fake


@pytest.fixture(params=ROUTES, ids=str)
def route(request):
    """Every backend and engine. Narrow it with `parametrize("route", [...], indirect=True)`."""
    with contextlib.ExitStack() as stack:
        if request.param.library == "cupy":
            request.getfixturevalue("cupy")
        stack.enter_context(request.param.context())
        yield request.param
