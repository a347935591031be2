"""A first look at each fit's rows: which count, and one to measure the others from."""

import functools

from .._backend import Array, Backend, DType, record
from .rows import Rows
from .source import Block, Fold, Plan, Source
from .status import Status, flag

# In float32, longer blocks would cost the sum of the weights' logs its digits.
_BLOCK_ROWS = {64: 2**14, 32: 2**10}


@record
class Tally:
    """What weights and gaps add to a description of the rows."""

    absent: Array  # The number of rows that do not count.
    log_weight: Array  # The sum of the logs of the others' weights.


@record
class Anchor:
    """A point among the rows that count. Sums about it do not cancel, whatever the offset."""

    x: Array  # (..., k)
    y: Array
    root_unit: Array  # A power of two near the root of the largest weight, in its type.
    count: Array
    status: Array  # What the weights alone say.
    tally: Tally | None = None


def find_anchor(xp: Backend, rows: Source, plan: Plan | None = None) -> Anchor:
    """Without weights, the median of three rows; with them, the heaviest row."""
    if isinstance(rows, Rows) and not rows.is_weighted:
        x, y = xp.once(tuple(middle_row(xp, a, rows.dtype) for a in (rows.x, rows.y)))
        status = xp.zeros((1,) * y.ndim, dtype=xp.default_dtype("integral", y), device=xp.device(y))
        return Anchor(
            x[..., None, :], y, xp.ones_like(status, dtype=y.dtype), status + rows.n, status
        )

    def heaviest(xp: Backend, block: Block) -> tuple[Array, ...]:
        w: Array = block.w
        count = xp.count_nonzero(w, axis=-1)
        if w.dtype == xp.bool:
            row, none = xp.first_true(w), xp.zeros_like(count)
            rest = xp.astype(none, rows.dtype), count, none, none
        else:
            row, logs = xp.argmax(w, axis=-1, keepdims=True), xp.log(xp.where(w > 0, w, 1.0))
            bad = (xp.count_nonzero(kind, axis=-1) for kind in (w < 0, ~xp.isfinite(w)))
            rest = xp.astype(xp.sum(logs, axis=-1), rows.dtype), count, *bad
        x = xp.take_along_axis(block.x, row[..., None], axis=-2)[..., 0, :]
        w, y = (xp.take_along_axis(a, row, axis=-1)[..., 0] for a in (w, block.y))
        return xp.astype(w, rows.dtype) if w.dtype == xp.bool else w, x, y, *rest

    plan = plan or Plan(_BLOCK_ROWS[xp.finfo(rows.dtype).bits], copies=1 / 4, raw=True)
    w, x, y, logs, count, negative, nonfinite = rows.fold(xp, plan, heaviest, how=_HEAVIEST)
    status = functools.reduce(
        xp.maximum,
        (
            flag(xp, nonfinite > 0, Status.NONFINITE),
            flag(xp, negative > 0, Status.BAD_WEIGHTS),
            flag(xp, count == 0, Status.TOO_FEW_ROWS),
        ),
    )
    root_unit = xp.power_of_two(xp.sqrt(xp.where(status == 0, w, 1.0)))
    return Anchor(x, y, root_unit, count, status, Tally(rows.sizes - count, logs))


def middle_row(xp: Backend, rows: Array, dtype: DType) -> Array:
    """The median of the first, the middle and the last of `(..., n, k)`."""
    n = rows.shape[-2]
    a, b, c = (xp.astype(rows[..., i, :], dtype, copy=False) for i in (0, n // 2, n - 1))
    return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))


def _heaviest_along(xp: Backend, candidates: tuple[Array, ...]) -> tuple[Array, ...]:
    w, x, y, *counts = candidates
    best = xp.argmax(w, axis=0, keepdims=True)
    w, y = (xp.take_along_axis(a, best, axis=0)[0, ...] for a in (w, y))
    x = xp.take_along_axis(x, best[..., None], axis=0)[0, ...]
    return w, x, y, *(xp.sum(count, axis=0) for count in counts)


def _heavier(xp: Backend, a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
    return _heaviest_along(xp, tuple(xp.stack(pair) for pair in zip(a, b, strict=True)))


_HEAVIEST = Fold(_heaviest_along, _heavier)
