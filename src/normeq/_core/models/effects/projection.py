"""Taking the effects out of a column v: v - Dα, for the α that solves D'WD α = D'Wv.

The first set's block of D'WD is diagonal, so it is eliminated exactly. With M taking out the means
of its levels, the other sets' effects α₂ solve

    D₂'W M D₂ α₂ = D₂'W M v,

by conjugate gradients, with the weights of the levels as the preconditioner. On a barely connected
panel that system has a tiny eigenvalue λ, and a small residual hides an error 1/√λ times as large.
The directions of the search reveal λ. Each solve gains half the digits of a float, and is repeated
on what it left until the error is small enough.
"""

import functools
import math
import operator
from collections.abc import Callable

from ...._backend import Array, Backend, record, replace
from ...arithmetic.double_double import DoubleDouble, Real
from ...arithmetic.guards import positive_or_one
from ...arithmetic.rounding import epsilon
from ...data.problems import where_fits
from ...data.schedule import until_done
from .dummies import Dummies

MOST_STEPS = 20_000  # In one solve. A chain of firms takes about as many as it has.
_MOST_SOLVES = 12


@record
class Projection:
    """Columns `(..., p, n)` without their effects. Sizes are weighted norms, `(..., p)`."""

    within: Real
    effects: Array  # (..., p, levels)
    error: Array  # The size of the effects that are still in it.
    rounding: Array  # That of the numbers whose rounding is in it.
    amplification: Array  # 1/λ, as far as it has shown.
    is_done: Array  # (1,)


@record
class _Search:
    """The state of conjugate gradients. Its vectors have an entry for each level."""

    effects: Array
    residual: Array
    direction: Array
    size: Array  # The squared norm of the residual, over the weights.
    amplification: Array
    is_going: Array
    best: tuple[Array, Array, Array]  # The effects, size and amplification where size was least.
    is_done: Array  # (1,)


def project(
    xp: Backend, d: Dummies, weight: Array, v: Real, start: Array | None, goal: Array
) -> Projection:
    """Take the effects out of v, beginning with those in `start`, until the error is below a goal.

    `weight` is that of each level, and no row's is above 2. The result is in double-double if v is.
    """

    def without(v: Real, effects: Array) -> Real:
        if isinstance(v, DoubleDouble):
            return functools.reduce(operator.sub, d.of_each_set(xp, effects), v)
        return v - d.times(xp, effects)

    def step(xp: Backend, p: Projection) -> Projection:
        totals, eps = d.exact_totals(xp, p.within), epsilon(xp, weight)
        before = _squared_size(xp, weight, totals)
        enough = xp.maximum(eps * before, goal**2 / 4 / p.amplification)
        change, left, amplification = solve_effects(xp, d, weight, totals, enough)
        amplification = xp.maximum(p.amplification, amplification)
        size = xp.sqrt(xp.inner(change * weight, change))
        # The residual is updated, not measured, so it knows nothing of the rounding of long sums.
        drift = size * (2 * eps if len(d.counts) == 1 else eps**0.75)
        error = xp.sqrt(amplification) * (xp.sqrt(left) + drift)
        is_settled = ~(error > goal) | (left > xp.maximum(enough, before / 10**6))
        found = without(p.within, change), p.effects + change, error, p.rounding + size
        return Projection(*found, amplification, xp.reshape(xp.all(is_settled), (1,)))

    zero = xp.zeros_like(goal)
    effects = zero[..., None] + xp.zeros_like(weight) if start is None else start
    least = zero + 1
    if d.w is not None and d.counts[1:]:
        # A link that is lighter than eps may not show in the search, so suppose there is one.
        eps, lightest = epsilon(xp, weight), xp.min(xp.where(d.w > 0, d.w, 1.0), axis=-1)
        least = xp.where(lightest < eps, 1 / xp.clip(lightest, min=eps**4), least)
    state = v if start is None else without(v, start), effects, zero + math.inf, zero, least
    return until_done(xp, step, Projection(*state, _not_done(xp, goal)), _MOST_SOLVES)


def solve_effects(
    xp: Backend, d: Dummies, weight: Array, totals: Array, enough: Array
) -> tuple[Array, Array, Array]:
    """An α with D'WD α = totals; the squared size of its residual, which is to be `enough`; 1/λ."""
    split = d.counts[0]
    inverse = xp.where(weight > 0, 1 / positive_or_one(xp, weight), 0.0)
    means = totals[..., :split] * inverse[..., :split]
    if not d.counts[1:]:
        return means, xp.zeros_like(enough), xp.ones_like(enough)
    to_first, to_rest, reduced = _operators(xp, d, weight, inverse)

    def step(xp: Backend, s: _Search) -> _Search:
        image = reduced(s.direction)
        curvature = xp.inner(s.direction, image)
        length = xp.inner(s.direction * weight[..., split:], s.direction)
        # Rounding leaves a trace of the null space in the residual, and in the end nothing else.
        is_going = s.is_going & (curvature > 64 * epsilon(xp, weight) * length)
        curvature = xp.where(is_going, curvature, math.inf)
        stride = (s.size / curvature)[..., None]
        effects, residual = s.effects + stride * s.direction, s.residual - stride * image
        scaled = residual * inverse[..., split:]
        size, amplification = (
            xp.inner(residual, scaled),
            xp.maximum(s.amplification, length / curvature),
        )
        turn = xp.where(is_going, size / positive_or_one(xp, s.size), 0.0)[..., None]
        best = where_fits(xp, size < s.best[1], (effects, size, amplification), s.best)
        return going(
            _Search(
                effects,
                residual,
                scaled + turn * s.direction,
                size,
                amplification,
                is_going,
                best,
                None,
            )
        )

    def going(s: _Search) -> _Search:
        is_going = s.is_going & (s.size > enough)
        return replace(s, is_going=is_going, is_done=xp.reshape(~xp.any(is_going), (1,)))

    residual = totals[..., split:] - to_rest(means)
    scaled = residual * inverse[..., split:]
    zero, size = xp.zeros_like(residual), xp.inner(residual, scaled)
    one = xp.ones_like(size)
    start = _Search(zero, residual, scaled, size, one, one > 0, (zero, size, one), None)
    effects, size, amplification = until_done(xp, step, going(start), MOST_STEPS).best
    means = means - to_first(effects) * inverse[..., :split]
    return xp.concat([means, effects], axis=-1), size, amplification


def _operators(
    xp: Backend, d: Dummies, weight: Array, inverse: Array
) -> tuple[Callable[[Array], Array], ...]:
    """The products of effects with D₁'WD₂, with its transpose, and with D₂'W M D₂."""
    split, first, rest = d.counts[0], d.sets(slice(1)), d.sets(slice(1, None))
    inverse = inverse[..., :split]
    if d.may_tabulate and len(rest.counts) == 1:  # Then D₂'WD₂ is diagonal too.
        forth, back = xp.cross_table(d.codes, d.w, d.counts)
        return forth, back, lambda a: weight[..., split:] * a - back(forth(a) * inverse)

    def reduced(a: Array) -> Array:
        v = rest.times(xp, a)
        return rest.totals(xp, v - first.times(xp, first.totals(xp, v) * inverse))

    return (
        lambda a: first.totals(xp, rest.times(xp, a)),
        lambda a: rest.totals(xp, first.times(xp, a)),
        reduced,
    )


def _squared_size(xp: Backend, weight: Array, totals: Array) -> Array:
    return xp.inner(totals / positive_or_one(xp, weight), totals)


def _not_done(xp: Backend, like: Array) -> Array:
    return xp.zeros((1,), dtype=xp.bool, device=xp.device(like))
