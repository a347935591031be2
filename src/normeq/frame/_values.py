"""What a formula computes: numbers, several columns of them, or categories, with a row for each."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues

from .._backend import Array


@dataclasses.dataclass(frozen=True)
class Categories:
    """A factor, and how it is to be coded."""

    values: pd.Categorical
    contrasts: Any = None
    spans_intercept: bool = True
    has_fixed_levels: bool = False  # Otherwise the rows that are fitted decide them.


def categorical(values: Any, dtype: pd.CategoricalDtype | None = None) -> pd.Categorical:
    """Values as categories. A narrow float's level is the decimal that it prints as."""
    is_half = getattr(values, "dtype", None) == np.float16  # No pandas index holds these.
    found = pd.Categorical(values.astype(np.float32) if is_half else values, dtype=dtype)
    if found.categories.dtype != np.float32:
        return found
    levels = np.asarray(found.categories, np.float16 if is_half else np.float32)
    return found.rename_categories(levels.astype(str).astype(float))


def factorised(values: Array) -> tuple[Array, Array]:
    """Each value's place among the distinct ones, and those in order."""
    if values.dtype.kind == "i" and values.size:
        least = int(values.min())
        if (span := int(values.max()) - least + 1) <= len(values):  # A table beats hashing.
            values, is_used = np.subtract(values, least, dtype=np.int64), np.zeros(span, bool)
            is_used[values] = True
            codes = values if is_used.all() else (np.cumsum(is_used) - 1).take(values)
            return codes, np.flatnonzero(is_used) + least
    return pd.factorize(values, sort=True)


def has_rows(value: Any, count: int) -> bool:
    """Whether a value has one entry for each row, unlike a constant or a function."""
    parts = _parts(value)
    kinds = np.ndarray | pd.Series | pd.DataFrame | pd.Categorical
    return bool(parts) and all(isinstance(a, kinds) and a.shape[:1] == (count,) for a in parts)


def is_null(value: Any, count: int) -> Array:
    """Which rows hold a null or NaN anywhere."""
    found = np.zeros(count, bool)
    for part in _parts(value) if has_rows(value, count) else ():
        nulls = np.asarray(pd.isna(part))
        found |= nulls.any(axis=tuple(range(1, nulls.ndim)))
    return found


def at_rows(value: Any, rows: Array) -> Any:
    """The value at these rows, and null where a row is -1. A series keeps its kind of number."""

    def taken(part: Any) -> Any:
        if isinstance(part, pd.Categorical):
            return part.take(rows, allow_fill=True)
        if isinstance(part, pd.DataFrame):
            return pd.DataFrame({name: taken(column) for name, column in part.items()})
        if isinstance(part, pd.Series) and part.dtype.kind in "biu":
            return pd.Series(part.convert_dtypes().array.take(rows, allow_fill=True))
        array = np.asarray(part) if isinstance(part.dtype, np.dtype) else part.array
        kinds = dict.fromkeys("biu", float) | dict.fromkeys("SUT", object)
        array = array.astype(kinds[array.dtype.kind]) if array.dtype.kind in kinds else array
        array = pd.api.extensions.take(array, rows, allow_fill=True)
        return pd.Series(array, copy=False) if isinstance(part, pd.Series) else array

    return _each(taken, value)


def spread(values: Array, known: Array, fill: float = -1) -> Array:
    """The values of the known rows in their places among all rows, with `fill` for the others."""
    if known.all():
        return values
    found = np.full(len(known), fill, values.dtype)
    found[known] = values
    return found


def with_nulls(value: Any, is_missing: Array) -> Any:
    """The value, with a null in each row that is missing, whatever was computed there."""
    count = len(is_missing)
    if not has_rows(value, count) or not (is_missing & ~is_null(value, count)).any():
        return value
    return at_rows(value, np.where(is_missing, -1, np.arange(count)))


def with_nans(value: Any) -> Any:
    """A series of pandas' nullable numbers as floats, and any other value as it is."""
    is_nullable = _is_series_of(value, "biuf") and not isinstance(value.dtype, np.dtype)
    return value.astype("Float64").astype(float) if is_nullable else value


def as_float64(value: Any) -> Any:
    """Integers and narrow floats as float64, and any other value as it is."""
    is_numeric = isinstance(value, pd.Series | np.ndarray | np.number) and value.dtype.kind in "iuf"
    return with_nans(value).astype(float) if is_numeric else value


def without_nulls(value: Any) -> Any:
    """A series of numbers with its gaps filled from other rows, for a method that goes by row."""
    if not _is_series_of(value, "iuf") or not 0 < value.count() < len(value):
        return value
    return value.ffill().bfill().astype(getattr(value.dtype, "numpy_dtype", value.dtype))


def in_numpy_types(value: Any) -> Any:
    """A series of floats or truth values in NumPy's own type. A null truth value reads False."""
    if _is_series_of(value, "bO") and pd.api.types.infer_dtype(value) == "boolean":
        return pd.Series(value.to_numpy(bool, na_value=False), value.index)
    return with_nans(value) if _is_series_of(value, "f") else value


def _is_series_of(value: Any, kinds: str) -> bool:
    return isinstance(value, pd.Series) and value.dtype.kind in kinds


def _parts(value: Any) -> list[Any]:
    found: list[Any] = []
    _each(found.append, value)
    return found


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each array in a value."""
    if isinstance(value, FactorValues):
        inner = _each(function, value.__wrapped__)
        return FactorValues(inner, metadata=value.__formulaic_metadata__)
    if isinstance(value, Categories):
        return dataclasses.replace(value, values=function(value.values))
    if isinstance(value, dict):
        return {name: _each(function, part) for name, part in value.items()}
    return function(value)
