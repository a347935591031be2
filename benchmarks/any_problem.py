"""Problems drawn from a seed: `python -m benchmarks.any_problem [--on numpy] [seed ...]`.

It prints the worst and the median ratio of each seed's 60 problems, and lists the worst ones. The
peers are scikit-learn on NumPy, and `lstsq` or a ridge by Cholesky's method on JAX. A float32
problem runs on JAX as that comes, without float64.
"""

import argparse
import sys
import warnings
from typing import NamedTuple

import numpy as np

import normeq

from .peers import cholesky_ridge, least_norm
from .timing import measure, milliseconds, print_header, print_row

PROBLEMS, MOST_ENTRIES = 60, 2e7
FLOORS, GOALS = (0.2, 1.5), (1, 4)  # For the worst ratio and the median.
COLUMNS = ("independent", "correlated", "one-hot", "units")


class Problem(NamedTuple):
    n: int
    k: int
    targets: int
    dtype: str
    columns: str
    ridge: float | None  # None for the minimum norm.

    def __str__(self):
        model = "minimum norm" if self.ridge is None else f"ridge {self.ridge}"
        return f"{self.n:,} × {self.k:,} {self.dtype} {self.columns}, {self.targets} y, {model}"

    @property
    def options(self):
        return {"singular": "minimum_norm"} if self.ridge is None else {"ridge": self.ridge}


def draw_problem(rng):
    def log_uniform(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    while True:
        n, k, targets = log_uniform(20, 1e6), log_uniform(1, 2000), log_uniform(1, 30)
        if n * (k + targets) <= MOST_ENTRIES:
            kinds = ("float32", "float64"), COLUMNS, (None, 0.01, 1.0)
            return Problem(n, k, targets, *(kind[rng.integers(len(kind))] for kind in kinds))


def draw_data(rng, problem):
    """Each standardised column has a normal slope, and the noise has a variance of 1."""
    n, k, targets, dtype, columns, _ = problem
    if columns == "one-hot":
        X = 1.0 * (rng.integers(k, size=(n, 1)) == np.arange(k))
    else:
        X = rng.normal(size=(n, k))
    if columns == "correlated":
        X = 0.001**0.5 * X + 0.999**0.5 * rng.normal(size=(n, 1))
    y = 1 + X @ rng.normal(size=(k, targets)) + rng.normal(size=(n, targets))
    if columns == "units":
        X = (X + 10 * rng.normal(size=k)) * 10 ** rng.uniform(-2, 4, k)
    return X.astype(dtype), (y[:, 0] if targets == 1 else y).astype(dtype)


def on_numpy(problem, X, y):
    from sklearn.linear_model import LinearRegression, Ridge

    def ours():
        fit = normeq.fit(X, y, **problem.options)
        return fit.intercept, fit.coef, fit.status

    def peer():
        model = (LinearRegression() if problem.ridge is None else Ridge(problem.ridge)).fit(X, y)
        return model.intercept_, model.coef_

    return measure(ours), measure(peer)


def on_jax(problem, X, y):
    import jax

    def ours(X, y):
        fit = normeq.fit(X, y, **problem.options)
        return fit.intercept, fit.coef, fit.status

    def peer(X, y):
        return least_norm(X, y) if problem.ridge is None else cholesky_ridge(X, y, problem.ridge)

    with jax.enable_x64(problem.dtype == "float64"):
        jax.clear_caches()
        data = jax.device_put((X, y))
        calls = jax.jit(ours), jax.jit(peer)
        return [measure(lambda call=call: jax.block_until_ready(call(*data))) for call in calls]


def verdict(problem, X, y, ours, theirs):
    """A note on whichever side did not solve the problem. It fails if ours is wrong but `OK`."""

    def objective(intercept, coef):
        coef = np.asarray(coef, float)
        residuals = y - np.asarray(intercept, float) - X @ coef.T
        return (residuals**2).sum() + (problem.ridge or 0) * (coef**2).sum()

    if (status := np.max(ours[2])) != normeq.Status.OK:
        return normeq.Status(int(status)).name
    excess = (objective(*theirs) - objective(*ours[:2])) / (y.var(dtype=float) * y.size)
    tol = 1e-12 if problem.dtype == "float64" else 1e-7
    assert not excess < -tol, f"normeq's fit of {problem} is the worse, by {-excess:.1e}"
    return "" if excess < 1000 * tol else "the peer is wrong"


def run(library, seed, listed):
    """Print the worst problems of a seed, and return the worst ratio and the median."""
    rows = []
    for i in range(PROBLEMS):
        rng = np.random.default_rng([seed, i])
        X, y = draw_data(rng, problem := draw_problem(rng))
        (ours, our_time), (theirs, peer_time) = LIBRARIES[library](problem, X, y)
        times = map(milliseconds, (our_time, peer_time))
        rows.append((peer_time / our_time, problem, *times, verdict(problem, X, y, ours, theirs)))
    rows.sort(key=lambda row: row[0])
    print_header(f"{library}, seed {seed}", "normeq", "peer", "ratio", "")
    for place, (ratio, problem, *times, note) in enumerate(rows):
        if place < listed or note.isupper():
            print_row(problem, *times, f"{ratio:.2g}", note)
    worst, median = rows[0][0], np.median([row[0] for row in rows])
    wrong = sum(row[-1].islower() for row in rows)
    print(f"\nWorst {worst:.2g}, median {median:.2g}. The peer is wrong on {wrong}.")
    return worst, median


LIBRARIES = {"numpy": on_numpy, "jax": on_jax}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[0])
    parser.add_argument("--on", choices=LIBRARIES, action="append", help="both by default")
    parser.add_argument("--list", type=int, default=5, help="how many problems to list")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    found = {
        (on, seed): run(on, seed, args.list) for on in args.on or LIBRARIES for seed in args.seeds
    }
    if missed := [key for key, ratios in found.items() if np.less(ratios, FLOORS).any()]:
        sys.exit(f"\nBelow the floors of {FLOORS}: {missed}. The goals are {GOALS}.")


if __name__ == "__main__":
    main()
