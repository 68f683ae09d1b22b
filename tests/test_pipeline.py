"""The plugs of the pipeline take new kinds, and a plain fit takes a short way through it."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from harness import ENGINES, stages_run
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from test_estimate import random_problems

import gpulsq
from gpulsq.api.finish import finish
from gpulsq.api.job import start_job, task_of
from gpulsq.inputs.options import Options
from gpulsq.inputs.prepare import inputs_of
from gpulsq.kernels.disk_cache import imported_files
from gpulsq.numerics.double_double import as_double_double, rounded
from gpulsq.numerics.scalar import with_primitives
from gpulsq.numerics.trees import concat
from gpulsq.solution.records import REDO
from gpulsq.solve import chunks, policy
from gpulsq.solve.escalate import Stage
from gpulsq.solve.stages.cholesky import solve_cholesky
from gpulsq.solve.stages.qr import QR
from gpulsq.sources.batch import Batch
from gpulsq.summary.gram import Summary
from gpulsq.terms import kinds
from gpulsq.terms.protocol import Terms
from gpulsq.terms.scaling import Scaling

PACKAGE = Path(gpulsq.__file__).parent


class TrendAndCycle(Terms):
    """1, x and sin(x), for one feature."""

    features, intercept, size, degree, is_shifted = 1, True, 3, 1, True
    degrees, linear = np.array([0, 1, 1]), np.array([1])

    def columns(self, features):
        cycle = np.sin(rounded(features.x))
        cycle = as_double_double(cycle) if features.extended else cycle
        columns = concat([features.values(), cycle], -1)
        return columns if features.root is None else columns * features.root

    def exponents(self, of_features):
        return of_features * np.array([0, 1, 0], of_features.dtype)

    def expansion(self, offset):
        return offset[..., None] * np.array([[0.0, 0, 0], [1, 0, 0], [0, 0, 0]]) + np.eye(3)

    def derivative_norms(self, gram):
        return lambda sums: abs(sums[..., 1:]).sum(-1, keepdims=True) * gram[:, :1, :1] ** 0.5

    def names(self, features):
        return "intercept", features[0], f"sin({features[0]})"

    def traits(self):
        return ["a cycle"]


@pytest.mark.parametrize("method", ["auto", "qr", "extended"])
def test_a_new_kind_of_term_works_in_every_call(monkeypatch, method):
    terms = TrendAndCycle()
    monkeypatch.setattr(kinds, "KINDS", [lambda options, features: terms, *kinds.KINDS])
    rng = np.random.default_rng(0)
    x = rng.uniform(500, 600, 300)
    y, design = x + 3 * np.sin(x) + rng.normal(size=300), np.c_[x, np.sin(x)]
    result, want = gpulsq.fit(x, y, method=method), exact(design, y)
    assert result.names == ("intercept", "x0", "sin(x0)") and "a cycle" in str(result.summary())
    assert_allclose([result.params, result.stderr], [want.params, want.stderr], rtol=1e-10)
    assert_allclose(result.predict(x), want.fitted, rtol=1e-12)

    last = exact(design[200:], y[200:]).params
    groups = gpulsq.fit_groups(x, y, np.arange(300) // 100, method=method)
    assert_allclose(groups.params[-1], last, rtol=1e-9)
    assert_allclose(gpulsq.fit_rolling(x, y, 100, method=method).params[-1], last, rtol=1e-9)
    if method != "qr":
        stream = gpulsq.Accumulator(method=method).update(x[:90], y[:90]).update(x[90:], y[90:])
        assert_allclose(stream.result().params, want.params, rtol=1e-10)


def test_a_new_stage_gets_its_turn_and_hands_on_the_rest(monkeypatch):
    class EvenDesigns(Stage):
        method = "qr"

        def suits(self, task, engine, source):
            return True

        def solve(self, task, engine, source):
            solution = QR().solve(task, engine, source)
            solution.status[1::2] = REDO
            solution.targets.params[1::2] = np.nan
            return solution

    monkeypatch.setattr(chunks, "stages_for", lambda *on: [EvenDesigns(), *policy.stages_for(*on)])
    X = np.random.default_rng(0).normal(size=(9, 40, 3))
    result, stages = stages_run(lambda: gpulsq.fit(X[..., 1:], X[..., 0]))
    assert stages == [
        ("EvenDesigns", "qr", 9, 1),
        ("QR", "qr", 9, 1),
        ("Cholesky", "cholesky", 4, 1),
    ]
    assert_allclose(result.params, [exact(one[:, 1:], one[:, 0]).params for one in X], atol=1e-13)


def test_a_new_source_needs_only_its_summaries():
    class EveryOtherRow:
        def __init__(self, rows):
            self.rows, self.count, self.width = rows, rows.count, rows.width

        def select(self, designs):
            return EveryOtherRow(self.rows.select(designs))

        def map_summaries(self, *arguments):
            return self.rewound().map_summaries(*arguments)

        def rewound(self):
            return replace(self.rows, data=self.rows.data.cut(rows=slice(None, None, 2)))

    X = np.random.default_rng(0).normal(size=(4, 60, 3))
    X[2, :, 2] = X[2, :, 1] + 1e-7 * X[2, :, 2]  # this one goes on to a later stage
    options, inputs = Options(), inputs_of(X[..., 1:], X[..., 0], None, None, "raise")
    source = EveryOtherRow(Batch(inputs.data))
    with start_job(options, inputs, task_of(options, inputs), 4) as job:
        outcome = policy.solve_source(job.task, job.engine, source, job.refuse_invalid)
        result = finish(job.description(), job.state(outcome, source, None))
    assert result.method == "extended"
    assert_allclose(result.params, [exact(one[::2, 1:], one[::2, 0]).params for one in X], 1e-11)


@pytest.mark.parametrize(("rows", "features", "degree"), [(32, 3, 1), (40, 1, 4), (300, 2, 2)])
def test_arrays_and_kernels_give_the_same_verdict_under_the_same_shift(rows, features, degree):
    X, y = random_problems(np.random.default_rng(0), 2000, rows, features)
    options = Options(degree=degree, engine="kernel")
    inputs = inputs_of(X, y, None, None, "raise")
    with start_job(options, inputs, task_of(options, inputs), 2000) as job:
        source = Batch(inputs.data)
        fused = job.engine.kernels.fit(job.task, source, False)
        scaling = Scaling(fused.designs.shift, fused.targets.y_shift)
        sums = source.sums(job.engine, job.task.terms, scaling, extended=False)
        task = job.task._replace(sum_length=job.engine.kernels.longest_sum(job.task.terms))
        on_arrays = solve_cholesky(task, Summary(scaling, sums))
    assert 0.05 < np.mean(fused.status == REDO) < 0.95
    assert_array_equal(on_arrays.status, fused.status)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_clean_fit_is_at_most_16_calls_deep(engine):
    X = np.random.default_rng(0).normal(size=(1000, 4))
    depths = [0]

    def follow(frame, event, _):
        if PACKAGE in Path(frame.f_code.co_filename).parents:
            depths.append(depths[-1] + {"call": 1, "return": -1}.get(event, 0))

    gpulsq.fit(X[:, 1:], X[:, 0], engine=engine)  # fills the caches
    sys.setprofile(follow)
    gpulsq.fit(X[:, 1:], X[:, 0], engine=engine)
    sys.setprofile(None)
    assert 5 < max(depths) <= 16


def test_the_key_of_the_kernel_cache_covers_what_is_compiled_in():
    covered = imported_files(PACKAGE / "kernels/cpu/kernels.py")
    wanted = ["summary/weights.py", "solution/accept.py", "kernels/scalar/cholesky.py"]
    assert {PACKAGE / name for name in wanted} <= set(covered)
    assert PACKAGE / "api/fit.py" not in covered


def test_a_bug_in_a_small_fit_is_not_swallowed(monkeypatch):
    def broken(*_, **__):
        raise ValueError("a bug")

    monkeypatch.setattr("gpulsq.solve.stages.small._unrolled_solve", broken)
    with pytest.raises(ValueError, match="a bug"):
        gpulsq.fit([1, 2, 3, 5], [2, 4, 5, 9])


def test_a_scalar_function_can_use_operators_that_import():
    def with_import(value):
        return time.strptime(value, "%Y").tm_year  # C code that imports, as CuPy's operators do

    assert with_primitives(with_import)("1999") == 1999
