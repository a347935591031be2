"""The shapes of X, y and the weights: checked once, and given the axes that the core expects."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backend import (
    NUMPY,
    Array,
    Backend,
    DType,
    Shape,
    is_symbolic,
    leaves,
    nominal,
    replace,
    size_of,
    tree_map,
)
from .._core.arithmetic.rounding import PerColumn
from .._core.data.rows import Rows
from .._core.solve.casting import Cast
from .._core.solve.solution import LinearModel
from .arrays import Operand, exact_below, float_type, operands, rounding, rounding_of
from .labels import check_column_names, check_last_labels, column_names
from .limits import MAX_COLUMNS, check_columns
from .per_fit import PerFitOptions, in_any_mask, masked_where_used, read_columns
from .ridge import PerFit, Ridge, read_ridge, values_of

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


class Data(NamedTuple):
    """The arguments of a fit, as the core takes them."""

    xp: Backend
    rows: Rows
    targets: Shape
    cast: Cast | None
    per_fit: PerFitOptions
    x_rounding: PerColumn
    y_rounding: float

    @property
    def has_weights(self) -> bool:
        """Whether there are weights other than a mask."""
        return self.rows.w is not None and self.rows.w.dtype != self.xp.bool

    def model_for(self, model: LinearModel) -> LinearModel:
        """The model, with the rounding of this data."""
        return replace(model, x_rounding=self.x_rounding, y_rounding=self.y_rounding)


class Expected(NamedTuple):
    """What new data has to match."""

    like: Array
    batch: Shape
    k: int
    targets: Shape
    columns: tuple[str, ...] | None
    target_names: tuple[str, ...] | None = None
    column_masks: Array | None = None


def read_data(
    X: Any,
    y: Any,
    weights: Any,
    missing: str,
    fitted: Expected | None = None,
    *,
    ridge: Any = None,
    columns: Any = None,
    has_dual: bool = False,
) -> Data:
    """Check X, y and the weights against each other, and give them the axes of `Rows`.

    `has_dual` says that the fit can take any number of columns, if it has few enough rows.
    """
    drop = missing == "drop"
    has_extras = drop or weights is not None or fitted is not None or columns is not None
    if not has_extras and (ridge is None or type(ridge) is float) and _is_plain_table(X, y):
        rows = Rows(X, y if y.ndim > 1 else y[:, None], None, X.dtype.type)
        error = rounding_of(NUMPY, X.dtype)
        per_fit = PerFitOptions(None if ridge is None else Ridge(np.asarray(ridge), None))
        return Data(NUMPY, rows, y.shape[1:], None, per_fit, error, error)
    like = () if fitted is None else (fitted.like,)
    optional = {"weights": weights, "ridge": values_of(ridge), "columns": columns}
    xp, given = operands(*like, X=X, y=y, **{n: a for n, a in optional.items() if a is not None})
    seen = {name: tuple(operand.values.shape) for name, operand in given.items()}
    x_shape = (
        _design_shape(seen["X"], has_dual) if fitted is None else _new_shape(X, seen["X"], fitted)
    )
    if fitted is not None and fitted.targets:
        check_column_names("y", y, fitted.target_names)
    y_shape, targets = _target_shape(seen, x_shape, fitted)
    if isinstance(ridge, PerFit) and targets:
        check_last_labels("PerFit", values_of(ridge), "y", column_names(y))
    x, y = _reshaped(xp, given["X"], x_shape), _reshaped(xp, given["y"], y_shape)
    w = Operand(None)
    if weights is not None:
        w = _reshaped(xp, given["weights"], _weight_shape(seen, x_shape, y_shape, targets))

    if columns is not None:
        check_last_labels("columns", columns, "X", column_names(X))
        columns = read_columns(xp, given["columns"], x_shape[-1])
        x = x if x.mask is None else x._replace(mask=masked_where_used(xp, x.mask, columns))
    elif fitted is not None:
        x = _unmasked_where_off(xp, x, fitted)

    dtype = float_type(xp, x.values, y.values, *like)
    if drop and not xp.differentiates:  # To look costs less than to allow for gaps.
        drop = any(
            size_of(a.shape) and has_gaps(xp, a) for a in leaves((y.values, x.values, w.values))
        )
    # Gaps in y give each target its own design. That is dear, so look before paying for it.
    drop_y = drop and (y_shape[-1] == 1 or not size_of(y_shape) or has_gaps(xp, y.values))
    rows = Rows(x.values, y.values, _masked_weights(xp, x, y, w), dtype, drop, drop_y)
    if nominal(rows.design_shape[-1]) > max(rows.k, 1):
        rows = replace(rows, shares_x=not _could_overflow(xp, rows))
    ridge = None if ridge is None else read_ridge(xp, ridge, given["ridge"], dtype)
    per_fit = PerFitOptions(ridge, columns)
    y_rounding = _over_targets(max, rounding(xp, y, dtype))
    cast = _cast(xp, x, y, w, dtype)
    return Data(xp, rows, targets, cast, per_fit, rounding(xp, x, dtype), y_rounding)


def _is_plain_table(X: Any, y: Any) -> bool:
    """Whether X and y need no conversion. To find that out in general is much of a small fit."""
    if not (type(X) is type(y) is np.ndarray and X.ndim == 2 and 0 < y.ndim <= 2):
        return False
    has_one_float_type = X.dtype is y.dtype and X.dtype in _FLOATS
    return has_one_float_type and len(X) == len(y) and X.shape[1] <= MAX_COLUMNS


def read_new_rows(X: Any, fitted: Expected) -> tuple[Backend, Rows, PerColumn]:
    """X alone, with masked rows absent and zeros for y; and the rounding of its columns."""
    xp, given = operands(fitted.like, X=X)
    shape = _new_shape(X, tuple(given["X"].values.shape), fitted)
    dtype = float_type(xp, given["X"].values, fitted.like)
    x, mask, _ = _unmasked_where_off(xp, _reshaped(xp, given["X"], shape), fitted)
    w = None if mask is None else ~xp.any(mask, axis=-1, keepdims=True)
    return xp, Rows(x, xp.execution.run(_zeros_for_y, x), w, dtype), rounding(xp, given["X"], dtype)


def _unmasked_where_off(xp: Backend, x: Operand, fitted: Expected) -> Operand:
    """New rows, in which no entry is masked in a column that no fit uses."""
    if x.mask is None or fitted.column_masks is None:
        return x
    return x._replace(mask=x.mask & in_any_mask(xp, fitted.column_masks))


def without(xp: Backend, weights: Array, is_absent: Array) -> Array:
    """The weights or the mask, with 0 for the rows that are absent."""
    zero = xp.zeros((), dtype=weights.dtype, device=xp.device(weights))
    return xp.where(is_absent, zero, weights)


def broadcasts(a: Shape, b: Shape) -> bool:
    """Whether two shapes have one length, and differ only where one of them is 1."""
    return len(a) == len(b) and all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True))


def _cast(xp: Backend, x: Operand, y: Operand, w: Operand, dtype: DType) -> Cast | None:
    """What the conversion to `dtype` may change, or None if it is exact."""
    x_limit, y_limit = exact_below(xp, x, dtype), _over_targets(min, exact_below(xp, y, dtype))
    if x_limit == y_limit == math.inf and not (w.storage.raised or w.storage.lowered):
        return None
    return Cast(x_limit, y_limit, w.storage.raised, w.storage.lowered)


def _over_targets(choose: Callable[[tuple[float, ...]], float], values: PerColumn) -> float:
    return choose(values) if isinstance(values, tuple) else values


def has_gaps(xp: Backend, y: Array) -> bool:
    """Whether an array may hold NaN. If so, its first row often does, which spares the rest."""
    return xp.isdtype(y.dtype, "real floating") and any(
        xp.may_be_any(xp.execution.run(_holds_nan, part)) for part in (y[..., :1, :], y)
    )


def _holds_nan(xp: Backend, a: Array) -> Array:
    return xp.isnan(xp.max(a))


def _could_overflow(xp: Backend, rows: Rows) -> bool:
    """Whether X is not finite, or so large that a weight of 0 might not cancel its square."""
    if not size_of(rows.x.shape) or rows.x.dtype == xp.bool:
        return False
    if xp.isdtype(rows.x.dtype, "unsigned integer"):  # Not every library can reduce these.
        return xp.iinfo(rows.x.dtype).max >= _squarable(xp, rows.dtype)
    return xp.may_be_any(xp.execution.run(_is_too_large, rows))


def _is_too_large(xp: Backend, rows: Rows) -> Array:
    low, high = (xp.astype(a, rows.dtype) for a in (xp.min(rows.x), xp.max(rows.x)))
    return ~(xp.maximum(-low, high) < _squarable(xp, rows.dtype))


def _squarable(xp: Backend, dtype: DType) -> float:
    """The size up to which the difference of two numbers has a finite square."""
    return float(xp.finfo(dtype).max) ** 0.5 / 2


def _zeros_for_y(xp: Backend, x: Array) -> Array:
    return xp.broadcast_to(xp.zeros((), dtype=x.dtype, device=xp.device(x)), (*x.shape[:-1], 1))


def _design_shape(shape: Shape, has_dual: bool) -> Shape:
    """The shape of X as `(*batch, n, k)`."""
    if not shape:
        raise ValueError("X is a single number; it needs an axis of rows.")
    shape = shape if len(shape) > 1 else (*shape, 1)
    _check_known(shape)
    check_columns(shape, has_dual=has_dual)
    return shape


def _new_shape(X: Any, shape: Shape, fitted: Expected) -> Shape:
    """The shape of a new X as `(*batch, q, k)`. A single fit also takes a batch of rows."""
    check_column_names("X", X, fitted.columns)
    batch, k = fitted.batch, fitted.k
    full = (*shape, 1) if len(shape) == 1 and k == 1 else shape
    full = (1,) * (len(batch) + 2 - len(full)) + full if len(full) > 1 else full
    if len(full) < 2 or full[-1] != k or (batch and not broadcasts(full[:-2], batch)):
        batched = f" or ({', '.join(map(str, batch))}, rows, {k})" if batch else ""
        advice = " For one row, pass X[None]." if shape == (k,) else ""
        raise ValueError(f"X has shape {shape}, but this fit needs (rows, {k}){batched}.{advice}")
    return full


def _check_known(shape: Shape) -> None:
    """Refuse to fit an X whose rows or columns are symbolic."""
    if is_symbolic(shape[-2:]):
        raise ValueError(
            f"X has shape {shape}, but only the number of fits may be symbolic: the rows and the "
            "columns decide how sums are blocked and how their error is estimated. Pad the rows "
            "to a fixed number, and pass a mask as weights."
        )


def _target_shape(seen: dict[str, Shape], x: Shape, fitted: Expected | None) -> tuple[Shape, Shape]:
    """The shape of y as `(*batch, n, targets)`, and the axes that the targets came in."""
    y = seen["y"]
    axes = len(x) - 1 + (0 if fitted is None else len(fitted.targets))
    full = (1,) * (axes - len(y)) + y if len(y) == 1 or fitted is not None else y
    rows, targets = full[: len(x) - 1], full[len(x) - 1 :]
    matches = rows[-1:] == x[-2:-1] and broadcasts(rows, x[:-1])
    if fitted is not None:
        in_batch = not fitted.batch or broadcasts(rows[:-1], fitted.batch)
        if not (matches and in_batch and targets == fitted.targets):
            needed = (*(fitted.batch or x[:-2]), x[-2], *fitted.targets)
            raise ValueError(
                f"y has shape {y}, but for X of shape {seen['X']} this fit needs {needed}."
            )
    if not matches:
        raise ValueError(f"X has shape {seen['X']} and y has shape {y}. {_y_advice(x, y)}")
    return (*rows, math.prod(targets)), targets


def _y_advice(x: Shape, y: Shape) -> str:
    rule = f"y must have shape {x[:-1]}, and then any axes of targets."
    if len(x) == 2 and len(y) > 1 and y[-1] == x[0]:
        return f"{rule} For many targets pass y.T, or X[None] to take them as a batch."
    if len(x) == 2 and y[:1] == x[1:]:
        return f"{rule} If the rows of X lie along its last axis, pass X.T."
    if len(x) > 2 and y[:1] == x[-2:-1]:
        return f"{rule} To give every design the same targets, pass y[None]."
    return rule


def _weight_shape(seen: dict[str, Shape], x: Shape, y: Shape, targets: Shape) -> Shape:
    """The shape of the weights as `(*batch, n, 1 or targets)`."""
    w, n = seen["weights"], x[-2]
    added = len(x) - 2 if len(w) == 1 else len(y) - 1 + len(targets) - len(seen["y"])
    full = (1,) * (added if len(w) == 1 or len(seen["y"]) > 1 else 0) + w
    rows, rest = full[: len(x) - 1], full[len(x) - 1 :]
    matches = rows[-1:] == (n,) and broadcasts(rows, x[:-1]) and broadcasts(rows, y[:-1])
    if not matches or rest not in ((), targets, (1,) * len(targets)):
        options = " or ".join(map(str, dict.fromkeys([(n,), x[:-1], seen["y"]])))
        is_batch = len(x) == 2 and len(w) > 1 and w[-1] == n
        advice = " For a fit with each row of weights, as in a bootstrap, pass X[None]." * is_batch
        advice += " Pass y[None] too." * (is_batch and len(seen["y"]) > 1)
        raise ValueError(
            f"weights has shape {w}, but X has shape {seen['X']} and y has shape {seen['y']}. "
            f"Give one weight for each row, in shape {options}.{advice}"
        )
    return (*rows, math.prod(rest))


def _reshaped(xp: Backend, operand: Operand, shape: Shape) -> Operand:
    if operand.values.shape == shape:
        return operand
    return Operand(*tree_map(lambda a: xp.reshape(a, shape), operand[:2]), operand.storage)


def _masked_weights(xp: Backend, x: Operand, y: Operand, w: Operand) -> Array | None:
    """The weights, with 0 for each row that has a masked entry."""
    weights = w.values
    for mask in (tree_map(lambda m: xp.any(m, axis=-1, keepdims=True), x.mask), y.mask, w.mask):
        if mask is not None:
            weights = ~mask if weights is None else without(xp, weights, mask)
    return weights
