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


CASES = [
    Case("small batch", normal(100_000, 64, 4), {"numpy": (8, 20), "jax": (20, 50)}),
    Case("mid batch", normal(10_000, 256, 16), {"numpy": (5, 12), "jax": (4, 10)}),
    Case("tall", normal(1_000_000, 8), {"numpy": (5, 12), "jax": (10, 25)}),
    Case("tall 32", normal(1_000_000, 32), {"numpy": (6, 12), "jax": (10, 20)}),
    Case("wide", normal(100_000, 256), {"numpy": (6, 11), "jax": (10, 22)}),
    Case("targets", normal(200, 10, targets=(200_000,)), {"numpy": (10, 25), "jax": (0.5, 1.2)}),
]


def with_ones(X):
    return np.concatenate([np.ones_like(X[..., :1]), X], axis=-1)
