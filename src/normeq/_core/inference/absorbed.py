"""New rows under a fit that absorbed fixed effects.

With the effects α_x of each column and α_y of the target, a prediction is

    ŷ = ȳ + d'α_y + (x - x̄ - α_x'd)'β,

for the row's dummies d. That is estimable only if d is orthogonal to the null space of D.
"""

import functools
import itertools
import math
import operator

from ..._backend import Array, Backend, replace
from ..data.problems import Block
from ..solve.solution import Absorbed

_NULL_TOLERANCE = 2.0**-10  # Far above the error of `Absorbed.null`, and far below its entries.


def without_effects(xp: Backend, a: Absorbed, block: Block) -> tuple[Block, Array]:
    """The block as the ordinary fit takes it, and what was taken from y; NaN if not estimable."""
    counts = sorted(a.counts, reverse=True)
    sets = list(
        zip(itertools.accumulate(counts, initial=0), counts, block.levels or (), strict=False)
    )
    is_known = functools.reduce(operator.and_, ((c >= 0) & (c < count) for _, count, c in sets))
    places = [start + xp.clip(codes, 0, count - 1) for start, count, codes in sets]

    def total(values: Array, places: list[Array]) -> Array:
        return functools.reduce(operator.add, (xp.gather(values, place) for place in places))

    is_known = is_known & (xp.abs(total(a.null, places)) < _NULL_TOLERANCE)
    of_x = total(a.x.values, [place[..., None, :] for place in places])
    of_y = total(a.y.values, places)
    x, y = xp.deviations(block.x, a.x.mean) - of_x.mT, block.y - a.y.mean[..., None] - of_y
    taken = xp.where(is_known, of_y + a.y.mean[..., None], math.nan)
    return replace(block, x=x, y=xp.where(is_known, y, math.nan)), taken
