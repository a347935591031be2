"""The matrix D of the dummies of some sets of levels, held as each row's codes.

D α gathers an effect of each set for each row, and D'v adds up the rows of each level.
"""

import functools
import itertools
import operator

from ...._backend import Array, Backend, record, replace, static
from ...arithmetic.double_double import DoubleDouble, Real, rounded
from ...arithmetic.rounding import epsilon


@record
class Dummies:
    """Rows lie along the last axis, and the effects of all the sets lie end to end."""

    codes: tuple[Array, ...]  # (..., n) for each set
    w: Array | None  # (..., n): the weights, with 0 for a row that is absent
    counts: tuple[int, ...] = static()  # The levels in each set.
    may_tabulate: bool = static(default=False)
    """Whether two sets may be searched through their cross table. That takes half the time, but
    its long sums cancel, and so may hide a very weak link."""

    takes_batch_axes = True

    def sets(self, chosen: slice) -> "Dummies":
        """The dummies of some of the sets."""
        return replace(self, codes=self.codes[chosen], counts=self.counts[chosen])

    def of_each_set(self, xp: Backend, effects: Array) -> list[Array]:
        """Each row's effect in each set."""
        ends = itertools.pairwise(itertools.accumulate(self.counts, initial=0))
        return [xp.gather(effects[..., a:b], c) for (a, b), c in zip(ends, self.codes, strict=True)]

    def times(self, xp: Backend, effects: Array) -> Array:
        """D α."""
        return functools.reduce(operator.add, self.of_each_set(xp, effects))

    def totals(self, xp: Backend, v: Array) -> Array:
        """D'W v."""
        v = v if self.w is None else v * self.w
        sets = zip(self.codes, self.counts, strict=True)
        return xp.concat([xp.segment_sum(v, codes, count) for codes, count in sets], axis=-1)

    def exact_totals(self, xp: Backend, v: Real) -> Array:
        """D'W v, rounded once, however long its sums are and however much they cancel."""
        v = v if self.w is None else v * self.w
        rest, unweighted, totals = rounded(v), replace(self, w=None), []
        # A rounded sum of the small parts would leave the sets with totals that disagree.
        for _ in range(2 if isinstance(v, DoubleDouble) else 1):
            # Floats near the lift are so far apart that no sum of such parts is rounded.
            bound = xp.sum(xp.abs(rest), axis=-1, keepdims=True) + epsilon(xp, rest) ** 4
            lift = 6 * xp.power_of_two(bound)
            part = rest + lift
            part -= lift
            rest = rest - part
            totals.append(unweighted.totals(xp, part))
        totals.append(unweighted.totals(xp, rest + v.lo if isinstance(v, DoubleDouble) else rest))
        return functools.reduce(operator.add, totals)
