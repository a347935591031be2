"""The accuracy promise on sums too long for the seeded cases of `test_combinations.py`."""

import numpy as np
import pytest

from .. import exact

FLOATS = [pytest.param(np.float64, marks=pytest.mark.float64), np.float32]


def awkward_problem(rng, n, k, dtype):
    """Any mix of collinearity, units, offsets, outliers, weights and noise."""
    digits = np.finfo(dtype).precision

    def sometimes(low, high, size=None):
        return 10 ** rng.uniform(low, high, size) if rng.random() < 0.5 else 1.0

    X = rng.normal(size=(n, k))
    if rng.random() < 0.3:
        X = np.round(2 * X) / 10  # Repeated values round the same way in a sum.
    rotation = np.linalg.qr(rng.normal(size=(k, k)))[0]
    if rng.random() < 0.7:
        X = X * np.geomspace(1, 10 ** -rng.uniform(0, 0.55 * digits), k) @ rotation
    X[rng.integers(n)] *= sometimes(0, 0.15 * digits)
    signal = X @ (rng.normal(size=k) * sometimes(-3, 3, k))
    noise = rng.choice([0, 1, 100, 10 ** -rng.uniform(0, digits)]) * rng.normal(size=n)
    y = (signal + signal.std() * (noise + sometimes(0, 0.4 * digits))) * sometimes(-digits, digits)
    X = (X + rng.normal(size=k) * sometimes(0, 0.25 * digits)) * sometimes(-digits, digits, k)
    w = rng.uniform(0.1, 1, n) * sometimes(-digits / 4, digits / 4, n) * sometimes(-digits, digits)
    return tuple(a.astype(dtype) for a in (X, y, w * (rng.random(n) < 0.9)))


@pytest.mark.essential
@pytest.mark.parametrize("dtype", FLOATS)
def test_long_sums_of_equal_terms_do_not_drift(xp, dtype):
    # Every row comes 50,001 times, which leaves the solution as it was.
    X = np.array([[0.1, 0.3], [0.7, 0.3], [0.1, 0.9], [0.7, 1.1], [0.3, 0.3]], dtype)
    y = np.array([0.1, 0.9, 0.3, 0.7, 1.3], dtype)
    fit = xp.fit(np.repeat(X, 50_001, axis=0), np.repeat(y, 50_001)).check()
    found = exact.errors(fit, X, y)
    assert max(found.coef, found.intercept) <= (1e-11 if dtype == np.float64 else 1e-4)
