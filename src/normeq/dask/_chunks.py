"""Pairing the rows of dask collections and of data in memory, however each is cut.

Each argument becomes a dask array with the same blocks of rows, so that one blockwise operation
pairs them. A block need not be an array: it may be a pandas object or an `Operand`.
"""

import functools
import itertools
import re
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import collections_to_expr, compute, is_dask_collection
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from .._backend import backend_of
from .._input.arrays import Operand, operand_of
from .._input.labels import check_indexes, is_data_array, row_axis, row_index
from ._targets import TargetBlock, in_long_chunks, target_blocks

Sizes = tuple[int, ...]  # The number of rows in each chunk.


class _Partitions(NamedTuple):
    """A dask frame or series, as tasks that dask will not regroup."""

    tasks: list[Delayed]
    divisions: tuple[Any, ...]
    is_shuffled: bool


Mapper = Callable[[Callable[..., Any]], list[Any]]
"""It calls a function, lazily, on each chunk of rows of all the arguments."""


def mappers(given: dict[str, Any], splits_targets: bool) -> tuple[list[TargetBlock], list[Mapper]]:
    """The blocks of targets and a mapper for each, or no blocks and one mapper for all."""
    present = {name: _read(name, value) for name, value in given.items() if value is not None}
    if all(isinstance(value, Operand) for value in present.values()):
        raise TypeError("No argument is a dask collection. For data in memory, use normeq.fit.")
    ndims = {name: _values(v).ndim for name, v in present.items()}
    if scalars := [name for name, ndim in ndims.items() if not ndim]:
        raise ValueError(f"{scalars[0]} is a single number; it needs an axis of rows.")
    check_indexes(given, ndims["X"])
    axes = {name: row_axis(ndims["X"], ndim) for name, ndim in ndims.items()}
    frames = _partitioned({name: v for name, v in present.items() if hasattr(v, "divisions")})
    apart = [name for name in present if name not in frames]
    if apart and (shuffled := [name for name in frames if frames[name].is_shuffled]):
        raise ValueError(
            f"{shuffled[0]} comes from a shuffle, which may order its rows differently each time, "
            f"so they cannot be paired with those of {apart[0]}. Pass columns of the one lazy "
            "frame, or call .persist() on the whole frame and take every argument from that."
        )
    targets = []
    if splits_targets and _has_blocks_of_targets(present, axes["y"]):
        k = 1 if ndims["X"] == 1 else _values(present["X"]).shape[-1]
        long = in_long_chunks(present["y"], axes["y"], k)
        if len(found := target_blocks(long, axes["y"])) > 1:
            targets, present["y"] = found, long
    present |= frames
    sizes = _sizes(present, axes)
    parts = [_of_targets(present, block) for block in targets] or [present]
    return targets, [_mapper(given, axes, *_cut_alike(part, axes, sizes), frames) for part in parts]


def _mapper(
    given: dict[str, Any], axes: dict[str, int], blocks: dict[str, Any], wanted: Sizes, frames: Any
) -> Mapper:
    # The indexes that are in memory equal each other, so one of them stands for all.
    indexes = {name: row_index(given[name], axes[name]) for name in blocks}
    labelled = next((name for name, index in indexes.items() if index is not None), None)
    labels: tuple[Any, Any] = None, None
    if frames and labelled:
        parts = (indexes[labelled][start:stop] for start, stop in _spans(wanted))
        labels = _from_memory(parts, wanted), ["rows"]

    def over_chunks(function: Callable[..., Any]) -> list[Any]:
        call = functools.partial(_paired, function, list(given), list(blocks), labelled)
        operands = itertools.chain(labels, *blocks.values())
        found = da.blockwise(call, ["rows"], *operands, concatenate=True, meta=np.empty(0, object))
        return list(found.to_delayed())

    return over_chunks


