"""What the codes alone say: which rows are alone in their level, and the rank of the dummies.

Two sets make a graph, with a node for each level and an edge for each row. Within a connected
component a constant can move from the one set's effects to the other's, so

    rank = levels of the first + levels of the second - components.

Each further set is taken to lose as many as it has components with any one set before it. That is
exact unless it depends on several sets at once, as age does on year and cohort, when the rank
is too high.
"""

import functools
from collections.abc import Callable

from ...._backend import Array, Backend, record
from ...data.schedule import until_done
from .dummies import Dummies


@record
class _Progress:
    """The state of a search that goes on for all the fits together."""

    values: Array
    is_done: Array  # (1,)


def without_singletons(xp: Backend, d: Dummies, is_present: Array) -> Array:
    """The rows that are left, once those alone in their level have been dropped, repeatedly."""

    def step(xp: Backend, state: _Progress) -> _Progress:
        ones = xp.astype(state.values, d.codes[0].dtype)
        is_kept = state.values
        for codes, count in zip(d.codes, d.counts, strict=True):
            if xp.may_be_any(is_alone := xp.segment_sum(ones, codes, count) == 1):
                is_kept = is_kept & ~xp.gather(is_alone, codes)
        return _Progress(is_kept, _in_all(xp, is_kept == state.values))

    return _searched(xp, step, is_present, is_present.shape[-1])


def ranks(
    xp: Backend, d: Dummies, is_present: Array, used: list[Array]
) -> tuple[Array, Array | None]:
    """The rank of D; and for two sets, a null vector that has another value in each component.

    `used` says which levels of each set have a row present.
    """
    rank, null = sum(xp.count_nonzero(is_used, axis=-1) for is_used in used), None
    for j in range(1, len(d.counts)):
        components = []
        for i in range(j):
            of_first, label = _components(xp, d, i, j, is_present)
            is_root = used[j] & (label == xp.indices(d.counts[j], label))
            components.append(xp.count_nonzero(is_root, axis=-1))
        rank = rank - functools.reduce(xp.maximum, components)
    if len(d.counts) == 2:
        null = xp.concat([xp.where(used[0], of_first, 0), -label], axis=-1)
    return rank, null


def rank_in_clusters(
    xp: Backend, d: Dummies, is_present: Array, used: list[Array], clusters: tuple[Array, ...]
) -> Array:
    """As in fixest: 1, and the levels less one of each set that is not nested in any clusters."""
    rank = 1
    for codes, count, is_used in zip(d.codes, d.counts, used, strict=True):
        levels = xp.count_nonzero(is_used, axis=-1)
        for key in clusters:
            least = xp.segment_min(xp.where(is_present, key, xp.iinfo(key.dtype).max), codes, count)
            is_nested = xp.all((xp.gather(least, codes) == key) | ~is_present, axis=-1)
            levels = xp.where(is_nested, 1, levels)
        rank = rank + (levels - 1)
    return rank


def _components(xp: Backend, d: Dummies, i: int, j: int, is_present: Array) -> tuple[Array, Array]:
    """For each level of sets i and j, the least level of set j in its connected component.

    Each tree of levels hooks on to its least neighbour, and is flattened. Two rounds of that at
    least halve the number of trees.
    """
    first, second, count = d.codes[i], d.codes[j], d.counts[j]
    has_absent = xp.may_be_any(~is_present)

    def least(labels: Array, codes: Array, count_: int) -> Array:
        labels = xp.where(is_present, labels, count) if has_absent else labels
        return xp.clip(xp.segment_min(labels, codes, count_), max=count - 1)

    def step(xp: Backend, state: _Progress) -> _Progress:
        own = xp.gather(state.values, second)
        parent = least(xp.gather(least(own, first, d.counts[i]), first), own, count)
        label = xp.minimum(state.values, xp.gather(parent, state.values))
        label = xp.loop(lambda _, a: xp.gather(a, a), (count - 1).bit_length(), label)
        return _Progress(label, _in_all(xp, label == state.values) | _in_all(xp, label == 0))

    levels = xp.astype(xp.indices(count, second), second.dtype)
    start = xp.broadcast_to(levels, (*is_present.shape[:-1], count))
    label = _searched(xp, step, start, 2 * count.bit_length() + 2)
    return least(xp.gather(label, second), first, d.counts[i]), label


def _searched(
    xp: Backend, step: Callable[[Backend, _Progress], _Progress], start: Array, most: int
) -> Array:
    is_done = xp.zeros((1,), dtype=xp.bool, device=xp.device(start))
    return until_done(xp, step, _Progress(start, is_done), most).values


def _in_all(xp: Backend, flags: Array) -> Array:
    return xp.reshape(xp.all(flags), (1,))
