"""CuPy's arrays and functions on NumPy, as strict as CuPy about what is on which side."""

import functools
import operator
from types import SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.special

from . import runtime

_NO_CONVERSION = (
    "Implicit conversion to a NumPy array is not allowed. "
    "Please use `.get()` to construct a NumPy array explicitly."
)


class ndarray:
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, values):
        self._values = values
        self.device = runtime.Device()

    def __array__(self, dtype=None, copy=None):
        raise TypeError(_NO_CONVERSION)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __repr__(self):
        return repr(self._values)

    def __format__(self, specification):
        return format(self._values, specification)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        # A full index gives a 0-d view, not a scalar. Host arrays are allowed as indices.
        index = _unwrap(index if isinstance(index, tuple) else (index,), allow_host=True)
        has_ellipsis = any(part is Ellipsis for part in index)
        return ndarray(self._values[index if has_ellipsis else (*index, ...)])

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple):
            raise TypeError(f"Unsupported type {type(value)}")
        self._values[_unwrap(index, allow_host=True)] = _unwrap(value)

    @property
    def data(self):
        owner = self._values
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        runtime.device_allocations[id(owner)] = owner
        return SimpleNamespace(ptr=self._values.ctypes.data, device_id=self.device.id)

    def get(self, stream=None, order="C", out=None, blocking=True):
        if blocking:
            (stream or runtime.get_current_stream()).synchronize()
        if out is None:
            return self._values.copy(order)
        _check_transfer(self, out)
        out[...] = self._values
        return out

    def set(self, arr, stream=None):
        _check_transfer(self, arr)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._values[...] = arr
        (stream or runtime.get_current_stream()).note_upload(arr.ctypes.data, arr.nbytes)

    def astype(self, dtype, order="K", copy=True):
        with np.errstate(all="ignore"):
            values = self._values.astype(dtype, order=order, copy=copy)
        return self if values is self._values else _wrap(values)


def _check_transfer(device, host):
    if not isinstance(host, np.ndarray) or host.dtype != device.dtype:
        raise TypeError("a transfer needs a numpy.ndarray of the same dtype")
    if host.shape != device.shape:
        raise ValueError(f"Shape mismatch: {host.shape} and {device.shape}")


def _unwrap(value, allow_host=False):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, allow_host) for item in value)
    return value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufc" or value.dtype.char in "gG":
            raise ValueError(f"Unsupported dtype {value.dtype}")
        return ndarray(np.asarray(value))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_wrap, value))
    return value


def on_device(function):
    """`function` for device arrays: no host arrays in, no scalars out, no warnings."""

    def wrapper(*arguments, **options):
        options = {name: _unwrap(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(arguments), **options))

    wrapper.__name__ = wrapper.__qualname__ = getattr(function, "__name__", "function")
    return wrapper


def _in_place(operation):
    def method(self, other):
        on_device(operation)(self, other)
        return self

    return method


def _to_host(name):
    def method(self):
        runtime.get_current_stream().synchronize()
        return getattr(self._values, name)()

    return method


def _define_methods():
    define = functools.partial(setattr, ndarray)
    for name in _names("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"):
        define(f"__{name}__", on_device(getattr(np.ndarray, f"__{name}__")))
        define(f"__r{name}__", on_device(getattr(np.ndarray, f"__r{name}__")))
        define(f"__i{name}__", _in_place(getattr(operator, f"__i{name}__")))
    for name in _names("lt le gt ge eq ne neg pos abs invert"):
        define(f"__{name}__", on_device(getattr(operator, name)))
    for name in _names("__bool__ __int__ __float__ __complex__ item tolist"):
        define(name, _to_host(name))
    for name in _names("shape dtype ndim size strides itemsize nbytes flags"):
        define(name, property(operator.attrgetter(f"_values.{name}")))
    for name in _names("T mT real imag"):
        define(name, property(on_device(operator.attrgetter(name))))
    for name in _names(
        "all any argmax argmin argsort clip conj copy cumprod cumsum diagonal dot fill flatten "
        "max mean min nonzero prod ravel repeat reshape round sort squeeze std sum swapaxes take "
        "trace transpose var view"
    ):
        define(name, on_device(getattr(np.ndarray, name)))


_names = str.split
_define_methods()


def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if not isinstance(obj, ndarray):
        return _wrap(np.array(_unwrap(obj, allow_host=True), dtype, order=order or "K"))
    return obj.astype(dtype or obj.dtype, order or "K", copy=bool(copy))


def asarray(a, dtype=None, order=None, *, blocking=False):
    return array(a, dtype, False, order)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out, blocking) if isinstance(a, ndarray) else np.asarray(a)


def from_dlpack(array, *, device=None, copy=None):
    """Unlike CuPy, takes JAX's CPU arrays, which play the part of its GPU arrays."""
    if isinstance(array, np.ndarray):
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    return ndarray(array._values if isinstance(array, ndarray) else np.from_dlpack(array))


