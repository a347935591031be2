"""From whatever the caller holds to real arrays of one library."""

import decimal
import math
import numbers
from typing import Any, NamedTuple, TypeAlias

import array_api_compat
import numpy as np

from ._backend import NUMPY, Array, Backend, DType, backend_of
from ._core.equations import ROUNDING

Rounding: TypeAlias = float | tuple[float, ...]
"""The relative error to allow for in the stored values of all columns, or of each."""

_REMEDIES = {
    "complex": "Fit its real and imaginary parts as separate columns or targets.",
    "text": "Parse numbers first, and encode categories as 0/1 columns.",
    "dates or durations": "Convert them to numbers, such as days since the first date.",
    "categories": "Encode them as 0/1 columns.",
    "objects that are not numbers": "Pass an array of real numbers.",
}


class Operand(NamedTuple):
    """One argument, as an array."""

    values: Array
    mask: Array | None  # True where an entry is missing.
    exact_below: float = math.inf  # From this magnitude on, the values have been rounded.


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
        name: operand if name in foreign else _moved(xp, operand, host)
        for name, operand in found.items()
    }


def float_type(xp: Backend, *arrays: Array) -> DType:
    """The widest float type among the arrays; integers count as the library's default float."""
    default = xp.default_dtype("real floating", arrays[0])
    types = [a.dtype if xp.isdtype(a.dtype, "real floating") else default for a in arrays]
    return xp.float64 if any(xp.finfo(dtype).bits > 32 for dtype in types) else xp.float32


def exact_below(xp: Backend, operand: Operand, dtype: DType) -> float:
    """The magnitude up to which the operand's values survive a cast to `dtype`."""
    source, info = operand.values.dtype, xp.finfo(dtype)
    if xp.isdtype(source, "integral") and xp.iinfo(source).bits >= info.bits:
        return 2 / float(info.eps)
    return operand.exact_below


def rounding_of(xp: Backend, dtype: DType) -> float:
    """The relative error to allow for in values that were stored in this type."""
    if not xp.isdtype(dtype, "real floating"):
        return 0.0
    info = xp.finfo(dtype)
    return (ROUNDING if info.bits > 16 else 0.5) * float(info.eps)


def operand_of(name: str, value: Any) -> Operand:
    """One argument as a real array of its own library."""
    if type(value) is np.ndarray and value.dtype.char in "fd":
        return Operand(value, None)
    if value is None:
        raise TypeError(f"{name} is None, where an array is needed.")
    if hasattr(value, "__dask_graph__"):
        raise TypeError(
            f"{name} is a lazy dask collection. Use normeq.dask.fit, which does not load it."
        )
    if hasattr(value, "todense") or getattr(value, "is_sparse", False) is True:
        raise TypeError(f"{name} is sparse. Make it dense first, as with .toarray().")
    if array_api_compat.is_array_api_obj(value) and not isinstance(value, np.ndarray | np.generic):
        if backend_of(value).isdtype(value.dtype, "complex floating"):
            raise _not_real(name, "complex")
        return Operand(value, None)
    _check_columns(name, value)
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
    if array.dtype.itemsize > 8:
        return _narrowed(Operand(array, mask), np.float64)
    return Operand(array, mask)


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a frame's columns, if they are all text."""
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


def _check_columns(name: str, value: Any) -> None:
    """Refuse the columns of a frame that would turn into numbers silently."""
    if _library(value) not in ("pandas", "polars", "pyarrow"):
        return
    is_frame, is_arrow = hasattr(value, "columns"), _library(value) == "pyarrow"
    if is_arrow:
        columns = [(f.name, f.type) for f in value.schema] if is_frame else [(None, value.type)]
    else:
        columns = (
            list(zip(value.columns, value.dtypes, strict=True))
            if is_frame
            else [(None, value.dtype)]
        )
    for label, dtype in columns:
        where, kind = f"Column {label!r} of {name}" if is_frame else name, str(dtype).lower()
        if kind.startswith(("categor", "enum", "dictionary")):
            raise _not_real(where, "categories")
        if kind.startswith(("date", "time", "duration", "period")):
            raise _not_real(where, "dates or durations")
        if kind.startswith(("str", "large_str")):
            raise _not_real(where, "text")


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
    values = [math.nan if type(value) in missing else float(value) for value in array.flat]
    return np.reshape(values, array.shape)


def _moved(xp: Backend, operand: Operand, host: Array) -> Operand:
    """A NumPy operand in another library, which may lack its type."""
    if operand.values.dtype.kind != "b":
        types = xp.__array_namespace_info__().dtypes(device=xp.device(host))
        if operand.values.dtype.kind == "f":
            is_wide = operand.values.dtype.itemsize == 8 and "float64" in types
        else:
            is_wide = xp.default_dtype("real floating", host) == xp.float64
        operand = _narrowed(operand, np.float64 if is_wide else np.float32)
    values, mask = (
        a if a is None else xp.asarray(np.array(a), device=xp.device(host)) for a in operand[:2]
    )
    return Operand(values, mask, operand.exact_below)


def _narrowed(operand: Operand, dtype: DType) -> Operand:
    with np.errstate(over="ignore", invalid="ignore"):
        values = operand.values.astype(dtype, copy=False)
        exact = np.array_equal(values.astype(operand.values.dtype), operand.values, equal_nan=True)
    return Operand(values, operand.mask, operand.exact_below if exact else 0.0)


def _not_real(name: str, kind: str) -> TypeError:
    verb = "is" if kind == "complex" else "holds"
    return TypeError(f"{name} {verb} {kind}, where real numbers are needed. {_REMEDIES[kind]}")


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0].removesuffix("lib")
