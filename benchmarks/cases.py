"""The problems, and the speed-up over each one's peer that counts as the least and as the aim."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    make: Callable  # From a random generator to X and y.
    targets: dict  # For each library: (floor, goal).


def normal(*shape, targets=(), noise=1.0):
    def make(rng):
        X = rng.normal(size=shape)
        signal = X @ rng.normal(size=(shape[-1], *targets))
        return X, 1 + signal + noise * rng.normal(size=signal.shape)

    return make


def powers(rng):
    X = rng.random((1_000_000, 1)) ** np.arange(1, 9)
    return X, 1 + X.sum(axis=1) + rng.normal(size=len(X))


def duplicated(*shape, fits=...):
    def make(rng):
        X, y = normal(*shape)(rng)
        X[fits][..., -1] = X[fits][..., 0]
        return X, y

    return make


SMALL, TALL = (100_000, 64, 4), (1_000_000, 8)
CASES = [
    Case("small batch", normal(*SMALL), {"numpy": (8, 20), "jax": (20, 50), "torch": (4, 4)}),
    Case("mid batch", normal(10_000, 256, 16), {"numpy": (5, 12), "jax": (4, 10)}),
    Case("tall", normal(*TALL), {"numpy": (5, 12), "jax": (10, 25)}),
    Case("tall 32", normal(1_000_000, 32), {"numpy": (6, 12), "jax": (10, 20)}),
    Case("wide", normal(100_000, 256), {"numpy": (6, 11), "jax": (10, 22)}),
    Case("targets", normal(200, 10, targets=(200_000,)), {"numpy": (10, 25), "jax": (0.5, 1.2)}),
    Case("tiny", normal(50, 3), {"numpy": (0.7, 2)}),
    Case("exact fit", normal(*TALL, noise=0), {"numpy": (1, 5), "jax": (1, 8)}),
    Case("ill-conditioned", powers, {"numpy": (0.3, 1), "jax": (0.3, 1)}),
    Case("duplicate column", duplicated(20_000, 500), {"numpy": (0.2, 2)}),
    Case(
        "one bad in 1,000",
        duplicated(*SMALL, fits=np.s_[::1000]),
        {"numpy": (5, 15), "jax": (1, 10)},
    ),
]


def with_ones(X):
    return np.concatenate([np.ones_like(X[..., :1]), X], axis=-1)