def _poisoned(values):
    """Fresh device memory holds old data; make relying on it show."""
    values[...] = (
        np.nan if values.dtype.kind in "fc" else np.array(-0x5A5A5A5B).astype(values.dtype)
    )
    return values


def _each_matrix(routine):
    """CuPy flags no failure: a bad matrix yields garbage, and the rest of its batch is right."""

    def batched(fallback, a, *others):
        try:
            return routine(a, *others)
        except np.linalg.LinAlgError:
            if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
                raise
            if a.ndim == 2:
                return fallback(a, *others)
            return np.stack([batched(fallback, *each) for each in zip(a, *others, strict=True)])

    return batched


def _cholesky(a):
    # Finite, with a positive diagonal, so that only a real check of the factor notices.
    return _each_matrix(np.linalg.cholesky)(lambda a: np.tril(np.ones_like(a)), a)


def _solve(a, b):
    if b.ndim == 1:
        return _solve(a, np.broadcast_to(b[:, None], (*a.shape[:-1], 1)))[..., 0]
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K) shape")
    return _each_matrix(np.linalg.solve)(lambda a, b: np.full_like(b, np.nan), a, b)


def _inv(a):
    return _solve(a, np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))


def _solve_triangular(
    a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=False
):
    if a.shape[:-1] != b.shape[: a.ndim - 1]:  # batches do not broadcast
        raise ValueError("incompatible dimensions")
    solution = np.full(b.shape, np.nan, np.promote_types(a.dtype, np.float32))
    for i in np.ndindex(a.shape[:-2]):
        if unit_diagonal or np.diagonal(a[i]).all():
            solution[i] = scipy.linalg.solve_triangular(
                a[i], b[i], trans, lower, unit_diagonal, check_finite=check_finite
            )
    return solution


def _on_dtypes(function):
    return lambda *arguments, **options: function(*_unwrap(arguments), **options)


# Only names that CuPy 14 has, so that array-api-compat fills the same gaps here as there.
_FUNCTIONS = """
    abs absolute add all allclose any arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh
    argmax argmin argsort array_equal ascontiguousarray asfortranarray atleast_1d atleast_2d
    bincount bitwise_and bitwise_or bitwise_xor broadcast_arrays broadcast_to ceil clip
    column_stack concatenate conj copy copysign copyto cos cosh count_nonzero cross cumprod cumsum
    diag diagonal diff divide dot einsum equal exp exp2 expand_dims expm1 eye flatnonzero flip
    floor floor_divide fmax fmin frexp full full_like greater greater_equal hstack hypot imag
    invert isclose isfinite isin isinf isnan kron ldexp left_shift less less_equal linspace log
    log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul
    matrix_transpose max maximum mean median meshgrid min minimum moveaxis multiply nan_to_num
    negative nextafter nonzero not_equal ones ones_like outer pad positive power prod ravel real
    reciprocal remainder repeat reshape right_shift rint roll round searchsorted sign signbit sin
    sinh sort sqrt square squeeze stack std subtract sum swapaxes take take_along_axis tan tanh
    tensordot tile trace transpose tril tril_indices triu triu_indices trunc unique var vstack
    where zeros zeros_like
"""
_SHARED_WITH_NUMPY = """
    bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 uintp float16 float32 float64
    complex64 complex128 integer signedinteger unsignedinteger floating complexfloating number
    dtype finfo iinfo isdtype issubdtype promote_types broadcast_shapes e inf nan newaxis pi
"""

CUPY = {
    **{name: on_device(getattr(np, name)) for name in _names(_FUNCTIONS)},
    **{name: getattr(np, name) for name in _names(_SHARED_WITH_NUMPY)},
    **{item.__name__: item for item in (ndarray, array, asarray, asnumpy, from_dlpack)},
    "empty": on_device(lambda *a, **k: _poisoned(np.empty(*a, **k))),
    "empty_like": on_device(lambda *a, **k: _poisoned(np.empty_like(*a, **k))),
    "result_type": _on_dtypes(np.result_type),
    "can_cast": _on_dtypes(np.can_cast),
}
LINALG = {
    **{
        name: on_device(getattr(np.linalg, name))
        for name in _names(
            "det eigh eigvalsh lstsq matrix_power matrix_rank norm pinv qr slogdet svd"
        )
    },
    "cholesky": on_device(_cholesky),
    "solve": on_device(_solve),
    "inv": on_device(_inv),
    "LinAlgError": np.linalg.LinAlgError,
}
SCIPY_LINALG = {"solve_triangular": on_device(_solve_triangular)}
SCIPY_SPECIAL = {
    name: on_device(getattr(scipy.special, name))
    for name in _names("betainc betaincinv erf erfc gammaincc gammaln ndtr ndtri")
}
