"""Running totals S_i = t_1 + … + t_i, whose rounding error does not grow with their length.

Terms are added in short runs, and the runs' totals are added in the same way.
"""

import math

from ..._backend import Array, Backend, DType, tree_map
from .double_double import DoubleDouble, Real, rounded, two_sum


def running_total(xp: Backend, terms: Real, axis: int) -> Real:
    """The sum of the terms up to each. `axis` counts from the front."""
    shape = rounded(terms).shape
    n, run = shape[axis], _run_length(xp, rounded(terms).dtype, isinstance(terms, DoubleDouble))
    if n <= run:
        return _in_one_run(xp, terms, axis)
    runs = math.ceil(n / run)
    run = math.ceil(n / runs)

    def split(a: Array) -> Array:
        if runs * run > n:
            a = xp.concat([a, xp.zeros_like(xp.slice_along(a, axis, 0, runs * run - n))], axis=axis)
        return xp.reshape(a, (*shape[:axis], runs, run, *shape[axis + 1 :]))

    def joined(a: Array) -> Array:
        padded = xp.reshape(a, (*shape[:axis], runs * run, *shape[axis + 1 :]))
        return xp.slice_along(padded, axis, 0, n)

    within = _in_one_run(xp, tree_map(split, terms), axis + 1)
    totals = tree_map(lambda a: _delayed(xp, xp.slice_along(a, axis + 1, run - 1, 1), axis), within)
    within += running_total(xp, totals, axis)
    return tree_map(joined, within)


def _run_length(xp: Backend, dtype: DType, extended: bool) -> int:
    """Terms added in sequence. Each halving gains a bit, and float64 has bits to spare."""
    return 512 if xp.finfo(dtype).bits == 64 and not extended else 32


def _in_one_run(xp: Backend, terms: Real, axis: int) -> Real:
    if not isinstance(terms, DoubleDouble):
        return xp.cumulative_sum(terms, axis=axis)
    # Whatever order the library added in, each step's error can be recovered and added up too.
    hi = xp.cumulative_sum(terms.hi, axis=axis)
    exact = two_sum(_delayed(xp, hi, axis), terms.hi)
    return two_sum(hi, xp.cumulative_sum((exact.hi - hi) + exact.lo + terms.lo, axis=axis))


def _delayed(xp: Backend, a: Array, axis: int) -> Array:
    """Each entry's predecessor, or 0."""
    zero = xp.zeros_like(xp.slice_along(a, axis, 0, 1))
    return xp.concat([zero, xp.slice_along(a, axis, 0, a.shape[axis] - 1)], axis=axis)
