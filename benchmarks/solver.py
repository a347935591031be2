"""Problems that one pass does not settle, and wide ones: `python -m benchmarks.solver [case ...]`.

Both sides return the intercept and the slopes, or on JAX a loss and its gradient.
"""

import sys
import warnings

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge, RidgeCV

import normeq

from .cases import normal, with_ones
from .peers import cholesky_ridge
from .timing import chosen, measure, milliseconds, parser_for, print_header, print_row

CANDIDATES = np.logspace(-2, 4, 20)


def relu_features(n, k):
    """Random features of an input of rank 32, with 10 targets."""

    def make(rng):
        X = np.maximum(rng.normal(size=(n, 32)) @ rng.normal(size=(32, k)) / 32**0.5, 0)
        return X.astype(np.float32), (X[:, :10] + rng.normal(size=(n, 10))).astype(np.float32)

    return make


def one_hot(rng):
    X = np.hstack(
        [rng.integers(levels, size=(5000, 1)) == np.arange(levels) for levels in (1000, 5)]
    )
    return 1.0 * X, X @ rng.normal(size=1005) + rng.normal(size=5000)


def powers(degree):
    def make(rng):
        X = rng.random((1_000_000, 1)) ** np.arange(1, degree + 1)
        return X, 1 + X.sum(axis=1) + rng.normal(size=len(X))

    return make


def unequal_noise(rng):
    X, y = normal(2000, 300, targets=(2000,), noise=0)(rng)
    return X, y + rng.normal(size=y.shape) * np.geomspace(1, 100, 2000)


def on_numpy(peer, **options):
    """Both calls. What is compared is their fitted values."""

    def prepare(X, y):
        def ours():
            fit = normeq.fit(X, y, **options)
            return fit.intercept, fit.coef

        return ours, peer(X, y), lambda line: line[0] + X @ np.nan_to_num(line[1]).T

    return prepare


def estimator(model):
    return lambda X, y: lambda: (model.fit(X, y).intercept_, model.coef_)


def lstsq(X, y):
    design = with_ones(X)
    return lambda: np.split(np.linalg.lstsq(design, y)[0], [1])


def gradient(ridge):
    def prepare(X, y):
        import jax

        def ours(X, y):
            fit = normeq.fit(X, y, ridge=ridge)
            return fit.intercept, fit.coef

        def call(solve):
            def loss(X, y):
                return sum((a**2).sum() for a in solve(X, y))

            compiled, data = jax.jit(jax.value_and_grad(loss)), jax.device_put((X, y))
            return lambda: jax.block_until_ready(compiled(*data))

        return call(ours), call(lambda X, y: cholesky_ridge(X, y, ridge)), lambda found: found[1]

    return prepare


def targets(count):
    return (
        normal(1_000_000, 8, targets=(count,)),
        "scikit-learn",
        on_numpy(estimator(LinearRegression())),
    )


# For each case: its data, its peer, both calls, and the floor and the goal of their ratio.
CASES = {
    "200 × 1,000, ridge 0.1": (
        normal(200, 1000),
        "`Ridge`",
        on_numpy(estimator(Ridge(0.1)), ridge=0.1),
        0.7,
        2,
    ),
    "200 × 500,000, ridge 0.1": (
        normal(200, 500_000),
        "`Ridge`",
        on_numpy(estimator(Ridge(0.1)), ridge=0.1),
        0.7,
        2,
    ),
    "2,048 × 512 ReLU, ridge 1": (
        relu_features(2048, 512),
        "`Ridge`",
        on_numpy(estimator(Ridge(1)), ridge=1.0),
        0.3,
        1,
    ),
    "its gradient on JAX": (relu_features(2048, 512), "Cholesky", gradient(1.0), 0.3, 1),
    "the same at 256 × 1,024": (relu_features(256, 1024), "Cholesky", gradient(1.0), 0.3, 1),
    "100 × 500, minimum norm": (
        normal(100, 500),
        "`lstsq`",
        on_numpy(lstsq, singular="minimum_norm"),
        1,
        3,
    ),
    "5,000 × 1,005 one-hot": (one_hot, "`lstsq`", on_numpy(lstsq), 0.7, 2),
    "powers 1 to 5": (powers(5), "`lstsq`", on_numpy(lstsq), 2, 4),
    "powers 1 to 8": (powers(8), "`lstsq`", on_numpy(lstsq), 1, 3),
    "best of 20 ridges": (
        unequal_noise,
        "`RidgeCV`",
        on_numpy(
            estimator(RidgeCV(CANDIDATES, alpha_per_target=True)),
            ridge=normeq.LeaveOneOut(CANDIDATES),
        ),
        1.5,
        3,
    ),
    **{f"tall, {count} y": (*targets(count), 5, 12) for count in (1, 3, 10)},
}


def main():
    names = chosen(parser_for(__doc__), list(CASES)).names
    warnings.simplefilter("ignore")
    print_header("case", "peer", "normeq", "peer", "ratio", "floor / goal")
    missed = []
    for name in names:
        make, peer, prepare, floor, goal = CASES[name]
        *calls, compared = prepare(*make(np.random.default_rng(0)))
        (ours, our_time), (theirs, peer_time) = map(measure, calls)
        ours, theirs = (np.asarray(compared(found)) for found in (ours, theirs))
        tol = 1e-8 if ours.dtype == np.float64 else 1e-2  # The peer's error, not ours.
        assert abs(ours - theirs).max() <= tol * abs(theirs).max(), f"The two disagree on {name}."
        times, ratio = map(milliseconds, (our_time, peer_time)), peer_time / our_time
        print_row(name, peer, *times, f"**{ratio:.3g}**", f"{floor} / {goal}")
        missed += [name] * (ratio < floor)
    if missed:
        sys.exit(f"\nBelow the floor: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
