"""Kinds of data that are hard to fit. Each function's name is how a failure describes it.

A design, a noise and a pattern of weights are drawn independently. `digits` is the precision of the
float type, so that data is about as hard in float32 as in float64.
"""

from typing import NamedTuple

import numpy as np


class Table(NamedTuple):
    """What is known of a table before its values are drawn."""

    rng: np.random.Generator
    k: int
    digits: int
    levels: np.ndarray  # Of a factor, for each row: 0 to k.
    edges: np.ndarray  # Some rows that start or end a block.

    @property
    def n(self):
        return len(self.levels)

    def magnitude(self, low, high, size=None):
        """Powers of ten, between these shares of the digits."""
        return 10 ** (self.digits * self.rng.uniform(low, high, size))


def normal(t):
    return t.rng.normal(size=(t.n, t.k))


def collinear(t):
    rotation = np.linalg.qr(t.rng.normal(size=(t.k, t.k)))[0]
    return normal(t) * np.geomspace(1, t.magnitude(-0.7, 0), t.k) @ rotation


def few_values(t):
    """Repeated values round the same way in a sum."""
    return np.round(2 * normal(t)) / 10


def dummies(t):
    X, count = normal(t), t.rng.choice([t.k, (t.k + 1) // 2])
    X[:, :count] = t.levels[:, None] % (count + 1) == 1 + np.arange(count)
    return X


def dummy_trap(t):
    X, count = normal(t), t.rng.choice([t.k, (t.k + 1) // 2])
    X[:, -count:] = t.levels[:, None] % count == np.arange(count)
    return X


def heavy_tails(t):
    return t.rng.standard_cauchy((t.n, t.k))


def high_leverage(t):
    X = normal(t)
    X[t.rng.choice(t.edges), t.rng.integers(t.k) :] *= t.magnitude(0.1, 0.6)
    return X


def trends(t):
    return normal(t).cumsum(axis=0) + np.arange(t.n)[:, None]


DESIGNS = (normal, collinear, few_values, dummies, dummy_trap, heavy_tails, high_leverage, trends)


def exact_duplicate(t, X):
    source, copy = t.rng.choice(t.k, 2, replace=False)
    X[:, copy] = X[:, source] * 2.0 ** int(t.rng.integers(-2 * t.digits, 2 * t.digits))


def rounded_combination(t, X):
    j = t.rng.integers(1, t.k)
    sizes = abs(X[:, :j]).max(axis=0)
    X[:, j] = X[:, :j] @ (t.rng.normal(size=j) / np.where(sizes > 0, sizes, 1))


def repeated_rows(t, X):
    X[t.rng.integers(t.n, size=3)] = X[t.rng.integers(t.n)]


DEPENDENCIES = (exact_duplicate, rounded_combination, repeated_rows)


def ordinary_noise(t, shape):
    return t.rng.normal(size=shape) * t.rng.choice([0.1, 1, 100])


def faint_noise(t, shape):
    return t.rng.normal(size=shape) * t.magnitude(-1, 0)


def no_noise(t, shape):
    return np.zeros(shape)


def heavy_noise(t, shape):
    return t.rng.standard_cauchy(shape)


def quiet_group(t, shape):
    return t.rng.normal(size=shape) * np.where(t.levels == 0, t.magnitude(-0.8, -0.2), 1)[:, None]


def outliers_at_edges(t, shape):
    noise = t.rng.normal(size=shape)
    noise[t.edges] *= t.magnitude(0.1, 0.7)
    return noise


NOISES = (ordinary_noise, faint_noise, no_noise, heavy_noise, quiet_group, outliers_at_edges)


def mild_weights(t, X, y):
    return t.rng.uniform(0.1, 1, t.n)


def extreme_weights(t, X, y):
    return t.magnitude(-0.5, 0.5, t.n)


def heavy_rows_at_edges(t, X, y):
    w = mild_weights(t, X, y)
    w[t.edges] *= t.magnitude(0.2, 0.8)
    return w


def light_outliers_at_edges(t, X, y):
    w, size = mild_weights(t, X, y), t.magnitude(0.4, 1)
    w[t.edges] *= size ** -t.rng.uniform(2, 3)
    y[t.edges] += size
    X[t.edges] *= t.rng.choice([1, size])
    return w


WEIGHTS = (mild_weights, extreme_weights, heavy_rows_at_edges, light_outliers_at_edges)


def draw_table(t, targets, x_type, is_weighted):
    """X in its type, y `(n, targets)`, weights `(n,)`, and the names of what is in them."""
    rng, names = t.rng, []

    def one_of(kinds):
        kind = kinds[rng.integers(len(kinds))]
        names.append(kind.__name__)
        return kind

    def sometimes(name, chance=0.4):
        names.extend([name] * (happens := rng.random() < chance))
        return happens

    X = one_of(DESIGNS)(t).astype(x_type).astype(float)
    slopes = rng.normal(size=(t.k, targets)) * (rng.random((t.k, 1)) < 0.8)
    y = X @ slopes + one_of(NOISES)(t, (t.n, targets))
    w = one_of(WEIGHTS)(t, X, y) if is_weighted else np.ones(t.n)
    if sometimes("offset of X", 0.3):
        X += rng.normal(size=t.k) * t.magnitude(0, 0.4)
    if sometimes("offset of y"):
        y += t.magnitude(0, 0.5)
    if sometimes("units"):
        X, y = X * t.magnitude(-0.8, 0.8, t.k), y * t.magnitude(-0.8, 0.8)
        w = w * t.magnitude(-1, 1)
    X = X.astype(x_type)
    if t.k > 1 and rng.random() < 0.25:
        one_of(DEPENDENCIES)(t, X)
    return X, y, w, names
