"""Conversion of the arguments to real arrays of one library, with a record of what it rounded."""

import decimal
import functools
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from .._backend import NUMPY, Array, Backend, DType, backend_of
from .._core.arithmetic.rounding import ROUNDING, PerColumn, by_column, per_column
from .labels import check_indexes, column_labels, is_data_array, library_of

_EXACT_INTEGERS = 2.0**53  # Float64 holds every integer up to here.
_COMPARED_ROWS = 2**16  # A column is compared with its floats this many rows at a time.
_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
_FLOAT_NAMES = {
    **dict.fromkeys(("float16", "halffloat"), np.float16),
    **dict.fromkeys(("float32", "float"), np.float32),
    **dict.fromkeys(("float64", "double"), np.float64),
}
_TYPE_PREFIXES = {  # How NumPy and the frame libraries name the types that are not real numbers.
    "complex": ("complex",),
    "text": ("str", "large_str", "bytes"),
    "dates or durations": ("date", "time", "duration", "period"),
    "categories": ("categor", "enum", "dictionary"),
}
_REMEDIES = {
    "complex": "Fit its real and imaginary parts as separate columns or targets.",
    "text": "Parse numbers first, and encode categories as 0/1 columns.",
    "dates or durations": "Convert them to numbers, such as days since the first date.",
    "categories": "Encode them as 0/1 columns.",
    "objects that are not numbers": "Pass an array of real numbers.",
}


class NotRealError(TypeError):
    """An argument holds something other than real numbers."""


class Storage(NamedTuple):
    """What an array's type no longer tells of the values that it was converted from."""

    exact_below: PerColumn = math.inf  # From this magnitude on, the values have been rounded.
    rounding: PerColumn | None = None  # `rounding_of` their first type, if that was another.
    raised: bool = False  # Whether weights were clamped to the least normal float...
    lowered: bool = False  # ...or to the largest.


class Operand(NamedTuple):
    """One argument, as an array. Code that converts its own data may pass one as X or y."""

    values: Array
    mask: Array | None = None  # True where an entry is missing.
    storage: Storage = Storage()


def operands(like: Array | None = None, **given: Any) -> tuple[Backend, dict[str, Operand]]:
    """The arguments as arrays of one library. `like` is an array of the fit that they are for."""
    found = {name: operand_of(name, value) for name, value in given.items()}
    paired = {name: value for name, value in given.items() if name not in ("ridge", "columns")}
    if paired:
        design = found[next(iter(paired))].values
        check_indexes(paired, design.ndim, () if like is None else design.shape)
    arrays = {name: operand.values for name, operand in found.items()}
    if like is not None:
        arrays["the fit"] = like
    foreign = {name: a for name, a in arrays.items() if not isinstance(a, np.ndarray | np.generic)}
    if not foreign:
        return NUMPY, found
    if len({backend_of(array).namespace for array in foreign.values()}) > 1:
        seen = ", ".join(f"{name} is from {library_of(a)}" for name, a in foreign.items())
        raise TypeError(f"Arrays of two libraries cannot be mixed: {seen}. Convert them to one.")
    host = next(iter(foreign.values()))
    xp = backend_of(*foreign.values())
    return xp, {
        name: operand if name in foreign else _moved(xp, name, operand, host)
        for name, operand in found.items()
    }


def float_type(xp: Backend, *arrays: Array) -> DType:
    """The widest float type among the arrays; integers count as the library's default float."""
    default = xp.default_dtype("real floating", arrays[0])
    types = [a.dtype if xp.isdtype(a.dtype, "real floating") else default for a in arrays]
    return xp.float64 if any(xp.finfo(dtype).bits > 32 for dtype in types) else xp.float32


