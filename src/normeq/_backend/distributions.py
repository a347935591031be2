"""Tails and quantiles of t and F, on the array API standard alone.

Libraries either lack the incomplete beta function, or take it as a function of x alone, which
rounds to 1 once there are many degrees of freedom. Here x and 1 - x are kept apart throughout.
"""

import math
from typing import Any

from .operations import Operations
from .records import Array

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STIRLING_FROM = 8  # From here on, those terms give 13 digits.
_NEWTON_STEPS = 4  # Enough, from the first guess, for any tail and 1 degree of freedom or more.


def f_tail(
    xp: Operations, root_f: Array, df_num: Array, df_den: Array, most: int, steps: int
) -> Array:
    """The chance that F exceeds `root_f**2`. No `df_num` is above `most`.

    Unless it is traced, the terms of this many `steps` of the continued fraction are made at once.
    """
    odds = root_f * xp.sqrt(df_num / df_den)
    inside = (odds > 0) & (odds < math.inf)
    log_tail, _ = _log_beta_tail(
        xp, df_den / 2, df_num / 2, xp.log(xp.where(inside, odds, 1.0)), most, steps
    )
    edge = xp.where(xp.isnan(odds), math.nan, xp.astype(odds <= 0, odds.dtype))
    return xp.where(inside, xp.exp(log_tail), edge)


def t_quantile(xp: Operations, tail: float, df: Array) -> Array:
    """The value that |t| exceeds with this chance."""
    from statistics import NormalDist

    growth = NormalDist().inv_cdf(tail / 2) ** 2 / (df - 0.5)
    half = xp.full_like(df, 0.5)

    def improved(_: Any, log_odds: Array) -> Array:
        # On log scales the tail is concave, and nearly straight where it is heavy.
        log_tail, log_slope = _log_beta_tail(xp, df / 2, half, log_odds, 1, 1)
        return log_odds + (log_tail - math.log(tail)) * xp.exp(log_tail - log_slope)

    guess = (growth + xp.log(-xp.expm1(-growth))) / 2
    return xp.exp(xp.loop(improved, _NEWTON_STEPS, guess)) * xp.sqrt(df)


def _log_beta_tail(
    xp: Operations, a: Array, b: Array, log_odds: Array, most: int, steps: int
) -> tuple[Array, Array]:
    """The log of I_x(a, b) at `x = 1 / (1 + odds**2)`, and that of its fall with `log_odds`."""
    is_large = log_odds > 0
    log_small = 2 * xp.where(is_large, -log_odds, log_odds)
    log_near_1 = -xp.log1p(xp.exp(log_small))
    log_x = xp.where(is_large, log_small + log_near_1, log_near_1)
    log_y = xp.where(is_large, log_near_1, log_small + log_near_1)
    x, y = xp.exp(log_x), xp.exp(log_y)
    excess = a * y - b * x

    def log_power(c: Array, change: Array, log_value: Array) -> Array:
        """`c` times the log of a value over its mean `c / (a + b)`, which is `1 + change / c`."""
        is_far = xp.abs(change) > c / 2
        near = xp.log1p(xp.where(is_far, 0.0, change / c))
        return c * xp.where(is_far, log_value - xp.log(c / (a + b)), near)

    # x^a y^b / B(a, b), with the large terms of Stirling's formula cancelled by hand.
    log_front = log_power(a, -excess, log_x) + log_power(b, excess, log_y)
    log_front = log_front + xp.log(a / (a + b) * b / (2 * math.pi)) / 2
    log_front = log_front - (_stirling(xp, a) + _stirling(xp, b) - _stirling(xp, a + b))

    # The fraction converges fast on the far side of the mean; the other side is its complement.
    is_direct = excess > x - y
    p, q, z = (xp.where(is_direct, *pair) for pair in ((a, b), (b, a), (x, y)))
    fraction = _continued_fraction(xp, p, q, z, xp.where(is_direct, excess, -excess), most, steps)
    log_side = log_front - xp.log(fraction)
    log_other = xp.log1p(-xp.exp(xp.where(is_direct, -1.0, log_side)))
    return xp.where(is_direct, log_side, log_other), log_front + math.log(2)


def _continued_fraction(
    xp: Operations, a: Array, b: Array, x: Array, excess: Array, most: int, steps: int
) -> Array:
    """`x^a (1-x)^b / B(a, b) / I_x(a, b)` (DiDonato and Morris, 1992), from the bottom up."""
    depth = round(xp.finfo(x.dtype).bits / 64 * (36 + 2 * math.sqrt(most)))

    def terms(m: Array) -> tuple[Array, Array]:
        ratio = 1 / (a + 2 * m - 1)
        part = m * (b - m) * x * ratio
        denominator = m + part + (a + m) / (a + 2 * m + 1) * (excess + 1 + m * (2 - x))
        return part * ((a + m - 1) * ratio) * ((a + b + m - 1) * x), denominator

    def step(i: Any, below: Array) -> Array:
        numerator, denominator = terms(xp.astype(depth - i, x.dtype))
        return numerator / (denominator + below)

    below = xp.zeros_like(x)
    if xp.is_traced(x):
        below = xp.loop(step, depth, below)
    else:  # Each operation is a launch on an accelerator, so it had better be large.
        for top in range(depth, 0, -steps):
            m = xp.arange(top, max(top - steps, 0), -1, dtype=x.dtype, device=xp.device(x))
            parts = terms(xp.reshape(m, (-1, *[1] * x.ndim)))
            for numerator, denominator in zip(*map(xp.unstack, parts), strict=True):
                below = numerator / (denominator + below)
    return a / (a + 1) * (excess + 1) + below


def _stirling(xp: Operations, a: Array) -> Array:
    """What Stirling's formula leaves out of log Γ(a)."""
    is_small = a < _STIRLING_FROM
    small = xp.where(is_small, a, 1.0)
    large = xp.where(is_small, a + _STIRLING_FROM, a)
    series: Array = 0.0
    for coefficient in reversed(_STIRLING):
        series = series / large**2 + coefficient
    rising: Array = math.prod((small + i) / (small + _STIRLING_FROM) for i in range(_STIRLING_FROM))
    descent = (small - 0.5) * xp.log1p(_STIRLING_FROM / small) - _STIRLING_FROM - xp.log(rising)
    return series / large + xp.where(is_small, descent, 0.0)
