"""Least squares in rational arithmetic, and the measure of the accuracy promise."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .libraries import host


class Exact(NamedTuple):
    beta: np.ndarray  # The intercept, if any, then the slopes.
    inverse: np.ndarray  # Of X'WX.
    residuals: np.ndarray
    rss: Fraction
    design: np.ndarray
    w: np.ndarray


def rational(a):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(a, float))


def inverse(matrix):
    size = len(matrix)
    table = np.concatenate([matrix, rational(np.eye(size))], axis=1)
    for j in range(size):
        row = table[j] / table[j, j]
        table = table - np.outer(table[:, j], row)
        table[j] = row
    return table[:, size:]


def solve(X, y, weights=None, fit_intercept=True):
    w = np.ones(len(y)) if weights is None else weights
    X, y, w = (np.asarray(a)[w != 0] for a in (X, y, w))
    design = rational(np.column_stack([np.ones(len(y)), X]) if fit_intercept else X)
    y, w = rational(y), rational(w)
    unscaled = inverse((design.T * w) @ design)
    beta = unscaled @ ((design.T * w) @ y)
    residuals = y - design @ beta
    return Exact(beta, unscaled, residuals, (w * residuals) @ residuals, design, w)


def root(fraction):
    """The square root of a fraction that may be outside the range of floats."""
    half = (fraction.numerator.bit_length() - fraction.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(fraction / Fraction(4) ** half), half)


class Errors(NamedTuple):
    coef: float
    intercept: float
    prediction: float
    sigma: float
    noise: float  # The size of the residuals over that of the numbers that they are made from.


def errors(fit, X, y, weights=None, fit_intercept=True):
    """The relative errors of one fit, as the promise measures them."""
    exact = solve(X, y, weights, fit_intercept)
    share = exact.w / exact.w.sum()
    data = np.column_stack([exact.design[:, fit_intercept:], exact.design @ exact.beta])
    data[:, -1] += exact.residuals
    means = share @ data * fit_intercept
    *x_sd, y_sd = (Fraction(root(v)) or 1 for v in share @ (data - means) ** 2)
    slopes = exact.beta[fit_intercept:]
    scale = max([*abs(slopes * x_sd), y_sd])
    coef = max(abs((rational(host(fit.coef)) - slopes) * x_sd), default=0) / scale
    size = abs(means[-1]) + y_sd + abs(slopes * means[:-1]).sum()
    intercept = abs(Fraction(float(host(fit.intercept))) - exact.beta[0] * fit_intercept) / size
    predicted = host(fit.predict(X))[slice(None) if weights is None else weights != 0]
    missed = rational(predicted) - exact.design @ exact.beta
    prediction = root(share @ missed**2 / (abs(means[-1]) + y_sd + abs(slopes * x_sd).sum()) ** 2)
    df = len(share) - len(exact.beta)
    sigma = root(exact.rss / df) if df else 0
    return Errors(
        float(coef),
        float(intercept),
        prediction,
        abs(float(host(fit.sigma)) / sigma - 1) if sigma else 0.0,
        root(exact.rss / exact.w.sum() / (size + abs(slopes * x_sd).sum()) ** 2),
    )


def assert_promise(fit, X, y, weights=None, fit_intercept=True, *, has_sigma=True):
    """11 digits in float64 and 4 in float32; for sigma 9 and 3, down to the rounding of y."""
    info = np.finfo(host(fit.coef).dtype)
    coef, sigma = (1e-11, 1e-9) if info.bits == 64 else (1e-4, 1e-3)
    found = errors(fit, X, y, weights, fit_intercept)
    assert max(found.coef, found.intercept, found.prediction) <= coef, found
    assert not has_sigma or found.sigma <= sigma or found.sigma * found.noise <= 8 * info.eps, found
