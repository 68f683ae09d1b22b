"""CuPy's arrays and functions on NumPy, no more lenient than CuPy, and counting what they cost."""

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
XLA_ALIGNMENT = 16  # bytes

_names = str.split

# The launches of CuPy 14.3's functions that make more than one, found with its CUDA calls stubbed.
_LAUNCHES = {"tril": 2, "triu": 2, "eye": 2, "cumsum": 2, "searchsorted": 2, "take_along_axis": 5}
_LAUNCHES |= {"_cholesky": 3, "_inv": 5, "_solve": 5, "qr": 5, "svd": 5, "argsort": 4, "sort": 4}
# These read a size back from the card, or call Thrust, which waits for it.
_WAITING = _names("nonzero flatnonzero unique bincount argsort sort median lstsq pinv svd qr")
_JOINING = _names("concatenate stack column_stack hstack vstack")
_TAKING_SHAPES = _names("empty zeros ones full")
_UNKNOWN_OPTIONS = {"where", "initial", "mode", "casting", "min", "max"}


class ndarray:
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, values, device=None):
        self._values = values
        self.device = runtime.Device(device)

    def __array__(self, dtype=None, copy=None):
        raise TypeError(_NO_CONVERSION)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return on_device(getattr(ufunc, method), elementwise=True)(*inputs, **options)

    def __repr__(self):
        return repr(self._values)

    def __format__(self, specification):
        return format(self.get(), specification)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        # A full index gives a 0-d view, not a scalar. Host arrays are allowed as indices.
        parts = index if isinstance(index, tuple) else (index,)
        _count_indexing(self, parts)
        index = _unwrap(parts, allow_host=True)
        has_ellipsis = any(part is Ellipsis for part in index)
        return _wrap(self._values[index if has_ellipsis else (*index, ...)], [self])

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple):
            raise TypeError(f"Unsupported type {type(value)}")
        if not _count_indexing(self, index if isinstance(index, tuple) else (index,)):
            runtime.count("launches")
        _require_current_device([self, *_arrays_in([value])])
        self._values[_unwrap(index, allow_host=True)] = _unwrap(value)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **options):
        """For JAX's CPU backend, held to what XLA demands on a GPU."""
        _require_current_device([self])  # the hand-over waits for the current device's stream
        if not self.flags.c_contiguous or self.data.ptr % XLA_ALIGNMENT:
            raise BufferError("XLA takes only compact arrays that are aligned to 16 bytes")
        return self._values.copy().__dlpack__(**options)

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data, device_id=self.device.id)

    def get(self, stream=None, order="C", out=None, blocking=True):
        runtime.count("launches", not (self.flags.c_contiguous or self.flags.f_contiguous))
        runtime.count("downloaded bytes", self.nbytes)
        stream = stream or runtime.get_current_stream()
        if out is None:
            out = np.empty(self.shape, self.dtype, order)
        _check_transfer(self, out)
        stream.download(0 if runtime.IDLE else self._values.copy(), out)
        if blocking:
            stream.synchronize()
        return out

    def set(self, arr, stream=None):
        _check_transfer(self, arr)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        runtime.count("uploaded bytes", self.nbytes)
        self._values[...] = arr
        (stream or runtime.get_current_stream()).note_upload(arr.ctypes.data, arr.nbytes)

    def astype(self, dtype, order="K", copy=True):
        converted = on_device(np.ndarray.astype)(self, dtype, order=order, copy=copy)
        return self if converted._values is self._values else converted

    def copy(self, order="C"):
        """Onto the current device, whichever holds the array."""
        runtime.count("launches")
        return _wrap(self._values.copy(order))


def _check_transfer(device, host):
    if not isinstance(host, np.ndarray) or host.dtype != device.dtype:
        raise TypeError("a transfer needs a numpy.ndarray of the same dtype")
    if host.shape != device.shape:
        raise ValueError(f"Shape mismatch: {host.shape} and {device.shape}")


def _count_indexing(array, parts):
    """Whether the index has arrays in it, which cost launches."""
    indices = [part for part in parts if isinstance(part, ndarray | np.ndarray | list)]
    if indices:
        _require_current_device([array, *_arrays_in(indices)])
        runtime.count("launches", 1 if len(indices) == 1 else len(indices) + 2)
        runtime.count(
            "waits", any(np.asarray(_unwrap(part, True)).dtype.kind == "b" for part in indices)
        )
    return bool(indices)


def _require_current_device(arrays):
    for array in arrays:
        if array.device != runtime.Device():
            raise ValueError(
                f"The device where the array resides ({array.device.id}) is different from the "
                f"current device ({runtime.Device().id})."
            )


def _arrays_in(values):
    for value in values:
        if isinstance(value, ndarray):
            yield value
        elif type(value) in (list, tuple):
            yield from _arrays_in(value)


def _unwrap(value, allow_host=False):
    if hasattr(value, "__cupy_get_ndarray__") and not isinstance(value, type):
        value = value.__cupy_get_ndarray__()
    if isinstance(value, ndarray):
        return value._values
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, allow_host) for item in value)
    # CuPy goes by a scalar's exact type, so an IntEnum is no integer to it.
    is_subclass = isinstance(value, int | float) and type(value) not in (bool, int, float)
    if not allow_host and (
        isinstance(value, np.ndarray) or (is_subclass and not isinstance(value, np.generic))
    ):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _owner(values):
    while isinstance(values.base, np.ndarray):
        values = values.base
    return values


