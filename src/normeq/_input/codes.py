"""Integers that label rows: groups, clusters and periods."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backend import NUMPY, Array, Backend, backend_of, replace
from .._core.data.rows import Rows
from .arrays import NotRealError, operand_of
from .covariance import NeweyWest, clusters_of
from .effects import Effects
from .labels import check_indexes
from .limits import check_lags, check_level_count
from .shapes import broadcasts, without

_FIRST_TIMES = 1024  # Two close periods are usually among these, which spares sorting the rest.


def read_codes(
    xp: Backend, name: str, given: Any, X: Any, like: Array, *, relative: bool = False
) -> Array:
    """Codes as integers in the library of `like`, -1 if missing. If `relative`, the least is 0."""
    check_indexes({"X": X, name: given})
    try:
        values, mask, storage = operand_of(name, given)
    except NotRealError as error:
        raise TypeError(
            f"{name} must hold integers. For labels or dates, pass "
            f"np.unique({name}, return_inverse=True)[1], or use normeq.frame.fit."
        ) from error
    integer = xp.default_dtype("integral", like)
    if not isinstance(values, np.ndarray):
        source = backend_of(values)
        if source.namespace is xp.namespace:
            if not xp.isdtype(values.dtype, ("integral", "bool")):
                raise TypeError(f"{name} must hold integers, not {values.dtype}.")
            may_overflow = relative or xp.isdtype(values.dtype, "unsigned integer")
            if xp.is_traced(values) or not may_overflow:
                # What overflows under tracing wraps to a negative code, which is out of range.
                codes = xp.astype(values, integer)
                is_shifted = relative and math.prod(values.shape)
                return codes - xp.astype(xp.min(values), integer) if is_shifted else codes
        values = source.to_numpy(values)
    if xp is NUMPY and values.dtype == integer and mask is None and not relative:
        return values
    is_missing = np.isnan(values) | (False if mask is None else mask)
    known = values[~is_missing]
    if values.dtype.kind == "f" and not (np.isfinite(known) & (known == np.round(known))).all():
        raise TypeError(f"{name} must hold integers, and some of its values are not whole.")
    least = int(known.min()) if relative and known.size else 0
    largest = max(int(known.max()) - least, least - int(known.min())) if known.size else 0
    if largest > xp.iinfo(integer).max or storage.exact_below != math.inf:
        raise ValueError(f"{name} is too large for {integer}. Number its values from 0.")
    if values.dtype.kind == "f":
        values = np.where(is_missing, -1, values.astype(float) - least).astype(np.int64)
    else:  # Differences wrap to the right value, even from unsigned values beyond int64.
        values = np.subtract(values.astype(np.uint64), np.uint64(least % 2**64)).astype(np.int64)
        values = np.where(is_missing, -1, values)
    return xp.asarray(values, dtype=integer, device=xp.device(like))


def with_key(xp: Backend, rows: Rows, cov: Any, X: Any) -> Rows:
    """The rows with the clusters or periods that `cov` gives them."""
    if isinstance(cov, NeweyWest):
        check_lags(int(cov.lags), xp.iinfo(xp.default_dtype("integral", rows.x)).max)
    if isinstance(cov, str):
        return rows
    if isinstance(cov, NeweyWest):
        if cov.time is None:
            return rows
        key = _along_rows(
            xp, rows, "time", read_codes(xp, "time", cov.time, X, rows.x, relative=True)
        )
        return replace(_within_range(xp, rows, "time", key, None), key=key)
    keys, counts = [], []
    for cluster in clusters_of(cov):
        key = _along_rows(xp, rows, "codes", read_codes(xp, "codes", cluster.codes, X, rows.x))
        rows = _within_range(xp, rows, "codes", key, cluster.n_clusters)
        keys.append(key)
        counts.append(_bound(xp, key, cluster.n_clusters))
    if len(keys) == 1:
        return replace(rows, key=keys[0], key_counts=tuple(counts))
    pairs, count = _paired(xp, keys, counts)
    return replace(rows, key=(*keys, pairs), key_counts=(*counts, count))


def _bound(xp: Backend, codes: Array, given: int | None) -> int:
    """A number above all the codes, or 0 if none is known."""
    if xp.is_traced(codes) or not math.prod(codes.shape):
        return int(given or 0)
    largest = max(int(xp.max(codes)), 0)
    # A library that compiles does so again for each bound, so it gets few distinct ones.
    return 2 ** largest.bit_length() if xp.execution.compiles else largest + 1


def with_levels(
    xp: Backend, rows: Rows, sets: Sequence[Effects], X: Any, fitted: Sequence[int] | None = None
) -> Rows:
    """The rows with their level in each set of effects. The set with the most levels is first.

    For new rows, `fitted` has each set's number of levels in the fit. Their codes may exceed it.
    """
    levels, counts = [], []
    for i, effects in enumerate(sets):
        codes = _along_rows(xp, rows, "absorb", read_codes(xp, "absorb", effects.codes, X, rows.x))
        counts.append(_level_count(effects, rows.n) if fitted is None else fitted[i])
        if fitted is None:
            rows = _within_range(xp, rows, "absorb", codes, effects.n_levels)
            codes = xp.clip(codes, 0, counts[-1] - 1) if rows.is_weighted else codes
        levels.append(codes)
    order = sorted(range(len(sets)), key=lambda i: -counts[i])
    return replace(rows, levels=tuple(levels[i] for i in order), level_counts=tuple(counts))


def _level_count(effects: Effects, rows: int) -> int:
    count = effects.n_levels
    if count is None:
        # Under `jit` the codes that were read are traced, even if those that were given are known.
        codes, mask, _ = operand_of("absorb", effects.codes)
        if (source := backend_of(codes)).is_traced(codes):
            raise TypeError(
                "Give n_levels: the codes are being traced, so it cannot be read off them."
            )
        codes = source.to_numpy(codes)
        count = int(np.fmax.reduce(codes if mask is None else codes[~mask], None, initial=0)) + 1
    check_level_count(count, rows)
    return int(count)


def _along_rows(xp: Backend, rows: Rows, name: str, codes: Array) -> Array:
    """Codes for each row, as `(*batch, n, 1)`."""
    shape = (1,) * (rows.x.ndim - 2) * (codes.ndim == 1) + tuple(codes.shape)
    full = (*rows.shape[:-1], rows.n)
    is_larger = any(a > max(b, 1) for a, b in zip(shape, full, strict=False))
    if not broadcasts(shape, full) or is_larger or shape[-1] != rows.n:
        options = " or ".join(map(str, dict.fromkeys([(rows.n,), full])))
        raise ValueError(
            f"{name} has shape {tuple(codes.shape)}. Give one for each row, in shape {options}."
        )
    return xp.reshape(codes, (*shape, 1))


def _paired(xp: Backend, keys: Sequence[Array], counts: Sequence[int]) -> tuple[Array, int]:
    """A code for each combination of two, and their `_bound`."""
    a, b = xp.broadcast_arrays(*(xp.clip(key, min=0) for key in keys))
    if 0 < (count := math.prod(counts)) <= xp.iinfo(a.dtype).max:
        return a * counts[1] + b, count
    shape, a, b = a.shape, xp.reshape(a, (-1,)), xp.reshape(b, (-1,))
    order = xp.argsort(b)
    order = xp.take(order, xp.argsort(xp.take(a, order), stable=True))
    a, b = xp.take(a, order), xp.take(b, order)
    is_new = xp.astype((a != xp.roll(a, 1)) | (b != xp.roll(b, 1)), a.dtype)
    pairs = xp.reshape(xp.take(xp.cumulative_sum(is_new), xp.argsort(order)), shape)
    return pairs, _bound(xp, pairs, None)


def check_time(xp: Backend, rows: Rows, cov: Any) -> None:
    """Apply `check_periods` to the rows that count, unless their times are being traced."""
    if not isinstance(cov, NeweyWest) or cov.time is None or not cov.lags:
        return
    # Under `jit` the key is traced even if the times that it was made of are known.
    time, mask, _ = operand_of("time", cov.time)
    source = backend_of(time)
    if source.is_traced(time):
        return
    time, counts = source.to_numpy(time), np.asarray(True if mask is None else ~mask)
    if (is_present := _present(xp, rows)) is not None:
        counts = counts & xp.to_numpy(xp.any(is_present, axis=-1))
    time, counts = np.broadcast_arrays(time, counts)
    check_periods(time[counts], int(cov.lags))


def check_periods(times: Array, lags: int) -> None:
    """Refuse lags that pair no two periods of the whole input, as the unit of time is then wrong.

    `times` is a 1-D NumPy array of whole numbers in any order. It may hold repeats and NaN.
    """
    if not lags or 0 < _least_gap(times[:_FIRST_TIMES]) <= lags:
        return
    if (gap := _least_gap(times)) > lags:
        raise ValueError(
            f"lags is {lags:,}, but the closest two periods in time are {gap:,} apart, so no two "
            "would be paired. Give lags in the units of time, or number the periods with "
            "np.unique(time, return_inverse=True)[1]. To pair rows only within a period, "
            "use lags=0."
        )


def _least_gap(times: Array) -> int:
    """The least distance between two periods, or 0 if there are not two."""
    periods = np.unique(times[~np.isnan(times)])
    gaps = np.diff(periods.astype(float if periods.dtype.kind == "f" else np.uint64))
    return int(gaps.min()) if gaps.size else 0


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
                "Give n_groups: the fit is being traced, so it cannot be read off the codes."
            )
        count = max(int(xp.to_numpy(codes).max(initial=-1)) + 1, 0)
    as_column = xp.reshape(codes, (*[1] * (rows.x.ndim - 2), rows.n, 1))
    _within_range(xp, rows, "groups", as_column, count)
    return codes, count


def _within_range(xp: Backend, rows: Rows, name: str, codes: Array, limit: int | None) -> Rows:
    """Raise if a row that counts has a code out of range. Under tracing, make it absent."""
    is_open = limit is None or limit > xp.iinfo(codes.dtype).max
    outside = codes < 0 if is_open else (codes < 0) | (codes >= limit)
    if xp.is_traced(outside):
        w = ~outside if rows.w is None else without(xp, rows.w, outside)
        return replace(rows, w=w)
    if not xp.may_be_any(outside):
        return rows
    is_present = _present(xp, rows)
    if is_present is not None and not xp.may_be_any(outside := outside & is_present):
        return rows
    values, row = xp.to_numpy(codes), np.argwhere(xp.to_numpy(outside))[0]
    value = values[tuple(np.minimum(row, np.subtract(values.shape, 1)))]
    span = "from 0 up" if limit is None else f"from 0 to {limit - 1}"
    allowed, found = "known" if name == "time" else span, "-1 or missing" if value == -1 else value
    raise ValueError(
        f"{name} must be {allowed}, but that of row {row[-2]} is {found}. "
        "To leave a row out, give it a weight of 0."
    )


def _present(xp: Backend, rows: Rows) -> Array | None:
    """Which rows count, as `(*batch, n, 1 or targets)`; None if all do, or if that is not known."""
    w = rows.weights(xp)
    return None if w is None or xp.is_traced(w) else xp.astype(w.mT, xp.bool, copy=False)
