"""Running the mathematics on some of the fits at a time, and only on those that need it."""

import functools
import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from ..._backend import (
    Array,
    Backend,
    Pick,
    Shape,
    T,
    all_fits,
    is_symbolic,
    leaves,
    nominal,
    size_of,
    tree_map,
)
from .passes import LITTLE_DATA, TINY_DATA, Blocking
from .problems import Problems, RowSource
from .rows import Rows

# `python -m benchmarks.tuning` varies each of these.
_FEW_COLUMNS = 16
_MANY_COLUMNS = 128
_ROWS_PER_COLUMN = 16
_LEAST_SAMPLE = 256

_LEAST_CHUNK = 16  # In overlaps. The rows near each seam are summed four more times.


def tile_by_tile(
    copies: int = 1, *, is_dual: bool = False
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Make a solver of `(xp, problems, model, ridge)` take as many fits at once as suit the cache.

    `copies` is how many times more memory it needs than a solver in working precision.
    """

    def decorate(solver: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(solver)
        def tiled(xp: Backend, problems: Problems, model: Any, ridge: Array | None) -> T:
            own, designs = problems.shape, problems.design_shape
            shape, factors = (model.shape_with(a, ridge) for a in (own, designs))
            if size_of(shape) <= 1:
                return solver(xp, problems, model, ridge)
            order, length = (problems.n, problems.k) if is_dual else (problems.k, problems.n)
            entries = size_of(shape) * (problems.k + 2) + size_of(factors) * order**2
            # Each tile sums its designs again, which must not be most of the work.
            least = 8 * order + 4 if factors[-1] == designs[-1] else length / max(order, 1)

            def tile_for(xp: Backend) -> Shape:
                fits = xp.tuning.solved_elements / (copies * entries) * size_of(own)
                fits = min(fits, problems.solved_after_summing(xp) / copies)
                return problems.tile(max(fits, min(problems.sharing, least), 1), shape)

            def in_tiles(xp: Backend) -> T:
                def of_tile(pick: Pick) -> T:
                    return solver(xp, problems.take(pick), *tree_map(pick, (model, ridge)))

                return xp.execution.map_fits(of_tile, shape, tile_for(xp))

            if tile_for(xp) == shape:
                return solver(xp, problems, model, ridge)
            return xp.execution.on_platform(in_tiles)

        return tiled

    return decorate


def a_few_at_a_time(
    xp: Backend, function: Callable[..., T], rows: RowSource, model: Any, ridge: Any
) -> T:
    """`function(xp, rows, model, ridge)`, which copies all the rows that it is given."""
    if xp.differentiates:  # Loops would hinder derivatives.
        return function(xp, rows, model, ridge)
    shape = model.shape_with(rows.shape, ridge)
    tile = rows.tile(rows.fits_in(4 * xp.tuning.working_elements, rows.n), shape)

    def of_tile(pick: Pick) -> T:
        return function(xp, rows.take(pick), *tree_map(pick, (model, ridge)))

    return xp.execution.run(lambda xp: xp.execution.map_fits(of_tile, shape, tile))


def few_clusters(rows: RowSource) -> int:
    """A bound on the codes of clusters, if a total for each takes less room than the rows; or 0."""
    if not (isinstance(rows, Rows) and rows.key_counts) or is_symbolic((*rows.shape, rows.n)):
        return 0
    return rows.key_counts[0] if rows.key_counts[0] <= rows.n else 0


def chunks_of(xp: Backend, rows: RowSource, blocking: Blocking, overlap: int) -> list[Rows]:
    """A long series in chunks that suit the cache, or no chunks if it is to be taken whole.

    It is taken whole if its rows have times, or if much of a chunk would be within `overlap` rows
    of its ends.
    """
    if not isinstance(rows, Rows) or rows.key is not None or is_traced(xp, rows):
        return []
    count = math.ceil(rows.entries * blocking.copies / xp.tuning.row_tile_elements)
    if count < 2 or (length := math.ceil(rows.n / count)) < _LEAST_CHUNK * max(overlap, 1):
        return []

    def chunk(start: int) -> Rows:
        return tree_map(lambda a: a[..., start : min(start + length, rows.n), :], rows)

    return list(map(chunk, range(0, rows.n, length)))


def side_by_side(xp: Backend, function: Callable[[Any], T], items: list[Any]) -> list[T]:
    """The function of each item, on several threads if the library has use for them."""
    return xp.execution.each(function, items)


def has_many_columns(rows: RowSource) -> bool:
    """Whether the Gram matrix costs more than all else that a pass does."""
    return rows.k > _MANY_COLUMNS * math.sqrt(rows.sharing)


def starts_in_float64(xp: Backend, rows: RowSource) -> bool:
    """Whether a first pass over float32 data in its own type would save too little to be tried.

    So it is for little data, and for one table of moderate size with few columns. A design that is
    nearly square is also unlikely to keep the promise.
    """
    is_square = rows.k > _FEW_COLUMNS and rows.n < _ROWS_PER_COLUMN * rows.k
    is_short = _is_one_table(rows) and rows.entries <= xp.tuning.widened_elements
    return is_square or rows.entries <= LITTLE_DATA or (is_short and 2 * rows.k <= _MANY_COLUMNS)


def pilot_sample(xp: Backend, rows: RowSource) -> RowSource | None:
    """Evenly spaced rows of one long table, to try float32 on, if that costs little beside a pass.

    They are enough to be about as well conditioned as all the rows.
    """
    step = rows.n // max(4 * rows.k, _LEAST_SAMPLE)
    if not (0 < xp.tuning.widened_elements < rows.entries and _is_one_table(rows)):
        return None
    return tree_map(lambda a: a[..., ::step, :], rows) if step >= _ROWS_PER_COLUMN else None


def _is_one_table(rows: RowSource) -> bool:
    return isinstance(rows, Rows) and size_of(rows.design_shape) == 1


def is_traced(xp: Backend, rows: RowSource) -> bool:
    """Whether the work on these rows is being compiled, with every method that it may need."""
    return xp.is_traced(leaves(rows)[0])


def is_tiny_program(xp: Backend, rows: RowSource) -> bool:
    """Whether each method that is compiled would slow every call by more than it could save."""
    return is_traced(xp, rows) and rows.entries <= TINY_DATA


def is_little_program(xp: Backend, rows: RowSource) -> bool:
    """Whether the work is being compiled, for designs that each have little data."""
    return is_traced(xp, rows) and rows.n * (rows.k + rows.sharing) <= LITTLE_DATA


def restarts_lots(xp: Backend, rows: RowSource) -> bool:
    """Whether flagged fits should start again from their rows.

    A compiled program then need not store, for every fit, all that a correction would read.
    """
    axis, size = rows.lots(xp)
    has_many = nominal(rows.design_shape[axis]) > nominal(size)
    return has_many and not is_worth_compiling(xp, rows)


def is_worth_compiling(xp: Backend, rows: RowSource) -> bool:
    """Whether a method that only saves going on to double-double repays any time to compile it."""
    return rows.k > _FEW_COLUMNS or not is_little_program(xp, rows)


def on_small_matrices(xp: Backend, problems: Problems, function: Callable[..., T], *args: Any) -> T:
    """`function(xp, *args)`, which does plain arithmetic on each fit's small matrices."""
    return xp.execution.on_small_matrices(function, problems.shape, problems.k, *args)


def recompute_flagged(
    xp: Backend,
    problems: Problems,
    flags: Array,
    function: Callable[..., T],
    old: T,
    *per_fit: Any,
    is_one_lot: bool = False,
) -> T:
    """Replace results by `function(xp, problems, old, *per_fit)`, for lots of the flagged fits.

    A lot may hold fits that are not flagged too. `is_one_lot` says that `problems` is such a lot.
    """
    if is_one_lot and not xp.may_be_any(flags):
        return old
    if is_one_lot and not xp.may_be_any(~flags):
        return function(xp, problems, old, *per_fit)
    axis, size = problems.lots(xp)
    is_one_lot = is_one_lot or size == problems.shape[axis]
    if is_one_lot:  # Ridges or masks may make more fits along another axis.
        axis = max(range(flags.ndim), key=lambda i: (_is_added(problems, flags, i), i == axis))

    def in_lots(xp: Backend) -> T:
        def of_lot(pick: Pick, before: T) -> T:
            values = per_fit if pick is all_fits else tree_map(pick, per_fit)
            return function(xp, problems.take(pick), before, *values)

        size = flags.shape[axis] if is_one_lot else problems.lot(xp, axis)
        return xp.execution.recompute(flags, of_lot, old, axis, size)

    return in_lots(xp) if is_one_lot else xp.execution.on_platform(in_lots)


def _is_added(problems: Problems, flags: Array, axis: int) -> bool:
    """Whether the fits along an axis have the same rows, and outnumber those that have not."""
    return problems.shape[axis] == 1 and nominal(flags.shape[axis]) > size_of(problems.shape)


def until_done(xp: Backend, step: Callable[[Backend, T], T], state: T, most: int) -> T:
    """Repeat `step` until `state.is_done`, which like every array has the fits on its last axis."""
    return xp.execution.iterate(functools.partial(step, xp), attrgetter("is_done"), state, most)


def only_if(xp: Backend, flags: Array, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if any flag is set. Under tracing this is a branch, taken at run time."""
    if not xp.may_be_any(flags):
        return otherwise
    return xp.execution.recompute(
        xp.reshape(xp.any(flags), (1,)), lambda *_: compute(), otherwise, 0, 1
    )


def only_rows(xp: Backend, flags: Array, compute: Callable[[Pick], Array], old: Array) -> Array:
    """`old`, with `compute(pick)` for the rows, along the last axis, that any fit has flagged."""
    axis = flags.ndim - 1
    return xp.execution.recompute(flags, lambda pick, _: compute(pick), old, axis, old.shape[axis])


def with_derivatives(
    xp: Backend, value: Callable[..., T], smooth: Callable[..., T], rows: Any, *args: Any
) -> T:
    """`value(xp, rows, *args)`, with the derivatives of `smooth(xp, that value, rows, *args)`."""
    return xp.execution.differentiable(value, smooth, rows, *args, batches=rows.takes_batch_axes)
