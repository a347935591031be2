"""Indexing fits whose arrays are shared along some axes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend import Array, Backend, Shape, backend_of, is_symbolic, tree_map
from .._core.inference.estimates import FittedModel
from .layout import Layout


def select(fitted: FittedModel, layout: Layout, index: Any) -> tuple[FittedModel, Layout]:
    """The fits at an index of their shape, and their layout."""
    xp, shape = backend_of(fitted.solution.coef), tuple(fitted.solution.status.shape)
    if is_symbolic(shape):
        raise TypeError("select needs to know the number of fits. Index a member, such as coef.")
    parts = tuple(_as_part(xp, part) for part in (index if isinstance(index, tuple) else (index,)))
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
        # What was shared has a stride of 0, and stays shared. So has any axis of an empty array.
        if indexer is np and positions.size:
            positions = positions[tuple(slice(None if s else 1) for s in positions.strides)]
        flat = xp.asarray(positions.flatten(), device=xp.device(a))
        return xp.reshape(
            xp.take(xp.reshape(a, (count, *rest)), flat, axis=0), positions.shape + rest
        )

    axes, names = _target_axes(stand_ins, len(shape), layout.target_axes), None
    if axes == 1 and indexer is np and layout.target_names is not None:
        names = _selected_names(layout.target_names, shape, parts)
    layout = replace(layout, target_axes=axes, kind="plain", target_names=names, periods=None)
    return tree_map(selected, fitted).unpacked(xp), layout


def _selected_names(names: tuple[str, ...], shape: Shape, index: Any) -> tuple[str, ...] | None:
    """The names of the selected targets; None unless each is left with one name."""
    if shape[-1:] != (len(names),):
        return None
    chosen = np.broadcast_to(np.arange(len(names)), shape)[index]
    if not chosen.size or (chosen != (first := chosen[(0,) * (chosen.ndim - 1)])).any():
        return None
    return tuple(names[i] for i in first)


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
