"""Reshaping and indexing fits whose arrays are shared along some axes."""

import math
from typing import Any

import numpy as np

from .._backend import Array, Backend, Shape, T, backend_of, record, static, tree_map


@record
class _Targets:
    """Where the core's one axis of targets is, and the shape that it has in y."""

    axis: int = static()
    shape: Shape = static()


def with_target_axes(xp: Backend, tree: T, axis: int, targets: Shape) -> T:
    """Give the core's one axis of targets the shape that it has in y."""
    return tree if len(targets) == 1 else xp.execution.run(_reshaped, tree, _Targets(axis, targets))


def _reshaped(xp: Backend, tree: T, targets: _Targets) -> T:
    axis, count, ones = targets.axis, math.prod(targets.shape), (1,) * len(targets.shape)

    def reshaped(a: Array) -> Array:
        shape = a.shape
        middle = targets.shape if shape[axis] == count else ones
        return xp.reshape(a, (*shape[:axis], *middle, *shape[axis + 1 :]))

    return tree_map(reshaped, tree)


def select(xp: Backend, tree: T, shape: Shape, target_axes: int, index: Any) -> tuple[T, int]:
    """The fits at an index of `shape`, and how many of their axes are still targets."""
    parts = _parts(xp, index)
    stand_ins = tuple(np.zeros(p.shape, int) if xp.is_traced(p) else p for p in parts)
    try:
        new_shape = np.broadcast_to(False, shape)[stand_ins].shape
    except IndexError as error:
        raise IndexError(f"The fits have shape {shape}: {error}") from None
    # Traced indices need the library's own indexing; otherwise NumPy's rules hold everywhere.
    indexer = xp if any(map(xp.is_traced, parts)) else np

    def selected(a: Array) -> Array:
        own, rest = a.shape[: len(shape)], a.shape[len(shape) :]
        count = math.prod(own)
        if count == 1 and own != shape:
            return xp.reshape(a, (1,) * len(new_shape) + rest)
        positions = indexer.broadcast_to(indexer.reshape(indexer.arange(count), own), shape)[parts]
        if indexer is np:  # What was shared stays shared.
            positions = positions[tuple(slice(None if s else 1) for s in positions.strides)]
        flat = xp.asarray(positions.flatten(), device=xp.device(a))
        return xp.reshape(
            xp.take(xp.reshape(a, (count, *rest)), flat, axis=0), positions.shape + rest
        )

    return tree_map(selected, tree), _target_axes(stand_ins, len(shape), target_axes)


def selected_names(
    xp: Backend, names: tuple[str, ...] | None, shape: Shape, index: Any
) -> tuple[str, ...] | None:
    """The names along the last axis of the fits at an index, from those along that of `shape`.

    They are None where the index is traced, or leaves the fits without one name for each target.
    """
    parts = _parts(xp, index)
    if names is None or shape[-1:] != (len(names),) or any(map(xp.is_traced, parts)):
        return None
    chosen = np.broadcast_to(np.arange(len(names)), shape)[parts]
    if not chosen.size or (chosen != (first := chosen[(0,) * (chosen.ndim - 1)])).any():
        return None
    return tuple(names[i] for i in first)


def _parts(xp: Backend, index: Any) -> tuple[Any, ...]:
    return tuple(_as_part(xp, part) for part in (index if isinstance(index, tuple) else (index,)))


def _as_part(xp: Backend, part: Any) -> Any:
    if isinstance(part, list):
        return np.asarray(part, dtype=None if part else int)
    is_foreign = hasattr(part, "__dlpack__") and not isinstance(part, np.ndarray)
    return backend_of(part).to_numpy(part) if is_foreign and not xp.is_traced(part) else part


def _target_axes(parts: tuple[Any, ...], ndim: int, target_axes: int) -> int:
    """The axes that come from indexing targets alone. Those that mix in the batch are batch."""

    def width(part: Any) -> int:
        is_mask = np.asarray(part).dtype == bool
        return 0 if part is None or part is Ellipsis else np.ndim(part) if is_mask else 1

    spare = [slice(None)] * (ndim - sum(map(width, parts)))
    gap = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    full: list[Any] = [*parts[:gap], *spare, *parts[gap + 1 :]]
    start, split = 0, len(full)
    for i, part in enumerate(full):
        if target_axes and start >= ndim - target_axes:
            split = min(split, i)
        start += width(part)
    fancy = [i for i, part in enumerate(full) if part is not None and not isinstance(part, slice)]
    plain = sum(i not in fancy for i in range(split, len(full)))
    if not fancy or fancy[0] < split or fancy[-1] - fancy[0] >= len(fancy):
        return plain  # NumPy puts the axes of the index arrays before all the targets.
    return plain + max(1 if width(full[i]) != 1 else np.ndim(full[i]) for i in fancy)


def with_one_target_axis(xp: Backend, tree: T, axis: int, targets: Shape) -> T:
    """The inverse of `with_target_axes`."""
    if not targets:
        index = (*[slice(None)] * axis, None, ...)
        return tree_map(lambda a: a[index], tree)

    def reshaped(a: Array) -> Array:
        before, after = a.shape[:axis], a.shape[axis + len(targets) :]
        if math.prod(a.shape[axis : axis + len(targets)]) == 1:
            return xp.reshape(a, (*before, 1, *after))
        a = xp.broadcast_to(a, (*before, *targets, *after))
        return xp.reshape(a, (*before, math.prod(targets), *after))

    return tree_map(reshaped, tree)