def exact_below(xp: Backend, operand: Operand, dtype: DType) -> PerColumn:
    """The magnitude up to which the operand's values survive a cast to `dtype`."""
    source = operand.values.dtype
    if xp.isdtype(source, "integral") and xp.iinfo(source).bits >= (info := xp.finfo(dtype)).bits:
        return 2 / float(info.eps)
    return operand.storage.exact_below


def rounding(xp: Backend, operand: Operand, dtype: DType) -> PerColumn:
    """The relative error to allow for in the operand's values, in a fit of type `dtype`."""
    least, stored = rounding_of(xp, dtype), operand.storage.rounding
    if stored is None and operand.values.dtype == dtype:
        return least
    return by_column(max, _stored_rounding(xp, operand), least)


def rounding_of(xp: Backend, dtype: DType) -> float:
    """The relative error to allow for in values that were stored in this type."""
    if not xp.isdtype(dtype, "real floating"):
        return 0.0
    info = xp.finfo(dtype)
    return (ROUNDING if info.bits > 16 else 0.5) * float(info.eps)


def float_type_of_column(dtype: Any) -> DType | None:
    """The NumPy type for that of a pandas, polars or pyarrow column, if it holds floats."""
    # pandas has such names as "Sparse[float32, nan]" and "float[pyarrow]".
    name = str(dtype).lower().removeprefix("sparse[")
    return _FLOAT_NAMES.get(name.partition(",")[0].partition("[")[0])


def rounding_of_columns(dtypes: Iterable[Any]) -> PerColumn:
    """`rounding_of` the type of each column of a frame."""
    floats = map(float_type_of_column, dtypes)
    return per_column(0.0 if t is None else rounding_of(NUMPY, np.dtype(t)) for t in floats)


def operand_of(name: str, value: Any) -> Operand:
    """One argument as a real array of its own library."""
    if type(value) is np.ndarray and value.dtype.char in "fd":
        return Operand(value)
    if type(value) is float:
        return Operand(np.asarray(value))
    if isinstance(value, Operand):
        return value
    if value is None:
        raise TypeError(f"{name} is None, where an array is needed.")
    if is_data_array(value):
        return operand_of(name, value.data)
    _refuse_unloaded(name, value)
    if hasattr(value, "todense") or getattr(value, "is_sparse", False) is True:
        raise TypeError(f"{name} is sparse. Make it dense first, as with .toarray().")
    if array_api_compat.is_array_api_obj(value) and not isinstance(value, np.ndarray | np.generic):
        if backend_of(value).isdtype(value.dtype, "complex floating"):
            raise _not_real(name, "complex")
        return Operand(value)
    read = _from_frame if library_of(value) in _FRAME_LIBRARIES else _from_array_like
    operand = read(name, value)
    return _narrowed(operand, np.float64) if operand.values.dtype.itemsize > 8 else operand


def _refuse_unloaded(name: str, value: Any) -> None:
    """Refuse what only describes data, or holds several arrays."""
    library, kind = library_of(value), type(value)
    if hasattr(kind, "data_vars"):
        raise TypeError(
            f"{name} is a Dataset. Pass one of its variables, or stack them as columns with "
            '.to_dataarray().transpose(..., "variable").'
        )
    if hasattr(value, "__dask_graph__"):
        raise TypeError(
            f"{name} is backed by dask. Use normeq.dask.fit to fit it without loading it. "
            "Anywhere else, call .compute() first."
        )
    loaders = {"polars": ("collect",), "pyarrow": ("to_table", "read_all")}.get(library, ())
    if loader := next((method for method in loaders if hasattr(kind, method)), None):
        raise TypeError(
            f"{name} is a lazy {library} {kind.__name__}. Load it with .{loader}() and use "
            "normeq.fit, or pass its batches to normeq.fit_chunks as (X, y) pairs."
        )