def _wrap(value, operands=()):
    """A view stays on the device of the operand that it looks into; other arrays are allocated."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_wrap(v, operands) for v in value)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.kind not in "biufc" or value.dtype.char in "gG" or not value.dtype.isnative:
        raise ValueError(f"Unsupported dtype {value.dtype}")
    value = np.asarray(value)
    for operand in operands:
        if _owner(value) is _owner(operand._values):
            return ndarray(value, operand.device)
    runtime.POOL.allocate(_owner(value))
    return ndarray(value)


def on_device(function, elementwise=False, is_free=False):
    """`function` for device arrays: no host arrays in, no scalars out, no warnings."""
    name = getattr(function, "__name__", "function")
    elementwise = elementwise or isinstance(function, np.ufunc)

    def wrapper(*arguments, **options):
        if unknown := _UNKNOWN_OPTIONS & options.keys() - ({"mode"} if name == "qr" else set()):
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
        _refuse_lists(name, arguments if elementwise else arguments[:1])
        operands = list(_arrays_in([*arguments, *options.values()]))
        options = {key: _unwrap(value) for key, value in options.items()}
        with np.errstate(all="ignore"):
            result = _wrap(function(*_unwrap(arguments), **options), operands)
        owners = {id(_owner(operand._values)) for operand in operands}
        is_view = all(id(_owner(array._values)) in owners for array in _arrays_in([result]))
        if not (is_free or (is_view and not elementwise and result is not None)):
            _require_current_device(operands)
            runtime.count("launches", len(operands) if name in _JOINING else _LAUNCHES.get(name, 1))
            runtime.count("waits", name in _WAITING)
        return result

    wrapper.__name__ = wrapper.__qualname__ = name
    return wrapper


def _refuse_lists(name, arguments):
    for argument in arguments:
        if name in _JOINING:
            _refuse_lists("", argument)
        elif isinstance(argument, list | tuple) and name not in _TAKING_SHAPES:
            raise TypeError(f"Unsupported type {type(argument)}")


def _in_place(operation):
    def method(self, other):
        on_device(operation, elementwise=True)(self, other)
        return self

    return method


def _to_host(name):
    def method(self):
        if self.ndim and name in ("__int__", "__float__"):
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        return getattr(self.get(), name)()

    return method


def _define_methods():
    define = functools.partial(setattr, ndarray)
    for name in _names("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"):
        for method in (f"__{name}__", f"__r{name}__"):
            define(method, on_device(getattr(np.ndarray, method), elementwise=True))
        define(f"__i{name}__", _in_place(getattr(operator, f"__i{name}__")))
    for name in _names("lt le gt ge eq ne neg pos abs invert"):
        define(f"__{name}__", on_device(getattr(operator, name), elementwise=True))
    for name in _names("__bool__ __int__ __float__ __complex__ item tolist"):
        define(name, _to_host(name))
    for name in _names("shape dtype ndim size strides itemsize nbytes"):
        define(name, property(operator.attrgetter(f"_values.{name}")))
    for name in _names("T mT real imag"):
        define(name, property(on_device(operator.attrgetter(name))))
    for name in _names(
        "all any argmax argmin argsort clip conj cumprod cumsum diagonal dot fill flatten "
        "max mean min nonzero prod ravel repeat reshape round sort squeeze std sum swapaxes take "
        "trace transpose var view"
    ):
        define(name, on_device(getattr(np.ndarray, name)))


_define_methods()


def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if isinstance(obj, ndarray):
        if obj.device != runtime.Device():
            obj, copy = obj.copy(), False
        return obj.astype(dtype or obj.dtype, order or "K", copy=bool(copy))
    if list(_arrays_in([obj])):
        raise TypeError("Join device arrays with stack, which the stand-in can count.")
    values = np.array(int(obj) if isinstance(obj, int) and type(obj) is not bool else obj, dtype)
    runtime.count("uploaded bytes", values.nbytes)
    runtime.count("waits", blocking)
    return _wrap(values.astype(values.dtype.newbyteorder("="), order or "K", copy=False))


def asarray(a, dtype=None, order=None, *, blocking=False):
    return array(a, dtype, False, order, blocking=blocking)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out, blocking) if isinstance(a, ndarray) else np.asarray(a)


def from_dlpack(array, *, device=None, copy=None):
    """Unlike CuPy, takes JAX's CPU arrays, which play the part of its GPU arrays."""
    if isinstance(array, np.ndarray):
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    if isinstance(array, ndarray):
        return ndarray(array._values, array.device)
    return ndarray(np.from_dlpack(array), array.device.id)


def empty(shape, dtype=float, order="C"):
    """Fresh device memory holds old data; make relying on it show."""
    values = np.zeros(shape, dtype, order)
    if not runtime.IDLE:
        values[...] = np.nan if values.dtype.kind == "f" else np.array(-0x5A5A5A5B).astype(dtype)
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
    "empty": on_device(empty, is_free=True),
    "empty_like": on_device(lambda a, dtype=None: empty(a.shape, dtype or a.dtype), is_free=True),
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
