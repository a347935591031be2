"""How an option that has a value for each fit lies against the fits, which it may multiply."""

import math
from typing import NamedTuple

from .._backend import Array, Backend, Shape, T, tree_map
from .._core.data.problems import broadcast
from .arrays import Operand
from .ridge import PerFit, Ridge


class PerFitOptions(NamedTuple):
    """The ridge and the mask of columns, as they were given."""

    ridge: Ridge | None = None
    columns: Array | None = None  # (..., k)

    def enlarged(self, targets: Shape) -> Shape:
        """The shape of the targets, where these make several fits of one."""
        shapes = [] if self.columns is None else [self.columns.shape[:-1]]
        if self.ridge is not None and self.ridge.kind is PerFit:
            shapes.append(self.ridge.values.shape)
        for shape in shapes if targets else ():
            own = (*[1] * len(targets), *shape)[-len(targets) :]
            targets = tuple(m if n == 1 else n for m, n in zip(own, targets, strict=True))
        return targets

    def against(self, xp: Backend, batch: Shape, targets: Shape) -> tuple[Array, Array]:
        """Both with the axes of the fits, `(*added, *batch, targets)`, where each may be 1.

        The candidates of `LeaveOneOut` are no ridge yet.
        """
        ridge, columns = None, self.columns
        if columns is not None:
            columns = _against_fits(xp, "columns", columns, batch, targets, columns.shape[-1:])
            batch = broadcast((*[1] * (columns.ndim - 2 - len(batch)), *batch), columns.shape[:-2])
        if self.ridge is not None and self.ridge.kind is PerFit:
            ridge = _against_fits(xp, "PerFit", self.ridge.values, batch, targets, ())
        elif self.ridge is not None and self.ridge.kind is None:
            values = self.ridge.values
            ridge = xp.reshape(values, (*values.shape, *[1] * (len(batch) + 1)))
        if ridge is not None and columns is not None:
            columns = with_added_axes(columns, ridge.ndim + 1 - columns.ndim)
        return ridge, columns


def read_columns(xp: Backend, given: Operand, k: int) -> Array:
    """The mask of columns, with all k along its last axis."""
    mask = given.values
    if mask.dtype != xp.bool:
        raise TypeError(
            f"columns must hold booleans, not {mask.dtype}. For the positions of the columns to "
            f"keep, pass np.isin(np.arange({k}), positions)."
        )
    if tuple(mask.shape[-1:]) not in ((), (1,), (k,)):
        raise ValueError(
            f"columns has shape {tuple(mask.shape)}, but its last axis must have one entry for "
            f"each of the {k} columns of X."
        )
    return xp.broadcast_to(mask, (*mask.shape[:-1], k))


def in_any_mask(xp: Backend, columns: Array) -> Array:
    """For each column, whether any of the masks `(..., k)` has it."""
    return xp.any(columns, axis=tuple(range(columns.ndim - 1)))


def masked_where_used(xp: Backend, is_masked: Array, columns: Array) -> Array:
    """The masked entries of X, but for those in columns that are off."""
    is_masked = is_masked & in_any_mask(xp, columns)
    if xp.may_be_any(is_masked & in_any_mask(xp, ~columns)):
        raise ValueError(
            "X has masked entries in a column that only some of the fits use. To give each fit "
            'its own rows, pass X.filled(np.nan) with missing="drop".'
        )
    return is_masked


def with_added_axes(tree: T, count: int) -> T:
    """The arrays with more leading axes, of size 1."""
    return tree_map(lambda a: a[(*[None] * count, ...)], tree) if count else tree


def repeat_targets(xp: Backend, tree: T, axis: int, targets: Shape, enlarged: Shape) -> T:
    """Arrays whose one axis of targets stands for `targets`, broadcast to `enlarged`."""
    if targets == enlarged:
        return tree

    def repeated(a: Array) -> Array:
        if a.shape[axis] != math.prod(targets):
            return a
        index = xp.broadcast_to(xp.reshape(xp.indices(a.shape[axis], a), targets), enlarged)
        return xp.take(a, xp.reshape(index, (-1,)), axis=axis) if a.shape[axis] > 1 else a

    return tree_map(repeated, tree)


def _against_fits(
    xp: Backend, name: str, values: Array, batch: Shape, targets: Shape, rest: Shape
) -> Array:
    """The values with one axis of targets. `rest` is the shape of one fit's value."""
    shape, given = (*batch, *targets), tuple(values.shape[: values.ndim - len(rest)])
    own = (*[1] * (len(shape) - len(given)), *given)
    if any(m != n and 1 not in (m, n) for m, n in zip(own[::-1], shape[::-1], strict=False)):
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, which does not broadcast against the fits, "
            f"of shape {shape}{', and their columns' * len(rest)}."
        )
    lead, of_targets = own[: len(own) - len(targets)], own[len(own) - len(targets) :]
    if math.prod(of_targets) == 1:
        return xp.reshape(values, (*lead, 1, *rest))
    values = xp.broadcast_to(xp.reshape(values, (*own, *rest)), (*lead, *targets, *rest))
    return xp.reshape(values, (*lead, math.prod(targets), *rest))
