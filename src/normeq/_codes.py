"""Integers that label rows: groups, clusters and periods."""

from dataclasses import replace
from typing import Any

import numpy as np

from ._arrays import check_indexes, operand_of
from ._backend import Array, Backend, backend_of
from ._core.rows import Rows
from ._covariance import Cluster, NeweyWest
from ._inputs import broadcasts


def read_codes(
    xp: Backend, name: str, given: Any, X: Any, like: Array, *, relative: bool = False
) -> Array:
    """Integers in the library of `like`. A missing one is -1. `relative` counts from the least."""
    check_indexes({"X": X, name: given})
    try:
        values, mask, _ = operand_of(name, given)
    except TypeError as error:
        raise TypeError(
            f"{name} must hold integers. For labels or dates, pass "
            f"np.unique({name}, return_inverse=True)[1], or use normeq.frame.fit."
        ) from error
    integer = xp.default_dtype("integral", like)
    if not isinstance(values, np.ndarray):
        if backend_of(values).namespace is not xp.namespace:
            values = backend_of(values).to_numpy(values)
        elif xp.isdtype(values.dtype, ("integral", "bool")):
            first = xp.min(values) if relative and values.shape[-1] else 0
            return xp.astype(values, integer) - first
        else:
            raise TypeError(f"{name} must hold integers, not {values.dtype}.")
    is_missing = np.isnan(values) | (False if mask is None else mask)
    known = values[~is_missing]
    if values.dtype.kind == "f" and not (np.isfinite(known) & (known == np.round(known))).all():
        raise TypeError(f"{name} must hold integers, and some of its values are not whole.")
    least = int(known.min()) if relative and known.size else 0
    reach = max(int(known.max()) - least, least - int(known.min())) if known.size else 0
    if reach > xp.iinfo(integer).max:
        raise ValueError(f"{name} is too large for {integer}. Number its values from 0.")
    values = np.where(is_missing, -1, np.where(is_missing, least, values).astype(np.int64) - least)
    return xp.asarray(values, dtype=integer, device=xp.device(like))


def with_key(xp: Backend, rows: Rows, cov: Any, X: Any) -> Rows:
    """The rows with the clusters or periods that `cov` gives them."""
    if isinstance(cov, Cluster):
        name, key, limit = "codes", read_codes(xp, "codes", cov.codes, X, rows.x), cov.n_clusters
    elif isinstance(cov, NeweyWest) and cov.time is not None:
        name, key, limit = "time", read_codes(xp, "time", cov.time, X, rows.x, relative=True), None
    else:
        return rows
    shape = (1,) * (rows.x.ndim - 2) + tuple(key.shape) if key.ndim == 1 else tuple(key.shape)
    full = (*rows.shape[:-1], rows.n)
    if (
        not broadcasts(shape, full)
        or any(a > b for a, b in zip(shape, full, strict=True))
        or shape[-1] != rows.n
    ):
        options = " or ".join(map(str, dict.fromkeys([(rows.n,), full])))
        raise ValueError(
            f"{name} has shape {tuple(key.shape)}. Give one for each row, in shape {options}."
        )
    key = xp.reshape(key, (*shape, 1))
    return replace(_within_range(xp, rows, name, key, limit), key=key)


def read_groups(
    xp: Backend, groups: Any, X: Any, rows: Rows, count: int | None
) -> tuple[Array, int]:
    """The group of each row of a table, and the number of groups."""
    codes = read_codes(xp, "groups", groups, X, rows.x)
    if tuple(codes.shape) != (rows.n,):
        raise ValueError(
            f"groups has shape {tuple(codes.shape)}. Give one for each row, in shape ({rows.n},)."
        )
    if count is None:
        if xp.is_traced(codes):
            raise TypeError(
                "Give n_groups: the codes are being traced, so it cannot be read off them."
            )
        count = max(int(xp.to_numpy(codes).max(initial=-1)) + 1, 0)
        if count > max(100 * rows.n, 10**6):
            raise ValueError(
                f"groups goes up to {count - 1:,} in {rows.n:,} rows, so it seems to hold labels. "
                "Pass np.unique(groups, return_inverse=True)[1], or give n_groups."
            )
    _within_range(
        xp, rows, "groups", xp.reshape(codes, (*[1] * (rows.x.ndim - 2), rows.n, 1)), count
    )
    return codes, count


def _within_range(xp: Backend, rows: Rows, name: str, codes: Array, limit: int | None) -> Rows:
    """Raise if a row that counts has a code out of range. Under tracing, make it absent."""
    outside = codes < 0 if limit is None else (codes < 0) | (codes >= limit)
    if xp.is_traced(outside):
        w = ~outside if rows.w is None else xp.where(outside, xp.zeros_like(rows.w), rows.w)
        return replace(rows, w=w)
    if not xp.may_be_any(outside):
        return rows
    w = rows.block(xp, 0, 1, rows.n).w
    if w is not None and not xp.is_traced(w):
        outside = outside & (w.mT != 0)
    if not xp.may_be_any(outside):
        return rows
    values, row = xp.to_numpy(codes), np.argwhere(xp.to_numpy(outside))[0]
    value = values[tuple(np.minimum(row, np.subtract(values.shape, 1)))]
    span = "from 0 up" if limit is None else f"from 0 to {limit - 1}"
    allowed, found = "known" if name == "time" else span, "-1 or missing" if value == -1 else value
    raise ValueError(
        f"{name} must be {allowed}, but that of row {row[-2]} is {found}. "
        "To leave a row out, give it a weight of 0."
    )
