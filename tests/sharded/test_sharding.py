"""Needs several devices: run it with JAX_NUM_CPU_DEVICES=4."""

import re

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import gpulsq

jax.config.update("jax_enable_x64", True)


@pytest.mark.parametrize(
    ("shape", "axis_type"),
    [((40_000, 3), AxisType.Auto), ((64, 500, 3), AxisType.Explicit)],
    ids=["rows", "problems"],
)
def test_sharded_arrays_are_not_gathered(shape, axis_type):
    assert jax.device_count() > 1
    rng = np.random.default_rng(5)
    design = rng.normal(size=shape)
    design[..., 2] = design[..., 1] + 1e-5 * design[..., 2]
    y = design.sum(-1) + rng.normal(size=shape[:-1])
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (axis_type,))
    sharded = jax.device_put((design, y), NamedSharding(mesh, PartitionSpec("data")))
    want = gpulsq.fit(design, y)

    compiled = jax.jit(lambda X, y: gpulsq.fit(X, y).params).lower(*sharded).compile()
    moves = re.findall(
        r"\[([\d,]*)\]\S* (?:all-gather|all-to-all|collective-permute)", compiled.as_text()
    )
    assert all(np.prod([int(n) for n in move.split(",") if n]) < y.size // 20 for move in moves)
    assert_allclose(compiled(*sharded), want.params, rtol=1e-7)
    result = gpulsq.fit(*sharded)
    assert_allclose(result.stderr, want.stderr, rtol=1e-7)
    assert_allclose(result.predict(sharded[0]), want.predict(design), atol=1e-7)


def program(*arrays, **placement):
    fit = jax.jit(lambda X, y: gpulsq.fit(X, y).params, **placement)
    return fit.lower(*arrays).as_text(), fit(*arrays)


def test_the_algorithm_follows_the_sharding_of_the_input_not_the_number_of_devices():
    rng = np.random.default_rng(5)
    data = rng.normal(size=(8, 50, 2)), rng.normal(size=(8, 50))
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    on_one, spread = program(*data), program(*jax.device_put(data, sharding))
    assert "potrf" in on_one[0] and "potrf" not in spread[0]
    for _, params in (on_one, spread, program(*data, in_shardings=sharding)):
        assert_allclose(params, gpulsq.fit(*data).params, rtol=1e-10)
