"""NumPy and frames, beside the usual peer and the fastest: `python -m benchmarks.headline`.

Every side returns the slopes, or for a robust covariance their standard errors. A usual peer that
takes seconds is timed once. The floors and the goals are for the ratio to the fastest.
"""

import argparse
import functools
import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import polars_ds
import polars_ols  # noqa: F401  It adds `least_squares` to expressions.
import pyfixest
import scipy.linalg
import sklearnex.linear_model
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import normeq

from .cases import SMALL, normal, with_ones
from .timing import measure, milliseconds, print_header, print_row

COLUMNS, FORMULA, ROWS = list("abcd"), "y ~ a + b + c + d", 1_000_000


class Case(NamedTuple):
    prepare: Callable  # From a random generator to our call, and the peers' by name, usual first.
    floor: float
    goal: float


def batch(*shape):
    def prepare(rng):
        X, y = normal(*shape)(rng)
        A = with_ones(X)

        def batched():
            options = {"lapack_driver": "gelsy", "check_finite": False}
            return scipy.linalg.lstsq(A, y[..., None], **options)[0][:, 1:, 0]

        def loop():
            return [np.linalg.lstsq(a, b)[0][1:] for a, b in zip(A, y, strict=True)]

        return lambda: normeq.fit(X, y).coef, {
            "`lstsq` in a loop": loop,
            "SciPy's `gelsy`": batched,
        }

    return prepare


def one_design(*shape, targets=()):
    def prepare(rng):
        X, y = normal(*shape, targets=targets)(rng)
        peers = {"scikit-learn": lambda: LinearRegression().fit(X, y).coef_}
        if X.size * y[0].size > 10**5:
            peers["intelex"] = lambda: sklearnex.linear_model.LinearRegression().fit(X, y).coef_
        else:
            peers["`lstsq`"] = functools.partial(
                lambda A: np.linalg.lstsq(A, y)[0][1:], with_ones(X)
            )
        return lambda: normeq.fit(X, y).coef, peers

    return prepare


def table(rng, levels=20_000):
    X, y = normal(ROWS, 4)(rng)
    codes = rng.integers(levels, size=ROWS)
    return X, y, codes, pl.DataFrame(X, COLUMNS).with_columns(y=y, g=codes)


def by_polars_ols(method, **options):
    return getattr(pl.col("y").least_squares, method)(
        *COLUMNS, add_intercept=True, mode="coefficients", **options
    )


def slopes(frame):
    """From polars-ols' structs or polars-ds' lists, whose intercept is last."""
    found = frame.get_columns()[-1]
    if found.dtype == pl.Struct:
        return found.struct.unnest()[COLUMNS].to_numpy()
    return found.list.to_array(5).to_numpy()[:, :4]


LIN_REG = polars_ds.lin_reg(*COLUMNS, target="y", add_bias=True)


def groups(*, from_frame):
    def prepare(rng):
        X, y, codes, frame = table(rng)

        def peer(fit):
            return lambda: slopes(frame.group_by("g").agg(fit).sort("g"))

        def ours():
            if from_frame:
                return normeq.frame.fit(frame, FORMULA, by="g").fit.coef
            return normeq.fit_groups(X, y, codes).coef

        return ours, {"polars-ols": peer(by_polars_ols("ols")), "polars-ds": peer(LIN_REG)}

    return prepare


def one_frame(rng):
    frame = table(rng)[-1]
    in_pandas = frame.to_pandas()
    return lambda: normeq.frame.fit(frame, FORMULA).fit.coef, {
        "statsmodels": lambda: sm.OLS.from_formula(FORMULA, in_pandas).fit().params[1:],
        "polars-ds": lambda: slopes(frame.select(LIN_REG))[0],
    }


def robust(kind):
    def prepare(rng):
        X, y, codes, _ = table(rng)
        cov = normeq.Cluster(codes) if kind == "cluster" else normeq.NeweyWest(10)
        options, A = {"groups": codes} if kind == "cluster" else {"maxlags": 10}, with_ones(X)
        return lambda: normeq.fit(X, y, cov=cov).infer().stderr, {
            "statsmodels": lambda: sm.OLS(y, A).fit(cov_type=kind, cov_kwds=options).bse
        }

    return prepare


def predict(rng):
    X, y = normal(ROWS, 4)(rng)
    ours, theirs = normeq.fit(X, y), LinearRegression().fit(X, y)
    return lambda: ours.predict(X), {"scikit-learn": lambda: theirs.predict(X)}