def _as_numpy(name: str, value: Any) -> tuple[Array, Array | None]:
    """Real numbers in NumPy, and their mask."""
    parts = value if isinstance(value, list | tuple) else [value]
    mask = None
    try:
        if any(isinstance(part, np.ndarray) and hasattr(part, "mask") for part in parts):
            value = np.ma.asarray(value)
            mask = np.ma.getmaskarray(value) if np.ma.is_masked(value) else None
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged. Pad its parts to one length, and give the padding a weight of 0."
        ) from error
    if array.dtype.kind == "O":
        array = _from_objects(name, array)
    if array.dtype.kind not in "biuf":
        _check_type(name, array.dtype.name)
        raise _not_real(name, "objects that are not numbers")
    return array, mask


def _from_array_like(name: str, value: Any) -> Operand:
    """A NumPy array of any type, a number, or nested lists."""
    array, mask = _as_numpy(name, value)
    is_typed = isinstance(value, np.ndarray) and value.dtype.kind != "O"
    if is_typed or array.dtype.kind != "f" or not array.size:
        return Operand(array, mask)
    shape = (-1, array.shape[-1] if array.ndim > 1 else 1)
    objects = functools.cache(lambda: np.asarray(value, object).reshape(shape))
    limits = _exact_below_by_column(array.reshape(shape), lambda j: _rounds(objects()[:, j]))
    return Operand(array, mask, Storage(limits))


def _from_frame(name: str, value: Any) -> Operand:
    """A frame or a series as one array, with a record of the types that its columns had."""
    is_arrow, is_frame = library_of(value) == "pyarrow", hasattr(type(value), "columns")
    if is_frame:
        types = [str(dtype) for dtype in (value.schema.types if is_arrow else value.dtypes)]
        for label, dtype in zip(column_labels(value) or (), types, strict=True):
            _check_type(f"Column {label!r} of {name}", dtype)
    else:
        types = [str(value.type if is_arrow else value.dtype)]
        _check_type(name, types[0])
    array, _ = _as_numpy(name, value)
    if array.dtype.kind != "f" or not array.size or array.ndim != 1 + is_frame:
        return Operand(array)
    floats = [float_type_of_column(dtype) for dtype in types]

    def was_rounded(j: int) -> bool:
        cells, column = getattr(value, "iloc", value), j if is_arrow else np.s_[:, j]
        return floats[j] is None and _rounds(cells[column] if is_frame else value)

    table = array.reshape(len(array), -1)
    limits = _exact_below_by_column(table, was_rounded) if None in floats else math.inf
    return Operand(array, None, Storage(limits, rounding_of_columns(types)))


def _check_type(name: str, type_name: str) -> None:
    """Refuse a type that does not hold real numbers, even if NumPy would convert it to them."""
    type_name = type_name.lower()
    for kind, prefixes in _TYPE_PREFIXES.items():
        if type_name.startswith(prefixes):
            raise _not_real(name, kind)


def _exact_below_by_column(table: Array, was_rounded: Callable[[int], bool]) -> PerColumn:
    """`Storage.exact_below` for `(n, k)`. Only columns with large values are looked into."""
    largest = np.fmax(np.fmax.reduce(table), -np.fmin.reduce(table)).tolist()
    return per_column(
        _EXACT_INTEGERS if size >= _EXACT_INTEGERS and was_rounded(j) else math.inf
        for j, size in enumerate(largest)
    )


def _rounds(column: Any) -> bool:
    """Whether float64 rounds a large number in a series or a 1-D array."""
    rows = getattr(column, "iloc", column)
    for start in range(0, len(column), _COMPARED_ROWS):
        part = rows[start : start + _COMPARED_ROWS]
        values = np.asarray(part)
        if values.dtype.kind in "iu":
            is_rounded = _narrowed(Operand(values), np.float64).storage.exact_below != math.inf
        else:  # With nulls, `values` is rounded already.
            cells = part.to_pylist() if library_of(part) == "pyarrow" else part
            is_rounded = any(map(_is_rounded, cells))
        if is_rounded:
            return True
    return False


