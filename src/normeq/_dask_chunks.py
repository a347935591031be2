"""Pairing the chunks of dask collections, however each is cut."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import compute
from dask.delayed import delayed

from ._arrays import operand_of


def mapper(given: dict[str, Any]) -> Callable[[Callable[..., Any]], list[Any]]:
    """Something that calls a function, lazily, on each chunk of X with the same rows of the rest.

    Where it can, it makes one blockwise operation, which dask fuses with the making of the chunks.
    """
    present = {name: value for name, value in given.items() if value is not None}
    frames = {name: value for name, value in present.items() if hasattr(value, "divisions")}
    arrays = {name: _as_array(name, a) for name, a in present.items() if name not in frames}
    X = given["X"]
    axes = {name: min(max(X.ndim - 2, 0), a.ndim - 1) for name, a in arrays.items()}
    is_alike = not arrays and all(
        f.known_divisions and f.divisions == X.divisions for f in frames.values()
    )
    if not is_alike:
        counts = compute({name: frame.map_partitions(len) for name, frame in frames.items()})[0]
        sizes = {name: tuple(count) for name, count in counts.items()}
        sizes |= {name: a.chunks[axes[name]] for name, a in arrays.items()}
        for name, own in sizes.items():
            if sum(own) != sum(sizes["X"]):
                raise ValueError(f"X has {sum(sizes['X']):,} rows, but {name} has {sum(own):,}.")
        is_alike = not arrays and all(own == sizes["X"] for own in sizes.values())
        wanted = tuple(size for size in sizes["X"] if size) or (0,)
        for name, a in arrays.items():
            arrays[name] = a.rechunk(
                tuple(wanted if i == axes[name] else -1 for i in range(a.ndim))
            )

    def over_chunks(function: Callable[..., Any]) -> list[Any]:
        call = functools.partial(_with_absent, function, list(given), [*frames, *arrays])
        if is_alike:
            unchecked: Any = {"enforce_metadata": False, "align_dataframes": False}
            return list(
                dd.map_partitions(
                    call, *frames.values(), meta=(None, object), **unchecked
                ).to_delayed()
            )
        if not frames:
            labels = (
                [("rows" if i == axes[name] else f"{name} {i}") for i in range(a.ndim)]
                for name, a in arrays.items()
            )
            operands = itertools.chain(*zip(arrays.values(), labels, strict=True))
            return list(
                da.blockwise(
                    call, ["rows"], *operands, concatenate=True, meta=np.empty(0, object)
                ).to_delayed()
            )
        parts = [_recut(frame, sizes[name], wanted) for name, frame in frames.items()]
        parts += [list(a.to_delayed().ravel()) for a in arrays.values()]
        return [delayed(call)(*chunks) for chunks in zip(*parts, strict=True)]

    return over_chunks


def _with_absent(
    function: Callable[..., Any], wanted: list[str], names: list[str], *chunks: Any
) -> Any:
    return function(*map(dict(zip(names, chunks, strict=True)).get, wanted))


def _as_array(name: str, value: Any) -> Any:
    """A dask array whose chunks have known sizes."""
    if not isinstance(value, da.Array):
        values, mask, _ = operand_of(name, value)
        return da.from_array(
            values if mask is None else np.ma.array(values, mask=mask), chunks=-1, name=False
        )
    return value.copy().compute_chunk_sizes() if np.isnan(value.size) else value


def _recut(frame: Any, sizes: tuple[int, ...], wanted: tuple[int, ...]) -> list[Any]:
    """The rows of a frame in partitions of other sizes. They keep their index, to be checked."""
    partitions, bounds = frame.to_delayed(), np.cumsum([0, *sizes])

    def rows(start: int, stop: int) -> Any:
        first, last = np.searchsorted(bounds[1:-1], [start, max(stop - 1, start)], side="right")
        return delayed(_joined)(
            partitions[first : last + 1], start - bounds[first], stop - bounds[first]
        )

    return list(itertools.starmap(rows, itertools.pairwise(np.cumsum([0, *wanted]))))


def _joined(partitions: list[Any], start: int, stop: int) -> Any:
    return pd.concat(partitions).iloc[start:stop]
