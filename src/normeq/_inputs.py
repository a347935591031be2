"""The shapes of the data, checked once."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from ._arrays import Operand, Rounding, column_names, exact_below, float_type, operands, rounding_of
from ._backend import Array, Backend, DType, Shape, tree_map
from ._core.casting import Cast
from ._core.rows import Rows

MAX_COLUMNS = 10_000  # The Gram matrix alone is 800 MB here.


class Data(NamedTuple):
    """The arguments of a fit, as the core takes them."""

    xp: Backend
    rows: Rows
    targets: Shape
    cast: Cast | None
    ridge: Array | None
    x_rounding: Rounding
    y_rounding: float


class Expected(NamedTuple):
    """What new data has to match."""

    like: Array
    batch: Shape
    k: int
    targets: Shape
    columns: tuple[str, ...] | None
    target_names: tuple[str, ...] | None = None


def read_data(
    X: Any, y: Any, weights: Any, missing: str, fitted: Expected | None = None, ridge: Any = None
) -> Data:
    """Check X, y and the weights against each other, and give them the axes of `Rows`."""
    drop = missing == "drop"
    like = () if fitted is None else (fitted.like,)
    optional = {"weights": weights, "ridge": ridge}
    xp, given = operands(*like, X=X, y=y, **{n: a for n, a in optional.items() if a is not None})
    seen = {name: tuple(operand.values.shape) for name, operand in given.items()}
    x_shape = _design_shape(seen["X"]) if fitted is None else _new_shape(X, seen["X"], fitted)
    if fitted is not None:
        _check_names("y", y, fitted.target_names)
    y_shape, targets = _target_shape(seen, x_shape, fitted)
    x, y = _reshaped(xp, given["X"], x_shape), _reshaped(xp, given["y"], y_shape)
    w = Operand(None, None)
    if weights is not None:
        w = _reshaped(xp, given["weights"], _weight_shape(seen, x_shape, y_shape, targets))

    dtype = float_type(xp, x.values, y.values, *like)
    limits = [exact_below(xp, operand, dtype) for operand in (x, y)]
    # Gaps in y give each target its own design. That is dear, so look before paying for it.
    drop_y = drop and (y_shape[-1] == 1 or not math.prod(y_shape) or _has_gaps(xp, y.values))
    rows = Rows(x.values, y.values, _masked_weights(xp, x, y, w), dtype, drop, drop_y)
    if rows.design_shape[-1] > rows.k and rows.design_shape[-1] > 1:
        rows = replace(rows, shares_x=not xp.may_be_any(xp.run(_could_overflow, rows)))
    cast = Cast(*limits) if min(limits) < math.inf else None
    ridge = None if ridge is None else read_ridge(xp, given["ridge"], dtype)
    return Data(xp, rows, targets, cast, ridge, _rounding(xp, x, dtype), _rounding(xp, y, dtype))


def read_ridge(xp: Backend, ridge: Operand, dtype: DType) -> Array:
    """A scalar or a path, as floats."""
    if ridge.values.ndim > 1 or ridge.values.dtype == xp.bool:
        raise ValueError(
            "ridge must be a number or a 1-D path of numbers, not "
            f"{ridge.values.dtype} of shape {tuple(ridge.values.shape)}."
        )
    return xp.astype(ridge.values, dtype)


def read_new_rows(X: Any, fitted: Expected) -> tuple[Backend, Rows, Rounding]:
    """X alone, with NaN where it is masked, and zeros for y."""
    xp, given = operands(fitted.like, X=X)
    x, mask, _ = _reshaped(xp, given["X"], _new_shape(X, tuple(given["X"].values.shape), fitted))
    dtype = float_type(xp, x, fitted.like)
    x = x if mask is None else xp.where(mask, math.nan, xp.astype(x, dtype))
    return xp, Rows(x, xp.run(_zeros_for_y, x), None, dtype), _rounding(xp, given["X"], dtype)


def broadcasts(a: Shape, b: Shape) -> bool:
    """Whether two shapes have one length, and differ only where one of them is 1."""
    return len(a) == len(b) and all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True))


def _rounding(xp: Backend, operand: Operand, dtype: DType) -> float:
    return max(rounding_of(xp, operand.values.dtype), rounding_of(xp, dtype))


def _check_names(name: str, value: Any, fitted: tuple[str, ...] | None) -> None:
    """Refuse a frame whose columns are not those that were fitted."""
    if fitted is not None and (names := column_names(value)) not in (None, fitted):
        raise ValueError(
            f"{name} has the columns {names}, but the fit's are {fitted}. Select those, in "
            "that order, or pass .to_numpy() to go by position."
        )


def _has_gaps(xp: Backend, y: Array) -> bool:
    """Where there are gaps, the first row mostly has some, which spares a look at the rest."""
    return any(xp.may_be_any(xp.isnan(part)) for part in (y[..., :1, :], y))


def _could_overflow(xp: Backend, rows: Rows) -> Array:
    """Where X is not finite, or so large that a weight of 0 might not cancel its square."""
    limit = float(xp.finfo(rows.dtype).max) ** 0.5 / 2
    return ~(xp.abs(xp.astype(rows.x, rows.dtype, copy=False)) < limit)


def _zeros_for_y(xp: Backend, x: Array) -> Array:
    return xp.zeros((*x.shape[:-1], 1), dtype=xp.bool, device=xp.device(x))


def _design_shape(shape: Shape) -> Shape:
    """`(*batch, n, k)`."""
    if not shape:
        raise ValueError("X is a single number; it needs an axis of rows.")
    if len(shape) > 1 and shape[-1] > MAX_COLUMNS:
        raise ValueError(
            f"X has shape {shape}: {shape[-1]:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "If those are its rows, pass X.T."
        )
    return shape if len(shape) > 1 else (*shape, 1)


def _new_shape(X: Any, shape: Shape, fitted: Expected) -> Shape:
    """`(*batch, q, k)`. One fit also takes a batch of rows."""
    _check_names("X", X, fitted.columns)
    batch, k = fitted.batch, fitted.k
    full = (*shape, 1) if len(shape) == 1 and k == 1 else shape
    full = (1,) * (len(batch) + 2 - len(full)) + full if len(full) > 1 else full
    if len(full) < 2 or full[-1] != k or (batch and not broadcasts(full[:-2], batch)):
        batched = f" or ({', '.join(map(str, batch))}, rows, {k})" if batch else ""
        advice = " For one row, pass X[None]." if shape == (k,) else ""
        raise ValueError(f"X has shape {shape}, but this fit needs (rows, {k}){batched}.{advice}")
    return full


def _target_shape(seen: dict[str, Shape], x: Shape, fitted: Expected | None) -> tuple[Shape, Shape]:
    """`(*batch, n, targets)`, and the axes that the targets came in."""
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
    """`(*batch, n, 1 or targets)`."""
    w, n = seen["weights"], x[-2]
    added = len(x) - 2 if len(w) == 1 else len(y) - 1 + len(targets) - len(seen["y"])
    full = (1,) * (added if len(w) == 1 or len(seen["y"]) > 1 else 0) + w
    rows, own = full[: len(x) - 1], full[len(x) - 1 :]
    matches = rows[-1:] == (n,) and broadcasts(rows, x[:-1]) and broadcasts(rows, y[:-1])
    if not matches or own not in ((), targets, (1,) * len(targets)):
        options = " or ".join(map(str, dict.fromkeys([(n,), x[:-1], seen["y"]])))
        raise ValueError(
            f"weights has shape {w}, but X has shape {seen['X']} and y has shape {seen['y']}. "
            f"Give one weight for each row, in shape {options}."
        )
    return (*rows, math.prod(own))


def _reshaped(xp: Backend, operand: Operand, shape: Shape) -> Operand:
    if operand.values.shape == shape:
        return operand
    return Operand(*tree_map(lambda a: xp.reshape(a, shape), operand[:2]), operand.exact_below)


def _masked_weights(xp: Backend, x: Operand, y: Operand, w: Operand) -> Array | None:
    """The weights, with 0 for each row that has a masked entry."""
    weights = w.values
    for mask in (tree_map(lambda m: xp.any(m, axis=-1, keepdims=True), x.mask), y.mask, w.mask):
        if mask is not None:
            weights = ~mask if weights is None else xp.where(mask, xp.zeros_like(weights), weights)
    return weights
