"""The limits on sizes that a caller controls. Each is checked before anything of its size is made.

They are fixed numbers, so that a call is accepted or refused alike on every machine.
"""

import numpy as np

from .._backend import Array, Backend, DType, Shape, size_of

MAX_COLUMNS = 10_000  # The Gram matrix alone is 800 MB here.
MAX_ENCODED_VALUES = 2 * 10**9  # In the design that a formula makes: 16 GB.
MAX_RIDGES = 100_000
MAX_RESULT_BYTES = 64 * 10**9
MAX_SURPLUS_GROUPS = 10_000_000  # Beyond one for each row.
MAX_SURPLUS_LEVELS = 1_000_000
MAX_WINDOW_ROWS = 10**10  # The rows in all the windows of one series, for robust errors.
MAX_EXPLAINED_COLUMNS = 1_000
MAX_EXPLAINED_VALUES = 100_000_000

# Codes are taken for labels if fewer than one in `LABEL_SPARSITY` is used and the fits are costly.
LABEL_SPARSITY = 100
MAX_SPARSE_GROUPS = 500_000
MAX_SPARSE_BYTES = 10**9

_RECODE = "For labels or dates, pass np.unique(groups, return_inverse=True)[1]"


def result_bytes(
    xp: Backend,
    dtype: DType,
    k: int,
    fits: Shape,
    designs: Shape,
    *,
    is_robust: bool = False,
    order: int | None = None,
    levels: int = 0,
) -> int:
    """The size of a `Fit` with k columns, where `fits` and `designs` are the shapes of its parts.

    A design has a k × k factor, and each fit's robust covariance has two. The rest are the vectors
    and scalars of `Design` and `Solution`. The dual has a factor of another `order`. Each column
    and target has an effect for each of the `levels`.
    """
    per_design = (k if order is None else order) ** 2 + 5 * k + 5 + levels * (k + 1)
    per_fit = k + 8 + levels + (2 * (k + 1) ** 2 if is_robust else 0)
    return (size_of(designs) * per_design + size_of(fits) * per_fit) * float_bytes(xp, dtype)


def float_bytes(xp: Backend, dtype: DType) -> int:
    """The size of one number of a fit, which is in float32 or float64."""
    return 8 if dtype == xp.float64 else 4


def check_result(size: int) -> None:
    """Refuse a result of too many bytes."""
    if size > MAX_RESULT_BYTES:
        raise ValueError(
            f"The result would take {size / 1e9:,.0f} GB, and the limit is "
            f"{MAX_RESULT_BYTES // 10**9} GB. Check that the shapes broadcast as you meant. Then "
            "take a part of the batch, targets, groups, rows or ridges at a time."
        )


def check_columns(shape: Shape, *, has_dual: bool) -> None:
    """Refuse an X of shape `(..., n, k)` whose equations would have too many unknowns."""
    if (min(shape[-2:]) if has_dual else shape[-1]) > MAX_COLUMNS:
        raise ValueError(
            f"X has shape {shape}: {shape[-1]:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "If those are its rows, pass X.T. normeq.fit takes any number of columns for up to "
            f'{MAX_COLUMNS:,} rows, with a positive ridge or with singular="minimum_norm" and no '
            "rank_tol."
        )


def check_levels(widest: dict[str, int], columns: int, rows: int) -> None:
    """Refuse a design of at least this many columns. `widest` has the levels of its widest term."""
    if columns > MAX_COLUMNS or rows * columns > MAX_ENCODED_VALUES:
        counts = " and ".join(f"{name} has {count:,} levels" for name, count in widest.items())
        raise ValueError(
            f"{counts or 'The formula is too long'}, so the design would have at least "
            f"{columns:,} columns for {rows:,} rows. The limits are {MAX_COLUMNS:,} columns and "
            f"{MAX_ENCODED_VALUES:,} values. Absorb the factor as fixed effects, as in "
            '"y ~ x | firm", pool its rare levels, or use by= for a fit to each.'
        )


def check_ridges(count: int) -> None:
    """Refuse a path that is too long."""
    if count > MAX_RIDGES:
        raise ValueError(
            f"ridge is a path of {count:,} values, and the limit is {MAX_RIDGES:,}. "
            "Use a coarser grid, such as np.logspace(-6, 6, 100), and refine it near the best."
        )


def check_group_count(count: int, rows: int) -> None:
    """Refuse a number of groups that is far above the number of rows."""
    if count > rows + MAX_SURPLUS_GROUPS:
        raise ValueError(
            f"There would be {count:,} groups for {rows:,} rows, and the limit on n_groups is the "
            f"number of rows plus {MAX_SURPLUS_GROUPS:,}. Number the groups from 0. {_RECODE}."
        )


def check_level_count(count: int, rows: int) -> None:
    """Refuse a number of levels that is far above the number of rows."""
    if count > rows + MAX_SURPLUS_LEVELS:
        raise ValueError(
            f"There would be {count:,} levels for {rows:,} rows, and the limit on n_levels is the "
            f"number of rows plus {MAX_SURPLUS_LEVELS:,}. Number the levels from 0. "
            f"{_RECODE.replace('groups', 'codes')}."
        )


def check_not_labels(xp: Backend, codes: Array, count: int, size: int) -> None:
    """Refuse codes below `count` whose fits, of `size` bytes, are costly and nearly all empty."""
    if count <= MAX_SPARSE_GROUPS and size <= MAX_SPARSE_BYTES:
        return
    if count <= LABEL_SPARSITY * codes.shape[0]:
        values, is_used = xp.to_numpy(codes), np.zeros(count, bool)
        is_used[values[values >= 0]] = True
        if count <= LABEL_SPARSITY * np.count_nonzero(is_used):
            return
    raise ValueError(
        f"groups goes up to {count - 1:,}, and fewer than 1 in {LABEL_SPARSITY} of those codes has "
        f"a row, so it seems to hold labels. {_RECODE}. To keep the empty groups, give n_groups."
    )


def check_lags(lags: int, largest_integer: int) -> None:
    """Refuse lags whose Bartlett weights, `1 - distance / (lags + 1)`, would overflow."""
    if lags >= largest_integer:
        raise ValueError(
            f"lags is {lags:,}, and the limit is {largest_integer - 1:,}. "
            "Use fewer lags; with time, count it in longer periods."
        )


def check_robust_windows(rows: int, window: int, is_unknown: bool) -> None:
    """Refuse robust errors that would visit too many rows. `window` is at most `rows`."""
    visits = rows * window - window * (window - 1) // 2  # The first windows are short.
    if visits > MAX_WINDOW_ROWS:
        advice = " Traced times may put any row in any window, so close over them." * is_unknown
        raise ValueError(
            "A robust cov, like LeaveOneOut and positive, visits each row of each window: "
            f"{visits:,} rows for this series, and the limit is {MAX_WINDOW_ROWS:,}. Use a shorter "
            "window, leave that option out, or call normeq.fit on the windows that you need."
            + advice
        )


def check_explained(rows: int, k: int) -> None:
    """Refuse to explain a regression whose matrices would be too large to keep and invert."""
    if k > MAX_EXPLAINED_COLUMNS or rows * (k + 1) > MAX_EXPLAINED_VALUES:
        raise ValueError(
            f"X has {rows:,} rows and {k:,} columns, and the limits for explain are "
            f"{MAX_EXPLAINED_COLUMNS:,} columns and {MAX_EXPLAINED_VALUES:,} values in the design. "
            "Explain a sample, and use normeq.fit for the whole."
        )