def effects(levels):
    def prepare(rng):
        X, y, second, frame = table(rng, levels)
        first = rng.permutation(ROWS) // 10
        data, sets = pd.DataFrame(frame.to_dict()).assign(f=first), [first, second]
        return lambda: normeq.fit(X, y, absorb=list(map(normeq.Effects, sets))).coef, {
            "pyfixest": lambda: pyfixest.feols(f"{FORMULA} | f + g", data).coef()
        }

    return prepare


def rolling(*, from_frame):
    def prepare(rng):
        X, y, _, frame = table(rng)
        fastest = polars_ds.rolling_lin_reg(*COLUMNS, target="y", window_size=250, add_bias=True)

        def ours():
            if from_frame:
                return normeq.frame.fit(frame, FORMULA, window=250).fit.coef[249:]
            return normeq.fit_rolling(X, y, 250).coef[249:]

        return ours, {
            "polars-ols": lambda: slopes(
                frame.select(by_polars_ols("rolling_ols", window_size=250))[249:]
            ),
            "polars-ds": lambda: slopes(frame.select(fastest.struct.field("coeffs"))[249:]),
        }

    return prepare


def halflife(rng):
    X, y, _, frame = table(rng)
    start = 3000  # By then the peer has forgotten its prior.
    return lambda: normeq.fit_rolling(X, y, None, halflife=63).coef[start:], {
        "polars-ols": lambda: slopes(frame.select(by_polars_ols("rls", half_life=63.0))[start:])
    }


CASES = {
    "100,000 fits of 64 × 4": Case(batch(*SMALL), 5, 10),
    "10,000 fits of 256 × 16": Case(batch(10_000, 256, 16), 5, 8),
    "1,000,000 × 8": Case(one_design(ROWS, 8), 1.7, 3),
    "1,000,000 × 32": Case(one_design(ROWS, 32), 2, 3),
    "100,000 × 256": Case(one_design(100_000, 256), 1.3, 2.2),
    "200 × 10, 200,000 targets": Case(one_design(200, 10, targets=(200_000,)), 3, 6),
    "50 × 3": Case(one_design(50, 3), 0.1, 0.25),
    "1,000 × 10": Case(one_design(1000, 10), 0.5, 1),
    "20,000 groups": Case(groups(from_frame=False), 3, 6),
    "20,000 groups, from a frame": Case(groups(from_frame=True), 2.5, 5),
    "one fit, from a frame": Case(one_frame, 0.3, 1),
    "errors in 20,000 clusters": Case(robust("cluster"), 3, 8),
    "Newey-West errors, 10 lags": Case(robust("HAC"), 1.5, 4),
    "`predict`": Case(predict, 0.8, 1.5),
    "effects of 100,000 units and 20 years": Case(effects(20), 1.2, 2.5),
    "effects of 100,000 workers and 5,000 firms": Case(effects(5000), 1, 2),
    "windows of 250 rows": Case(rolling(from_frame=False), 4, 8),
    "windows of 250 rows, from a frame": Case(rolling(from_frame=True), 3, 6),
    "a half-life of 63 rows": Case(halflife, 1.5, 4),
}


def run(name, only_fastest):
    """Print one row, and return whether the case reached its floor."""
    ours, peers = (case := CASES[name]).prepare(np.random.default_rng(0))
    (found, our_time), ratios = measure(ours), {}
    for place, (peer, call) in enumerate(reversed(peers.items())):
        if not (place and only_fastest):
            expected, seconds = measure(call, 1 if place else 5)
            np.testing.assert_allclose(found, expected, 1e-6, 1e-6, err_msg=f"{name}, {peer}")
            ratios[peer] = seconds / our_time
    usual, fastest = list(ratios)[-1], min(ratios, key=ratios.get)
    cells = usual, f"{ratios[usual]:.3g}", fastest, f"**{ratios[fastest]:.3g}**"
    print_row(name, milliseconds(our_time), *cells, f"{case.floor} / {case.goal}")
    return ratios[fastest] >= case.floor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="run the cases that have any")
    parser.add_argument("--fastest", action="store_true", help="leave out the usual peers")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print_header("case", "normeq", "usual peer", "ratio", "fastest peer", "ratio", "floor / goal")
    names = [name for name in CASES if any(word in name for word in args.words)]
    if missed := [name for name in names if not run(name, args.fastest)]:
        sys.exit(f"\nBelow the floor: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