def _read(name: str, value: Any) -> Any:
    """A dask frame or series, a dask array whose chunks have known sizes, or a NumPy `Operand`."""
    if is_data_array(value):
        value = value.data
    if isinstance(value, da.Array):
        return value.copy().compute_chunk_sizes() if np.isnan(value.size) else value
    if isinstance(value, dd.DataFrame | dd.Series):
        return value.to_series() if isinstance(value, dd.Index) else value
    if is_dask_collection(value) and not hasattr(type(value), "data_vars"):
        raise TypeError(
            f"{name} is a dask {type(value).__name__}, where an array, a frame or a series is "
            "needed. Convert it to one, or call .compute() first."
        )
    operand = operand_of(name, value)
    return operand._replace(values=backend_of(operand.values).to_numpy(operand.values))


def _values(value: Any) -> Any:
    return value.values if isinstance(value, Operand) else value


def _has_blocks_of_targets(present: dict[str, Any], axis: int) -> bool:
    """Whether y is a dask array of several targets, and any weights can be cut as it is."""
    y, weights = present["y"], _values(present.get("weights", np.empty(0)))
    if not isinstance(y, da.Array) or y.ndim <= axis + 1 or not y.size:
        return False
    is_like_y = not isinstance(weights, dd.DataFrame | dd.Series) and weights.shape == y.shape
    return weights.ndim <= axis + 1 or is_like_y


def _of_targets(present: dict[str, Any], block: TargetBlock) -> dict[str, Any]:
    """The arguments, with only some of the targets."""
    some, weights = {"y": block.of_data(present["y"])}, present.get("weights")
    if isinstance(weights, da.Array) and weights.ndim > block.axis + 1:
        some["weights"] = block.of_data(weights)
    elif isinstance(weights, Operand) and weights.values.ndim > block.axis + 1:
        some["weights"] = _part_of(weights, block.of_data)
    return present | some


def _partitioned(frames: dict[str, Any]) -> dict[str, _Partitions]:
    """The partitions of the frames, from one plan, so that they share their reads and shuffles.

    The plan has chosen columns and filters pushed into its reads, but is not tuned: tuning joins
    the files of a Parquet read, in groups that depend on the columns chosen.
    """
    if not frames:
        return {}
    plan = collections_to_expr(list(frames.values())).simplify().lower_completely()
    layer = _new_name()
    graph = HighLevelGraph.from_collections(layer, plan.__dask_graph__())
    return {
        name: _Partitions(
            [Delayed(key, graph, layer=layer) for key in e.__dask_keys__()],
            e.divisions,
            any(re.search("Shuffle|P2P", type(step).__name__) for step in e.walk()),
        )
        for name, e in zip(frames, plan.operands, strict=True)
    }


def _cut_alike(
    present: dict[str, Any], axes: dict[str, int], sizes: dict[str, Sizes]
) -> tuple[dict[str, Any], Sizes]:
    """Each argument in the chunks of the first lazy one, with the names of its axes."""
    for name, own in sizes.items():
        if sum(own) != sum(sizes["X"]):
            raise ValueError(f"X has {sum(sizes['X']):,} rows, but {name} has {sum(own):,}.")
    first = next(name for name, value in present.items() if not isinstance(value, Operand))
    lead, wanted = present[first], sizes[first]
    if first != "X" and isinstance(lead, da.Array) and lead.npartitions > len(wanted):
        # A chunk has all the targets, so it may need fewer rows.
        wanted = _rechunked(lead, axes[first], "auto").chunks[axes[first]]
    wanted = tuple(size for size in wanted if size) or (0,)

    def cut(name: str, value: Any) -> tuple[Any, list[str]]:
        axis = axes[name]
        if isinstance(value, Operand):
            parts = (_rows_of(value, axis, slice(*span)) for span in _spans(wanted))
            return _from_memory(parts, wanted), ["rows"]
        if isinstance(value, _Partitions):
            return _from_partitions(value.tasks, sizes[name], wanted), ["rows"]
        labels = ["rows" if i == axis else f"{name} {i}" for i in range(value.ndim)]
        return _rechunked(value, axis, wanted), labels

    return {name: cut(name, value) for name, value in present.items()}, wanted


