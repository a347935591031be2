"""Labelled arguments as arrays that have the same axes: first the rows, then one for each other."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from .._backend import Array
from .._input.arrays import Storage, operand_of, rounding_of_columns

TERM = "term"
_EXACT_INTEGERS = 2.0**53


class Cubes(NamedTuple):
    """Each array has size 1 along the dimensions that it lacks. X has one more axis, of columns."""

    x: Array
    y: Array
    w: Array | None
    labels: xr.DataArray  # It has the dimensions in their order, and the coordinates.
    names: list[str]  # Of the columns.
    storage: Storage  # What joining the columns in one type hides.


def read_cubes(X: Any, y: Any, weights: Any, dim: Hashable, time_unit: Any) -> Cubes:
    """Match the dimensions by name. Nothing that is chunked is computed."""
    if not isinstance(y, xr.DataArray):
        raise TypeError(
            f"y must be a DataArray, not {type(y).__name__}. Of a Dataset, pass one variable."
        )
    if dim not in y.dims:
        raise ValueError(f"y has no dimension {dim!r} to fit along. Its dimensions are {y.dims}.")
    columns = {name: _with_numpy_dates(column) for name, column in _columns(X, y).items()}
    for name, column in columns.items():
        if dim not in column.dims:
            raise ValueError(f"Column {name!r} has the dimensions {column.dims}, but not {dim!r}.")
    if not (weights is None or isinstance(weights, xr.DataArray)):
        if np.shape(weights) != (y.sizes[dim],):
            raise ValueError(f"weights must be a DataArray, or have one value for each {dim!r}.")
        weights = xr.DataArray(weights, dims=[dim])
    if weights is not None and dim not in weights.dims:
        weights = weights.expand_dims({dim: y.sizes[dim]})
    numbers = _as_numbers(columns, time_unit)
    given = [y, *numbers, *([] if weights is None else [weights])]
    try:
        given = list(xr.align(*given, join="exact", copy=False))
    except ValueError as error:
        raise ValueError(
            f"X, y and the weights must have equal coordinates. Align them first: {error}"
        ) from error
    if any(TERM in a.dims or TERM in a.coords for a in given):
        raise ValueError(f"The result has a dimension {TERM!r}, so rename that of the data.")

    given = list(xr.unify_chunks(*given))
    dims = list(dict.fromkeys([dim, *(d for a in given for d in a.dims)]))
    x = [a.variable for a in given[1 : len(numbers) + 1]]
    shape = {d: n for a in x for d, n in a.sizes.items()}
    x = xr.Variable.concat([a.set_dims(shape) for a in x], TERM).set_dims([*dims, TERM])  # type: ignore[no-untyped-call, unused-ignore]
    w = None if weights is None else given[-1].variable.set_dims(dims).data
    coords = xr.merge(
        [a.coords.to_dataset() for a in given], compat="override", join="exact"
    ).coords
    sizes = {d: n for a in given for d, n in a.sizes.items()}
    labels = xr.DataArray(np.broadcast_to(0, [sizes[d] for d in dims]), coords, dims)

    types = [a.dtype for a in numbers]
    limits = tuple(_EXACT_INTEGERS if t.kind in "iu" and t.itemsize == 8 else np.inf for t in types)
    storage = Storage(limits, rounding_of_columns(types)) if len(set(types)) > 1 else Storage()
    return Cubes(
        x.data, given[0].variable.set_dims(dims).data, w, labels, [*map(str, columns)], storage
    )


def _columns(X: Any, y: xr.DataArray) -> dict[Hashable, xr.DataArray]:
    if isinstance(X, xr.Dataset) and X.data_vars:
        return dict(X.data_vars)
    if isinstance(X, xr.DataArray):
        return {"x" if X.name is None else X.name: X}
    if isinstance(X, Hashable) and X in y.coords:
        return {X: y.coords[X]}
    if isinstance(X, str):
        raise ValueError(f"y has no coordinate {X!r}. Its coordinates are {tuple(y.coords)}.")
    raise TypeError(
        "X must be the name of a coordinate of y, a DataArray, or a Dataset with a variable for "
        f"each column, not {'an empty Dataset' if isinstance(X, xr.Dataset) else type(X).__name__}."
    )


def _with_numpy_dates(column: xr.DataArray) -> xr.DataArray:
    """Dates with a time zone in UTC, periods at their starts, and `datetime` objects converted."""
    is_numpys = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
    if is_numpys or column.ndim != 1 or column.chunks:
        return column
    values = pd.Index(column.to_numpy().tolist())
    if isinstance(values, pd.PeriodIndex):
        values = values.to_timestamp()
    elif values.inferred_type not in ("date", "datetime", "datetime64"):
        return column
    dates = pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
    return xr.DataArray(dates, column.coords, column.dims)


def _as_numbers(columns: dict[Hashable, xr.DataArray], time_unit: Any) -> list[xr.DataArray]:
    """The columns, with dates and durations counted in `time_unit`."""
    times = [name for name, column in columns.items() if _is_time(column)]
    if times and time_unit is None:
        raise ValueError(
            f'Column {times[0]!r} holds times, so its slope needs a unit. Pass time_unit="1D" for '
            'days, or "365.25D" for years.'
        )
    if time_unit is not None and not times:
        raise ValueError("time_unit is for a column of dates or durations, and X has none.")
    for name in columns.keys() - times:
        operand_of(f"Column {name!r}", np.zeros(0, columns[name].dtype))  # It refuses text.
    unit = _seconds(time_unit) if times else 1.0
    return [_in_seconds(a) / unit if name in times else a for name, a in columns.items()]


def _is_time(column: xr.DataArray) -> bool:
    """Dates of other calendars are objects, which have the accessor that xarray gives dates."""
    return column.dtype.kind in "Mm" or (column.dtype.kind == "O" and hasattr(column, "dt"))


def _seconds(time_unit: Any) -> float:
    try:
        seconds = pd.Timedelta(time_unit) / pd.Timedelta(seconds=1)
    except ValueError:
        seconds = np.nan
    if not seconds > 0 or isinstance(time_unit, int | float):
        raise ValueError(
            f'time_unit must be a fixed, positive duration such as "1D", not {time_unit!r}. '
            'For years, pass "365.25D".'
        )
    return seconds


def _in_seconds(column: xr.DataArray) -> xr.DataArray:
    """Durations as they are, and dates from the first of them."""
    second = np.timedelta64(1, "s")

    def since(dates: Array, first: Array) -> Array:
        if dates.dtype.kind == "O":
            return (dates - first).astype("m8[us]") / second
        # In nanoseconds, a difference of more than 292 years would overflow.
        whole, start = dates.astype("M8[s]"), first.astype("M8[s]")
        return (whole - start) / second + ((dates - whole) - (first - start)) / second

    if column.dtype.kind == "m" or not column.size:
        return column / second if column.dtype.kind == "m" else xr.zeros_like(column, float)
    place = 0 if column.chunks else int(np.argmax(column.notnull().data))
    first = column.variable[np.unravel_index(place, column.shape)]
    return xr.apply_ufunc(since, column, first, dask="parallelized", output_dtypes=[float])