def _is_rounded(value: Any) -> bool:
    """Whether a value is a large, exact number that float64 cannot hold."""
    if isinstance(value, np.integer):
        value = int(value)  # NumPy would compare it with a float as a float.
    if not isinstance(value, numbers.Rational | decimal.Decimal):
        return False
    nearest = _float(value)
    return abs(nearest) >= _EXACT_INTEGERS and nearest != value


def _float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _from_objects(name: str, array: Array) -> Array:
    """Floats from an object array, as frames of mixed or nullable types give."""
    missing = []
    for kind in set(map(type, array.flat)):
        if kind.__name__ in ("NoneType", "NAType"):
            missing.append(kind)
        elif issubclass(kind, str | bytes):
            raise _not_real(name, "text")
        elif issubclass(kind, np.timedelta64) or hasattr(kind, "isoformat"):
            raise _not_real(name, "dates or durations")
        elif not issubclass(kind, numbers.Real | decimal.Decimal | np.bool):
            is_complex = issubclass(kind, numbers.Complex)
            raise _not_real(name, "complex" if is_complex else "objects that are not numbers")
    values = (math.nan if type(value) in missing else _float(value) for value in array.flat)
    return np.fromiter(values, float, array.size).reshape(array.shape)


def _stored_rounding(xp: Backend, operand: Operand) -> PerColumn:
    stored = operand.storage.rounding
    return rounding_of(xp, operand.values.dtype) if stored is None else stored


def _moved(xp: Backend, name: str, operand: Operand, host: Array) -> Operand:
    """A NumPy operand in another library, which may lack its type."""
    source = operand.values.dtype
    if source.kind != "b":
        has_float64 = "float64" in xp.__array_namespace_info__().dtypes(device=xp.device(host))
        if source.kind == "f":
            is_float64 = source.itemsize == 8 and has_float64
        else:
            is_float64 = xp.default_dtype("real floating", host) == xp.float64
        if name == "weights" and source.kind == "f" and source.itemsize > 2 and not has_float64:
            operand = _clamped(operand)
        operand = _narrowed(operand, np.float64 if is_float64 else np.float32)
    values, mask = (
        a if a is None else xp.asarray(np.array(a), device=xp.device(host)) for a in operand[:2]
    )
    return Operand(values, mask, operand.storage)


def _clamped(weights: Operand) -> Operand:
    """The weights within the normal range of float32, so that none becomes 0 or infinite."""
    info, size = np.finfo(np.float32), np.abs(weights.values)
    is_tiny = (size > 0) & (size < info.smallest_normal)
    is_huge = (size > info.max) & (size < math.inf)
    raised, lowered = bool(is_tiny.any()), bool(is_huge.any())
    if not (raised or lowered):
        return weights
    size = np.where(is_tiny, info.smallest_normal, np.where(is_huge, info.max, size))
    storage = weights.storage._replace(raised=raised, lowered=lowered)
    return Operand(np.copysign(size, weights.values), weights.mask, storage)


def _narrowed(operand: Operand, dtype: DType) -> Operand:
    """A NumPy operand in another float type, with a record of what that rounded."""
    source, limits = operand.values, operand.storage.exact_below
    with np.errstate(over="ignore", invalid="ignore"):
        values = source.astype(dtype, copy=False)
        if values is not source and not np.array_equal(
            values.astype(source.dtype), source, equal_nan=source.dtype.kind == "f"
        ):
            limits = 0.0 if source.dtype.kind == "f" else exact_below(NUMPY, operand, dtype)
    stored = _stored_rounding(NUMPY, operand)
    storage = operand.storage._replace(exact_below=limits, rounding=stored)
    return Operand(values, operand.mask, storage)


def _not_real(name: str, kind: str) -> NotRealError:
    verb = "is" if kind == "complex" else "holds"
    return NotRealError(f"{name} {verb} {kind}, where real numbers are needed. {_REMEDIES[kind]}")
