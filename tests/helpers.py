"""Problems to fit, and ways to compare the results."""

import contextlib
import tracemalloc
import types

import numpy as np
from threadpoolctl import ThreadpoolController

from .libraries import host

MEMBERS = (
    *("coef", "aliased", "intercept", "status", "n_obs", "rank", "df_resid"),
    *("rss", "sigma", "r2", "r2_adj"),
)
# JAX compiles for each shape, so tests use these sizes unless size is their subject.
N, K, B = 20, 2, 3


def problem(*batch, n=N, k=K, targets=(), seed=0):
    """X and y whose values float32 holds exactly."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(*batch, n, k)) + rng.normal(size=k)
    signal = np.tensordot(X, rng.normal(size=(k, *targets)), axes=1)
    y = 2 + signal + rng.normal(size=signal.shape)
    return tuple(a.astype(np.float32).astype(float) for a in (X, y))


def some_weights(*shape, seed=1):
    return np.random.default_rng(seed).integers(1, 40, size=shape) / 8


@contextlib.contextmanager
def traced_memory():
    """The bytes that a block `kept`, and its `peak`. The documented limits are for two threads."""
    blas, memory = ThreadpoolController().select(user_api="blas"), types.SimpleNamespace()
    with blas.limit(limits=min([2, *(library.num_threads for library in blas.lib_controllers)])):
        tracemalloc.start()
        try:
            yield memory
            memory.kept, memory.peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()


def assert_close(actual, expected, tol):
    """Equal shapes and NaNs, and errors within `tol` of the largest expected value."""
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)].astype(complex)).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * scale)


def assert_same_fit(actual, expected, tol):
    for name in MEMBERS:
        try:
            assert_close(getattr(actual, name), getattr(expected, name), tol)
        except AssertionError as error:
            error.add_note(f"in {name}")
            raise
