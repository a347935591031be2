"""The tasks that fit a chunked cube. Each block of fits is computed where its chunks lie.

If the rows are chunked too, each chunk is reduced to its moments, and those are merged in a tree.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.graph_manipulation import bind

from .._backend import Array
from .._core.data.chunks import longer_chunk_bytes, rows_worth_reducing
from ._blocks import Job
from ._cubes import Cubes

_FAN_IN = 4


class LazyCubes:
    """The arrays of `Cubes` in the same chunks, and an array with the `Fit` of each block."""

    def __init__(self, cubes: Cubes, job: Job) -> None:
        self.job, self.shape = job, cubes.labels.shape
        self.axes = tuple(range(len(self.shape)))
        self.chunks = _chunks(cubes, job)
        self.x, self.y, self.w = (self._cut(a) for a in (cubes.x, cubes.y, cubes.w))
        arrays = self._indexed(self.x), self._indexed(self.y), self._indexed(self.w)
        if len(self.chunks[0]) == 1:
            self.fits = self._objects(job.fit, *arrays)
        else:
            parts = self._objects(job.moments, *arrays)
            merge: Any = {"axis": 0, "keepdims": True, "split_every": _FAN_IN, "meta": parts._meta}
            total = da.reduction(parts, _merged, _merged, dtype=object, **merge)
            self.fits = self._objects(_unboxed(job.fit_merged), (total, self.axes))

    def results(self, examples: dict[str, Array]) -> dict[str, Any]:
        """Each result as a lazy array. `examples` have their types and their axes of terms."""
        found = self._objects(_unboxed(self.job.results), (self.fits, self.axes))

        def field(name: str, like: Array) -> Any:
            terms = dict(enumerate(like.shape[found.ndim - 1 :], found.ndim))
            return da.blockwise(
                _unboxed(operator.itemgetter(name)),
                (*self.axes[1:], *terms),
                *(found, self.axes),
                new_axes=terms,
                concatenate=True,
                adjust_chunks=dict(enumerate(self.chunks[1:], 1)),
                meta=np.empty((0,) * like.ndim, like.dtype),
            )

        return {name: field(name, like) for name, like in examples.items()}

    def residuals(self, dtype: Any) -> Any:
        """The residuals, as a lazy array in the chunks of the data."""
        x, y = self.x, self.y
        if len(self.chunks[0]) > 1:  # Or else every chunk would be held until its fit is known.
            x, y = bind((x, y), self.fits)
        return da.blockwise(
            _unboxed(self.job.residuals),
            self.axes,
            *(part for a in (self.fits, x, y) for part in self._indexed(a)),
            align_arrays=False,
            concatenate=True,
            adjust_chunks=dict(enumerate(self.chunks)),
            meta=np.empty((0,) * len(self.axes), dtype),
        )

    def _cut(self, a: Array | None) -> Any:
        if a is None:
            return None
        own = [
            c if n == m else -1 for c, n, m in zip(self.chunks, a.shape, self.shape, strict=False)
        ]
        chunks = (*own, *[-1] * (a.ndim - len(own)))
        return (
            a.rechunk(chunks, method="tasks")
            if isinstance(a, da.Array)
            else da.from_array(a, chunks)
        )

    def _indexed(self, a: Any) -> tuple[Any, Any]:
        return a, None if a is None else tuple(range(a.ndim))

    def _objects(self, function: Callable[..., Any], *arrays: tuple[Any, Any]) -> Any:
        """An array with one object for each block: the function of that block of each array."""
        return da.blockwise(
            functools.partial(_boxed, function, len(self.axes)),
            self.axes,
            *(part for pair in arrays for part in pair),
            align_arrays=False,
            concatenate=True,
            adjust_chunks=dict.fromkeys(self.axes, 1),
            meta=np.empty((0,) * len(self.axes), object),
        )


def _chunks(cubes: Cubes, job: Job) -> tuple[tuple[int, ...], ...]:
    """Those of the data, unless they have too few rows. Longer ones are then narrower."""
    shape, lazy = cubes.labels.shape, [a for a in cubes[:3] if isinstance(a, da.Array)]
    chunks = [
        next((a.chunks[i] for a in lazy if a.shape[i] == n), (n,)) for i, n in enumerate(shape)
    ]
    model, k = job.options.model, cubes.x.shape[-1]
    has_second_pass = model.cov != "classical" or model.chooses_ridge
    needs_rows = has_second_pass or job.options.absorb or job.options.columns is not None
    rows = shape[0] if needs_rows else min(rows_worth_reducing(k), shape[0])
    if max(chunks[0]) >= rows or not math.prod(shape):
        return tuple(chunks)
    limit = longer_chunk_bytes(8 * math.prod(map(max, chunks)))
    wanted = (rows, *["auto"] * (len(shape) - 1))
    return da.core.normalize_chunks(wanted, shape, limit, np.dtype(float), tuple(chunks))


def _boxed(function: Callable[..., Any], ndim: int, *blocks: Any) -> Array:
    box = np.empty((1,) * ndim, object)
    box.fill(function(*blocks))
    return box


def _unboxed(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_of_contents, function)


def _of_contents(function: Callable[..., Any], box: Array, *others: Any) -> Any:
    return function(box.item(), *others)


def _merged(boxes: Array, **_: Any) -> Array:
    return _boxed(sum, boxes.ndim, boxes.flat)