def _sizes(present: dict[str, Any], axes: dict[str, int]) -> dict[str, Sizes]:
    """The sizes of each argument's chunks. Frames with the same known divisions are not counted.

    Each of their partitions stands as one row, and so is paired whole.
    """
    frames = {name: value for name, value in present.items() if isinstance(value, _Partitions)}
    divisions = {frame.divisions for frame in frames.values()}
    if len(frames) == len(present) and len(divisions) == 1 and None not in divisions.pop():
        return {name: (1,) * len(frame.tasks) for name, frame in frames.items()}
    (counts,) = compute({name: list(map(delayed(len), f.tasks)) for name, f in frames.items()})
    sizes = {name: tuple(count) for name, count in counts.items()}
    for name, value in present.items():
        if isinstance(value, Operand):
            sizes[name] = (value.values.shape[axes[name]],)
        elif name not in frames:
            sizes[name] = value.chunks[axes[name]]
    return sizes


def _rechunked(array: Any, axis: int, rows: Sizes | str) -> Any:
    return array.rechunk(tuple(rows if i == axis else -1 for i in range(array.ndim)))


def _spans(sizes: Sizes) -> Iterable[tuple[int, int]]:
    return itertools.pairwise(itertools.accumulate(sizes, initial=0))


def _rows_of(operand: Operand, axis: int, rows: slice) -> Operand:
    return _part_of(operand, lambda a: a[(*[slice(None)] * axis, rows)])


def _part_of(operand: Operand, part: Callable[[Any], Any]) -> Operand:
    mask = None if operand.mask is None else part(operand.mask)
    return Operand(part(operand.values), mask, operand.storage)


def _from_memory(parts: Iterable[Any], sizes: Sizes) -> Any:
    return _from_nodes([functools.partial(DataNode, value=part) for part in parts], sizes)


def _from_partitions(tasks: list[Delayed], sizes: Sizes, wanted: Sizes) -> Any:
    """The rows of a frame in partitions of other sizes. They keep their index, to be checked."""
    bounds = np.cumsum([0, *sizes])

    def node(start: int, stop: int) -> Callable[[Any], Any]:
        first, last = np.searchsorted(bounds[1:-1], [start, max(stop - 1, start)], side="right")
        is_whole = (bounds[first], bounds[last + 1]) == (start, stop)
        rows = slice(None) if is_whole else slice(start - bounds[first], stop - bounds[first])
        parts = [TaskRef(task.key) for task in tasks[first : last + 1]]
        return lambda key: Task(key, _joined, rows, *parts)

    return _from_nodes(list(itertools.starmap(node, _spans(wanted))), wanted, tasks[:1])


def _from_nodes(nodes: list[Callable[[Any], Any]], sizes: Sizes, needs: Any = ()) -> Any:
    """A dask array of one axis, from functions that make each block's node, given its key."""
    name = _new_name()
    layer: dict[Any, Any] = {(name, i): node((name, i)) for i, node in enumerate(nodes)}
    graph = HighLevelGraph.from_collections(name, layer, needs)
    return da.Array(graph, name, (sizes,), meta=np.empty(0, object))


def _new_name() -> str:
    return f"rows-{uuid.uuid4().hex}"


def _joined(rows: slice, *partitions: Any) -> Any:
    filled = [part for part in partitions if len(part)] or partitions
    return (pd.concat(filled) if len(filled) > 1 else filled[0]).iloc[rows]


def _paired(
    function: Callable[..., Any],
    arguments: list[str],
    names: list[str],
    labelled: str | None,
    index: Any,
    *chunks: Any,
) -> Any:
    """The function of one chunk, if its indexes agree. `index` is that of `labelled`, in memory."""
    found = dict(zip(names, chunks, strict=True))
    indexes = {n: c.index for n, c in found.items() if isinstance(c, pd.DataFrame | pd.Series)}
    if index is not None:
        indexes[str(labelled)] = index
    for (name, own), (other, others) in itertools.pairwise(indexes.items()):
        if not own.equals(others):
            method = "to_numpy" if other == labelled else "to_dask_array"
            raise ValueError(
                f"{name} and {other} have different indexes, so their rows may not correspond. "
                "dask.dataframe.from_pandas sorts by the index, and each partition of a file may "
                "count its rows from 0. Take both from one frame or, if their rows are in the "
                f"same order, pair them by position with .{method}() on {other}."
            )
    return function(*map(found.get, arguments))
