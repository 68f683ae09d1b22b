"""PyTorch tensors go in without a copy and come back as tensors."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gpulsq
from gpulsq.libraries.origin import view_of_tensor
from gpulsq.sklearn import LinearRegression

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = X @ rng.normal(size=(3, 2)) + rng.normal(size=(60, 2))
WEIGHTS, GROUPS = rng.uniform(1, 2, 60), np.arange(60) % 3


@pytest.fixture(params=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def tensor(request):
    return lambda values: torch.tensor(np.asarray(values), device=request.param)


def assert_tensor(found, expected, like, rtol=1e-10):
    assert isinstance(found, torch.Tensor) and found.device == like.device
    assert_allclose(found.cpu().numpy(), expected, rtol, strict=True)


def streamed(X, y, weights):
    accumulator = gpulsq.Accumulator()
    for start in range(0, len(X), 20):
        accumulator.update(*(array[start : start + 20] for array in (X, y, weights)))
    return pickle.loads(pickle.dumps(accumulator)).result()


CALLS = {
    "fit": lambda X, y, w, g: gpulsq.fit(X, y, weights=w, degree=2),
    "one target": lambda X, y, w, g: gpulsq.fit(X[:, 0], y[:, 0], sigma=w),
    "kernel": lambda X, y, w, g: gpulsq.fit(X, y, engine="kernel"),
    "jax": lambda X, y, w, g: gpulsq.fit(X, y, backend="jax"),
    "batch": lambda X, y, w, g: gpulsq.fit(X.reshape(3, 20, 3), y.reshape(3, 20, 2)),
    "cluster": lambda X, y, w, g: gpulsq.fit(X, y, cov=gpulsq.Cluster(g)),
    "groups": lambda X, y, w, g: gpulsq.fit_groups(X, y, g, weights=w),
    "rolling": lambda X, y, w, g: gpulsq.fit_rolling(X, y, 10, groups=g),
    "stream": lambda X, y, w, g: streamed(X, y, w),
    "degree": lambda X, y, w, g: gpulsq.select_degree(X, y, 3),
    "pickle": lambda X, y, w, g: pickle.loads(pickle.dumps(gpulsq.fit(X, y))),
    "sklearn": lambda X, y, w, g: LinearRegression().fit(X, y, w).result_,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_returns_tensors(call, tensor):
    arrays = X, Y, WEIGHTS, GROUPS
    tensors = list(map(tensor, arrays))
    result, expected = call(*tensors), call(*arrays)
    for name in ("coef", "intercept", "stderr", "pvalues", "cov", "r2", "nobs", "status"):
        assert_tensor(getattr(result, name), getattr(expected, name), tensors[0])
    assert_tensor(result.conf_int(), expected.conf_int(), tensors[0])
    assert str(result.summary())


def test_predictions_follow_the_new_rows(tensor):
    x = tensor(X)
    result, expected = gpulsq.fit(x, tensor(Y)), gpulsq.fit(X, Y)
    assert_tensor(result.predict(x), expected.predict(X), x)
    assert_tensor(expected.predict(x), expected.predict(X), x)
    assert_tensor(result.interval(x)[0], expected.interval(X)[0], x)
    assert isinstance(result.predict(X), np.ndarray)
    grouped = gpulsq.fit_groups(X, Y, GROUPS)
    assert_tensor(grouped.predict(x, groups=tensor(GROUPS)), grouped.predict(X, groups=GROUPS), x)


def test_contrasts_and_the_ridge_may_be_tensors(tensor):
    x, contrast = tensor(X), [0.0, 1.0, -1.0, 0.0]
    found = gpulsq.fit(x, Y).t_test(tensor(contrast)).pvalue
    assert_tensor(found, gpulsq.fit(X, Y).t_test(contrast).pvalue, x)
    assert_tensor(gpulsq.fit(x, Y, ridge=tensor(2.0)).coef, gpulsq.fit(X, Y, ridge=2.0).coef, x)


def test_one_problem_can_be_exported(tensor):
    result, expected = gpulsq.fit(tensor(X[:, 0]), tensor(Y[:, 0])), gpulsq.fit(X[:, 0], Y[:, 0])
    assert_allclose(
        result.to_frame("pandas").select_dtypes(float),
        expected.to_frame("pandas").select_dtypes(float),
    )
    assert_allclose(result.to_polynomial()(X[:, 0]), expected.predict(X[:, 0]))
    assert LinearRegression().fit(tensor(X), tensor(Y)).score(tensor(X), tensor(Y)) > 0


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int32", "uint8", "bool"])
def test_dtypes_mean_what_they_do_in_numpy(dtype, tensor):
    x, y = (np.clip(3 * array, 0, None).astype(dtype) for array in (X, Y))
    assert_tensor(gpulsq.fit(tensor(x), tensor(y)).coef, gpulsq.fit(x, y).coef, tensor(x), 1e-6)


@pytest.mark.parametrize("engine", ["array", "kernel"])
def test_strided_and_expanded_views_are_read_as_they_lie(engine, tensor):
    x, y, weights = tensor(X.T.copy()).T[::2], tensor(Y)[::2, 1], tensor(2.0).expand(30)
    result = gpulsq.fit(x, y, weights=weights, engine=engine)
    assert_tensor(result.coef, gpulsq.fit(X[::2], Y[::2, 1]).coef, x)


def test_a_lazily_negated_view_keeps_its_sign(tensor):
    y = torch.complex(tensor(Y), tensor(Y)).conj().imag
    assert_tensor(gpulsq.fit(X, y).coef, gpulsq.fit(X, -Y).coef, y)


def test_input_is_not_copied():
    x = torch.randn(400_000, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    y = x[:, 0] + x[:, 1].flip(0)
    assert view_of_tensor(x[1:], "X").ctypes.data == x[1:].data_ptr()
    gpulsq.fit(x, y)
    tracemalloc.start()
    gpulsq.fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes


def test_writing_to_a_result_changes_no_other(tensor):
    x = tensor(X)
    result, expected = gpulsq.fit(x, Y), gpulsq.fit(X, Y)
    result.coef.zero_()
    assert_tensor(result.params, expected.params, x)
    assert_tensor(result.predict(x), expected.predict(X), x)


@pytest.mark.parametrize("argument", ["X", "y", "weights", "ridge"])
def test_a_gradient_is_refused(argument, tensor):
    given = {"X": tensor(X), "y": tensor(Y), "weights": tensor(WEIGHTS), "ridge": tensor(1.0)}
    given[argument].requires_grad_()
    with pytest.raises(ValueError, match=rf"{argument} requires a gradient.*detach"):
        gpulsq.fit(**given)


def test_new_rows_with_a_gradient_are_refused(tensor):
    with pytest.raises(ValueError, match="X requires a gradient"):
        gpulsq.fit(X, Y).predict(torch.nn.Parameter(tensor(X)))


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (torch.Tensor.bfloat16, r"X\.float\(\)"),
        (torch.Tensor.cdouble, "complex"),
        (torch.Tensor.to_sparse, "dense"),
        (lambda x: x.to("meta"), "CPU or on CUDA"),
    ],
)
def test_other_tensors_are_refused_with_the_reason(convert, message, tensor):
    with pytest.raises(TypeError, match=message):
        gpulsq.fit(convert(tensor(X)), Y)
