"""From whatever the caller holds to real arrays of one library."""

import decimal
import functools
import itertools
import math
import numbers
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from .._backend import NUMPY, Array, Backend, DType, backend_of
from .._core.arithmetic.rounding import ROUNDING, PerColumn, by_column, per_column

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


class _Axis(NamedTuple):
    """The labels of one axis of a pandas or xarray object."""

    dimension: Any  # Its name, or None.
    labels: Any  # A pandas index, or None.


def operands(like: Array | None = None, **given: Any) -> tuple[Backend, dict[str, Operand]]:
    """The arguments as arrays of one library. `like` is an array of the fit that they are for."""
    found = {name: operand_of(name, value) for name, value in given.items()}
    paired = {name: value for name, value in given.items() if name != "ridge"}
    if paired:
        check_indexes(paired, found[next(iter(paired))].values.ndim, is_new=like is not None)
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
    if is_data_array(value):
        return operand_of(name, value.data)
    _refuse_unloaded(name, value)
    if hasattr(value, "todense") or getattr(value, "is_sparse", False) is True:
        raise TypeError(f"{name} is sparse. Make it dense first, as with .toarray().")
    if array_api_compat.is_array_api_obj(value) and not isinstance(value, np.ndarray | np.generic):
        if backend_of(value).isdtype(value.dtype, "complex floating"):
            raise _not_real(name, "complex")
        return Operand(value)
    read = _from_frame if _library(value) in _FRAME_LIBRARIES else _from_array_like
    operand = read(name, value)
    return _narrowed(operand, np.float64) if operand.values.dtype.itemsize > 8 else operand


def is_data_array(value: Any) -> bool:
    """Whether the value is a `DataArray` or a `Variable` of xarray."""
    return hasattr(type(value), "dims") and hasattr(type(value), "get_axis_num")


def column_names(X: Any) -> tuple[Any, ...] | None:
    """The labels of a frame's columns, unless they are just their positions."""
    labels = column_labels(X)
    return None if labels is None or labels == tuple(range(len(labels))) else labels


def column_labels(X: Any) -> tuple[Any, ...] | None:
    """The labels of a frame's columns, or the text along the last axis of a `DataArray`."""
    if type(X) is np.ndarray or getattr(X, "ndim", 2) < 2:
        return None
    if is_data_array(X):
        labels = row_index(X, -1)
        return tuple(labels) if labels is not None and labels.inferred_type == "string" else None
    labels = getattr(X, "column_names" if _library(X) == "pyarrow" else "columns", None)
    return None if labels is None else tuple(labels)


def columns_differ(a: tuple[Any, ...] | None, b: tuple[Any, ...] | None) -> bool:
    """Whether two sets of labels contradict each other. None stands for the positions."""
    if a is not None and b is not None:
        return a != b
    labels = a or b or ()
    positions = tuple(range(len(labels)))
    return labels != positions and set(labels) == set(positions)


def row_axis(design_ndim: int, ndim: int) -> int:
    """Where the rows are in an argument of `ndim` axes, beside an X of `design_ndim`."""
    return max(min(design_ndim - 2, ndim - 1), 0)


def row_index(value: Any, axis: int) -> Any:
    """The index of a pandas object, or the coordinates along an axis of a `DataArray`, or None."""
    if is_data_array(value):
        return getattr(value, "indexes", {}).get(value.dims[axis])
    return getattr(value, "index", None) if _library(value) == "pandas" else None


def check_indexes(given: dict[str, Any], ndim: int | None = None, *, is_new: bool = False) -> None:
    """Refuse arguments whose labels say that their entries may not correspond.

    The first argument is the design, of `ndim` axes. If the rows are new to a fit, the others
    may have batch axes that the design lacks.
    """
    if all(type(value) is np.ndarray for value in given.values()):
        return
    (first, X), *others = given.items()
    ndim = getattr(X, "ndim", None) if ndim is None else ndim
    # Each argument's axes, by their distance from its rows. The columns of X pair with nothing.
    axes = {first: _axes(X, row_axis(ndim or 0, ndim or 0))}
    axes[first].pop(1, None)
    for name, value in others:
        axes[name] = _axes(value, _rows_in(value, X, ndim, is_new) if is_data_array(value) else 0)
    for (a, of_a), (b, of_b) in itertools.combinations(axes.items(), 2):
        for place in sorted(of_a.keys() & of_b.keys(), key=abs):
            _check_axes(a, b, of_a[place], of_b[place], "entries" if place else "rows")
    targets, weights = (column_labels(given.get(name)) for name in ("y", "weights"))
    if targets and weights and targets != weights and set(targets) == set(weights):
        raise ValueError(
            f"weights has the columns {weights}, but those of y are {targets}. Select them in "
            "one order."
        )


def _rows_in(array: Any, X: Any, design_ndim: int | None, is_new: bool) -> int:
    """The axis of a `DataArray` that is paired with the rows of X."""
    if design_ndim is None:
        design_ndim = np.ndim(X.values if isinstance(X, Operand) else X)
    least = row_axis(design_ndim, array.ndim)
    if not is_new or not design_ndim:
        return least
    own = row_axis(design_ndim, design_ndim)
    n = np.shape(X.values if isinstance(X, Operand) else X)[own]
    places = [i for i in range(least, array.ndim) if array.shape[i] == n]
    named = [i for i in places if is_data_array(X) and array.dims[i] == X.dims[own]]
    return (*named, *places, least)[0]


def _axes(value: Any, rows: int) -> dict[int, _Axis]:
    """The labelled axes, by their distance from that of the rows."""
    if not is_data_array(value):
        index = row_index(value, rows)
        return {} if index is None else {0: _Axis(None, index)}
    return {
        # xarray calls axes that were given no name dim_0, dim_1 and so on.
        i - rows: _Axis(None if re.fullmatch(r"dim_\d+", str(dim)) else dim, row_index(value, i))
        for i, dim in enumerate(value.dims)
        if i == rows or value.shape[i] != 1  # An axis of size 1 broadcasts.
    }


def _check_axes(a: str, b: str, of_a: _Axis, of_b: _Axis, things: str) -> None:
    if None not in (of_a.dimension, of_b.dimension) and of_a.dimension != of_b.dimension:
        raise ValueError(
            f"The dimension {of_a.dimension!r} of {a} would be paired with {of_b.dimension!r} of "
            f"{b}. Transpose or rename them, or pass .data to pair {things} by position."
        )
    if of_a.labels is not None and of_b.labels is not None and not of_a.labels.equals(of_b.labels):
        dimension = of_a.dimension or of_b.dimension
        along = "" if dimension is None else f" along {dimension!r}"
        raise ValueError(
            f"{a} and {b} have different indexes{along}, so their {things} may not correspond. "
            f"Align them, or pass {'.data' if along else '.to_numpy()'} on "
            f"{a if of_a.dimension else b} to pair {things} by position."
        )


def _refuse_unloaded(name: str, value: Any) -> None:
    """Refuse what only describes data, or holds several arrays."""
    library, kind = _library(value), type(value)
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


def _not_real(name: str, kind: str) -> NotRealError:
    verb = "is" if kind == "complex" else "holds"
    return NotRealError(f"{name} {verb} {kind}, where real numbers are needed. {_REMEDIES[kind]}")


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0].removesuffix("lib")
