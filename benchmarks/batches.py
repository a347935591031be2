"""Scans, non-negative fits, masks and cubes: `python -m benchmarks.batches [case ...]`.

Both sides return the slopes. Memory is the peak beyond the input, from `tracemalloc`.
"""

import sys
import tracemalloc
import warnings

import numpy as np
import xarray as xr
from scipy.optimize import nnls

import normeq

from .timing import chosen, measure, milliseconds, parser_for, print_header, print_row


def scan(rows, columns, controls, targets=()):
    def prepare(rng):
        G, C = (
            rng.integers(3, size=(rows, columns), dtype=np.int8),
            rng.normal(size=(rows, controls)),
        )
        y = rng.normal(size=(rows, *targets))

        def by_hand():
            Q = np.linalg.qr(np.c_[np.ones(rows), C])[0]
            left = G - Q @ (Q.T @ G)
            return (y.T @ left / np.einsum("nj,nj->j", left, left)).T

        return lambda: normeq.fit_scan(G, y, C).coef[..., 0], by_hand

    return prepare


def non_negative(rows, columns, targets, *, overlapping=False):
    def prepare(rng):
        X = rng.random((rows, columns))
        if overlapping:
            X = np.exp(-np.linspace(0, 3, rows)[:, None] * np.geomspace(0.5, 4, columns))
        amounts = rng.random((columns, targets)) * (rng.random((columns, targets)) < 0.5)
        y = X @ amounts + 0.01 * rng.normal(size=(rows, targets))
        spectra = y.T.copy()
        return (
            lambda: normeq.fit(X, y, positive=True, fit_intercept=False).coef,
            lambda: np.array([nnls(X, spectrum)[0] for spectrum in spectra]),
        )

    return prepare


def subsets(rng):
    X, y = rng.normal(size=(2000, 12)), rng.normal(size=2000)
    masks = np.arange(1, 2**12)[:, None] >> np.arange(12) & 1 == 1

    def in_a_loop():
        Z, v, coef = X - X.mean(0), y - y.mean(), np.zeros(masks.shape)
        gram, moment = Z.T @ Z, Z.T @ v
        for slopes, on in zip(coef, masks, strict=True):
            slopes[on] = np.linalg.solve(gram[np.ix_(on, on)], moment[on])
        return coef

    return lambda: normeq.fit(X, y, columns=masks).coef, in_a_loop


def cube(*shape, gaps):
    def prepare(rng):
        values = np.where(rng.random(shape) < gaps, np.nan, rng.normal(size=shape))
        y = xr.DataArray(values, {"time": np.arange(float(shape[0]))}, ("time", "lat", "lon"))
        return (
            lambda: normeq.xarray.fit("time", y).estimate[1].values,
            lambda: y.polyfit("time", 1).polyfit_coefficients[0].values,
        )

    return prepare


# For each case: its peer, both calls, and any floor and goal of their ratio.
CASES = {
    "scan, 1,000 × 100,000 int8, 10 controls": ("by hand", scan(1000, 100_000, 10), 2, 5),
    "scan, 50,000 × 2,000, 3 controls, 20 targets": ("by hand", scan(50_000, 2000, 3, (20,))),
    "scan, 200 × 500, 2 controls": ("by hand", scan(200, 500, 2)),
    "non-negative, 50 × 6, 100,000 targets": ("`nnls`", non_negative(50, 6, 100_000), 3, 10),
    "the same, overlapping": ("`nnls`", non_negative(50, 6, 100_000, overlapping=True)),
    "non-negative, 200 × 30, 5,000 targets": ("`nnls`", non_negative(200, 30, 5000)),
    "non-negative, 5,000 × 300": ("`nnls`", non_negative(5000, 300, 1)),
    "every subset of 2,000 × 12": ("`solve` in a loop", subsets),
    "cube, 200 × 300 × 300, 5% gaps": ("`polyfit`", cube(200, 300, 300, gaps=0.05), 8, 20),
    "the same with no gaps": ("`polyfit`", cube(200, 300, 300, gaps=0)),
}


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:,.0f}"


def main():
    names, missed = chosen(parser_for(__doc__), list(CASES)).names, []
    warnings.simplefilter("ignore")
    print_header("case", "peer", "normeq", "peer", "ratio", "floor / goal", "normeq's MB")
    for name in names:
        peer, prepare, *aims = CASES[name]
        calls = prepare(np.random.default_rng(0))
        (ours, our_time), (theirs, peer_time) = measure(calls[0]), measure(calls[1], 3)
        np.testing.assert_allclose(ours, theirs, atol=1e-7 * abs(theirs).max(), err_msg=name)
        times, ratio = map(milliseconds, (our_time, peer_time)), peer_time / our_time
        cells = f"**{ratio:.3g}**", " / ".join(map(str, aims)), peak_megabytes(calls[0])
        print_row(name, peer, *times, *cells)
        missed += [name] * any(ratio < floor for floor in aims[:1])
    if missed:
        sys.exit(f"\nBelow the floor: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
