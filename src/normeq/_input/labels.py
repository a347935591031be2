"""The labels of pandas, polars, pyarrow and xarray objects, and the checks that they agree.

Arguments are always paired by position. Their labels serve only to refuse a wrong pairing.
"""

import itertools
import re
from typing import Any, TypeAlias

import numpy as np

from .._backend import Shape

_Axis: TypeAlias = tuple[Any, Any]  # The name of a dimension and its index. Either may be None.


def library_of(value: Any) -> str:
    """The name of the package that a value's type is from."""
    return type(value).__module__.partition(".")[0].removesuffix("lib")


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
    labels = getattr(X, "column_names" if library_of(X) == "pyarrow" else "columns", None)
    return None if labels is None else tuple(labels)


def columns_differ(a: tuple[Any, ...] | None, b: tuple[Any, ...] | None) -> bool:
    """Whether two sets of labels contradict each other. None stands for the positions."""
    if a is not None and b is not None:
        return a != b
    labels = a or b or ()
    positions = tuple(range(len(labels)))
    return labels != positions and set(labels) == set(positions)


def check_column_names(name: str, value: Any, fitted: tuple[Any, ...] | None) -> None:
    """Refuse a frame whose columns are not those that were fitted."""
    if (names := column_labels(value)) and columns_differ(column_names(value), fitted):
        fitted = fitted or tuple(range(len(names)))
        raise ValueError(
            f"{name} has the columns {names}, but the fit's are {fitted}. Select those, in "
            "that order, or pass .to_numpy() to go by position."
        )


def check_last_labels(name: str, value: Any, of: str, names: tuple[Any, ...] | None) -> None:
    """Refuse an option with a value for each column of X or y, if its labels contradict theirs."""
    labels = column_names(value)
    if getattr(value, "ndim", None) == 1 and (index := row_index(value, 0)) is not None:
        is_text = index.inferred_type == "string"
        is_label = is_text or not (is_data_array(value) or list(index) == [*range(len(index))])
        labels = tuple(index) if is_label else None
    if labels and columns_differ(labels, names):
        raise ValueError(
            f"{name} has the labels {labels}, but the columns of {of} are "
            f"{names or tuple(range(len(labels)))}. Put them in that order, or pass .to_numpy() "
            "to go by position."
        )


def row_axis(design_ndim: int, ndim: int) -> int:
    """Where the rows are in an argument of `ndim` axes, beside an X of `design_ndim`."""
    return max(min(design_ndim - 2, ndim - 1), 0)


def row_index(value: Any, axis: int) -> Any:
    """The index of a pandas object, or the coordinates along an axis of a `DataArray`, or None."""
    if is_data_array(value):
        return getattr(value, "indexes", {}).get(value.dims[axis])
    return getattr(value, "index", None) if library_of(value) == "pandas" else None


def check_indexes(given: dict[str, Any], ndim: int | None = None, shape: Shape = ()) -> None:
    """Refuse arguments whose labels say that their entries may not correspond.

    The first argument is the design, of `ndim` axes. Its `shape` is given if its rows are new to a
    fit, as the others may then have batch axes that it lacks.
    """
    if all(type(value) is np.ndarray for value in given.values()):
        return
    (first, X), *others = given.items()
    ndim = getattr(X, "ndim", None) if ndim is None else ndim
    axes = {first: _axes(X, row_axis(ndim or 0, ndim or 0))}
    axes[first].pop(1, None)  # The columns of X pair with nothing.
    for name, value in others:
        axes[name] = _axes(value, _rows_in(value, X, ndim, shape) if is_data_array(value) else 0)
    for a, b in itertools.combinations(axes, 2):
        for place in sorted(axes[a].keys() & axes[b].keys(), key=abs):
            _check_axes(a, b, axes[a][place], axes[b][place], "entries" if place else "rows")
    targets, weights = (column_labels(given.get(name)) for name in ("y", "weights"))
    if targets and weights and targets != weights and set(targets) == set(weights):
        raise ValueError(
            f"weights has the columns {weights}, but those of y are {targets}. Select them in "
            "one order."
        )


def _rows_in(array: Any, X: Any, ndim: int | None, shape: Shape) -> int:
    """The axis of a `DataArray` that is paired with the rows of X, which has `ndim` axes."""
    ndim = np.ndim(getattr(X, "values", X)) if ndim is None else ndim
    least, of_x = row_axis(ndim, array.ndim), row_axis(ndim, ndim)
    places = [i for i in range(least, array.ndim) if shape and array.shape[i] == shape[of_x]]
    named = [i for i in places if is_data_array(X) and array.dims[i] == X.dims[of_x]]
    return (*named, *places, least)[0]


def _axes(value: Any, rows: int) -> dict[int, _Axis]:
    """An argument's labelled axes, by their distance from the axis of its rows."""
    if not is_data_array(value):
        return {} if (index := row_index(value, rows)) is None else {0: (None, index)}
    return {
        # xarray calls axes that were given no name dim_0, dim_1 and so on.
        i - rows: (None if re.fullmatch(r"dim_\d+", str(dim)) else dim, row_index(value, i))
        for i, dim in enumerate(value.dims)
        if i == rows or value.shape[i] != 1  # An axis of size 1 broadcasts.
    }


def _check_axes(a: str, b: str, a_axis: _Axis, b_axis: _Axis, things: str) -> None:
    """Refuse to pair two axes of different names or different indexes."""
    (a_name, a_index), (b_name, b_index) = a_axis, b_axis
    if None not in (a_name, b_name) and a_name != b_name:
        raise ValueError(
            f"The dimension {a_name!r} of {a} would be paired with {b_name!r} of {b}. "
            f"Transpose or rename them, or pass .data to pair {things} by position."
        )
    if a_index is not None and b_index is not None and not a_index.equals(b_index):
        along = "" if (name := a_name or b_name) is None else f" along {name!r}"
        raise ValueError(
            f"{a} and {b} have different indexes{along}, so their {things} may not correspond. "
            f"Align them, or pass {'.data' if along else '.to_numpy()'} on "
            f"{a if a_name else b} to pair {things} by position."
        )
