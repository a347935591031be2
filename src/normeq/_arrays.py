"""From whatever the caller holds to real arrays of one library."""

import decimal
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from ._backend import NUMPY, Array, Backend, DType, backend_of
from ._core.casting import PerColumn, by_column, per_column
from ._core.equations import ROUNDING

_EXACT_INTEGERS = 2.0**53  # Float64 holds every integer up to here.
_COMPARED_ROWS = 2**16  # A column is compared with its floats this many rows at a time.
_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
_FLOAT_NAMES = {
    **dict.fromkeys(("float16", "halffloat"), np.float16),
    **dict.fromkeys(("float32", "float"), np.float32),
    **dict.fromkeys(("float64", "double"), np.float64),
}
_REMEDIES = {
    "complex": "Fit its real and imaginary parts as separate columns or targets.",
    "text": "Parse numbers first, and encode categories as 0/1 columns.",
    "dates or durations": "Convert them to numbers, such as days since the first date.",
    "categories": "Encode them as 0/1 columns.",
    "objects that are not numbers": "Pass an array of real numbers.",
}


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
    check_indexes(given)
    found = {name: operand_of(name, value) for name, value in given.items()}
    arrays = {name: operand.values for name, operand in found.items()}
    if like is not None:
        arrays["the fit"] = like
    foreign = {name: a for name, a in arrays.items() if not isinstance(a, np.ndarray | np.generic)}
    if not foreign:
        return NUMPY, found
    if len({backend_of(array).namespace for array in foreign.values()}) > 1:
        seen = ", ".join(f"{name} is from {_library(a)}" for name, a in foreign.items())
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


def operand_of(name: str, value: Any) -> Operand:
    """One argument as a real array of its own library."""
    if type(value) is np.ndarray and value.dtype.char in "fd":
        return Operand(value)
    if isinstance(value, Operand):
        return value
    if value is None:
        raise TypeError(f"{name} is None, where an array is needed.")
    if hasattr(type(value), "dims") and hasattr(type(value), "chunks"):
        return operand_of(name, _unlabelled(name, value))
    if hasattr(value, "__dask_graph__"):
        raise TypeError(
            f"{name} is a lazy dask collection. Use normeq.dask.fit, which does not load it."
        )
    if hasattr(value, "todense") or getattr(value, "is_sparse", False) is True:
        raise TypeError(f"{name} is sparse. Make it dense first, as with .toarray().")
    if array_api_compat.is_array_api_obj(value) and not isinstance(value, np.ndarray | np.generic):
        if backend_of(value).isdtype(value.dtype, "complex floating"):
            raise _not_real(name, "complex")
        return Operand(value)
    read = _from_frame if _library(value) in _FRAME_LIBRARIES else _from_array_like
    operand = read(name, value)
    return _narrowed(operand, np.float64) if operand.values.dtype.itemsize > 8 else operand


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a frame's columns, if they are all text."""
    if type(X) is np.ndarray or getattr(X, "ndim", 2) == 1:
        return None
    names = getattr(X, "column_names" if _library(X) == "pyarrow" else "columns", None)
    return (
        None if names is None or not all(isinstance(name, str) for name in names) else tuple(names)
    )


def check_indexes(given: dict[str, Any]) -> None:
    """Refuse pandas objects whose rows may not correspond."""
    labelled = [
        (name, v.index)
        for name, v in given.items()
        if _library(v) == "pandas" and hasattr(v, "index")
    ]
    for name, index in labelled[1:]:
        if not index.equals(labelled[0][1]):
            raise ValueError(
                f"{labelled[0][0]} and {name} have different indexes, so their rows may not "
                "correspond. Align them, or pass .to_numpy() to pair rows by position."
            )


def _unlabelled(name: str, value: Any) -> Any:
    """The array inside an xarray object."""
    if hasattr(value, "data_vars"):
        raise TypeError(
            f"{name} is a Dataset. Pass one of its variables, or stack them as columns with "
            '.to_dataarray().transpose(..., "variable").'
        )
    if value.chunks is not None:
        raise TypeError(
            f"{name} is a chunked DataArray. Pass the dask arrays inside to normeq.dask.fit, which "
            "does not load them, as in normeq.dask.fit(X.data, y.data). Or call .compute() first."
        )
    return value.data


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
        kinds = dict.fromkeys("SUT", "text") | dict.fromkeys("Mm", "dates or durations")
        kind = (kinds | {"c": "complex"}).get(array.dtype.kind, "objects that are not numbers")
        raise _not_real(name, kind)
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
    library, is_frame = _library(value), hasattr(type(value), "columns")
    if not is_frame:
        columns = [(None, value.type if library == "pyarrow" else value.dtype)]
    elif library == "pyarrow":
        columns = [(field.name, field.type) for field in value.schema]
    else:
        columns = list(zip(value.columns, value.dtypes, strict=True))
    floats = [
        _float_type_of_column(f"Column {label!r} of {name}" if is_frame else name, dtype)
        for label, dtype in columns
    ]
    array, _ = _as_numpy(name, value)
    if array.dtype.kind != "f" or not array.size or array.ndim != 1 + is_frame:
        return Operand(array)

    def column(j: int) -> Any:
        if not is_frame:
            return value
        if library == "pandas":
            return value.iloc[:, j]
        return value.column(j) if library == "pyarrow" else value.to_series(j)

    limits: PerColumn = math.inf
    if None in floats:
        table = array.reshape(len(array), -1)
        limits = _exact_below_by_column(table, lambda j: floats[j] is None and _rounds(column(j)))
    stored = per_column(0.0 if t is None else rounding_of(NUMPY, np.dtype(t)) for t in floats)
    return Operand(array, None, Storage(limits, stored))


def _float_type_of_column(where: str, dtype: Any) -> DType | None:
    """The NumPy type of a column of floats. Refuse one that would turn into numbers silently."""
    kind = str(dtype).lower()
    if kind.startswith(("categor", "enum", "dictionary")):
        raise _not_real(where, "categories")
    if kind.startswith(("date", "time", "duration", "period")):
        raise _not_real(where, "dates or durations")
    if kind.startswith(("str", "large_str")):
        raise _not_real(where, "text")
    # pandas has such names as "Sparse[float32, nan]" and "float[pyarrow]".
    return _FLOAT_NAMES.get(kind.removeprefix("sparse[").partition(",")[0].partition("[")[0])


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
            cells = part.to_pylist() if _library(part) == "pyarrow" else part
            is_rounded = any(map(_is_rounded, cells))
        if is_rounded:
            return True
    return False


def _is_rounded(value: Any) -> bool:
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
            is_wide = source.itemsize == 8 and has_float64
        else:
            is_wide = xp.default_dtype("real floating", host) == xp.float64
        if name == "weights" and source.kind == "f" and source.itemsize > 2 and not has_float64:
            operand = _clamped(operand)
        operand = _narrowed(operand, np.float64 if is_wide else np.float32)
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


def _not_real(name: str, kind: str) -> TypeError:
    verb = "is" if kind == "complex" else "holds"
    return TypeError(f"{name} {verb} {kind}, where real numbers are needed. {_REMEDIES[kind]}")


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0].removesuffix("lib")
