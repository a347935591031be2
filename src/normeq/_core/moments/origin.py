"""A first look at each fit's rows: which count, and an origin to measure them from.

Where the data lies far from 0, Σ x² - (Σ x)² / n cancels. With x - x₀ for a row x₀, it does not.
"""

from ..._backend import Array, Backend, record
from ..arithmetic.guards import positive_or_one
from ..arithmetic.status import Status, flag
from ..data.passes import SEARCH, Blocking, Reduction
from ..data.problems import Block, RowSource


@record
class Tally:
    """What `n_absent` and the log-likelihood need to know of the weights and the missing rows."""

    absent: Array  # The number of rows that do not count.
    log_weight: Array  # The sum of the logs of the others' weights.


@record
class Origin:
    """A point among the rows that count. Sums about it do not cancel, whatever the offset."""

    x: Array  # (..., k)
    y: Array
    root_unit: Array  # A power of two near the root of the largest weight, in its type.
    count: Array
    status: Array  # What the weights alone say.
    tally: Tally | None = None


def find_origin(xp: Backend, rows: RowSource, blocking: Blocking = SEARCH) -> Origin:
    """Each fit's origin: without weights the median of three rows, with them the heaviest row."""
    if middle := rows.middle_row(xp):
        x, y = middle
        status = xp.zeros((1,) * y.ndim, dtype=xp.default_dtype("integral", y), device=xp.device(y))
        return Origin(x, y, xp.ones_like(status, dtype=y.dtype), status + rows.n, status)

    def heaviest(xp: Backend, block: Block) -> tuple[Array, ...]:
        w: Array = block.w
        count = xp.count_nonzero(w, axis=-1)
        if w.dtype == xp.bool:
            row, none = xp.first_true(w), xp.zeros_like(count)
            rest = xp.astype(none, rows.dtype), count, none, none
        else:
            row, logs = xp.argmax(w, axis=-1, keepdims=True), xp.log(positive_or_one(xp, w))
            bad = (xp.count_nonzero(kind, axis=-1) for kind in (w < 0, ~xp.isfinite(w)))
            rest = xp.astype(xp.sum(logs, axis=-1), rows.dtype), count, *bad
        x = xp.take_along_axis(block.x, row[..., None], axis=-2)[..., 0, :]
        w, y = (xp.take_along_axis(a, row, axis=-1)[..., 0] for a in (w, block.y))
        return xp.astype(w, rows.dtype) if w.dtype == xp.bool else w, x, y, *rest

    found = rows.accumulate(xp, blocking, heaviest, how=Reduction(_heaviest_along, _heavier))
    w, x, y, logs, count, negative, nonfinite = found
    status = flag(xp, nonfinite > 0, Status.NONFINITE)
    status = xp.maximum(status, flag(xp, negative > 0, Status.BAD_WEIGHTS))
    status = xp.maximum(status, flag(xp, count == 0, Status.TOO_FEW_ROWS))
    root_unit = xp.power_of_two(xp.sqrt(xp.where(status == 0, w, 1.0)))
    return Origin(x, y, root_unit, count, status, Tally(rows.sizes - count, logs))


def _heaviest_along(xp: Backend, candidates: tuple[Array, ...]) -> tuple[Array, ...]:
    w, x, y, *counts = candidates
    best = xp.argmax(w, axis=0, keepdims=True)
    w, y = (xp.take_along_axis(a, best, axis=0)[0, ...] for a in (w, y))
    x = xp.take_along_axis(x, best[..., None], axis=0)[0, ...]
    return w, x, y, *(xp.sum(count, axis=0) for count in counts)


def _heavier(xp: Backend, a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
    return _heaviest_along(xp, tuple(xp.stack(pair) for pair in zip(a, b, strict=True)))
