"""Every function and method, small and large: `python -m benchmarks.interfaces [numpy] …`.

These sizes are not those that anything was tuned to. Times are in milliseconds. On JAX each call is
eager, and waited for.
"""

import functools
import importlib
import warnings

import numpy as np
import pandas as pd
import polars as pl

import normeq

from .cases import normal
from .timing import chosen, measure, milliseconds, parser_for, print_header, print_row

SIZES, COLUMNS = (300, 700_000), list("abcdef")
FORMULA = "y ~ " + " + ".join(COLUMNS)


def table(n):
    rng = np.random.default_rng(0)
    X, y = normal(n, len(COLUMNS))(rng)
    codes = rng.integers(n // 60, size=n), rng.integers(9, size=n)
    return X, y, rng.uniform(0.5, 2, n), *codes


def on_arrays(n, convert=np.asarray):
    X, y, w, firm, year = map(convert, table(n))
    masks, time = convert(np.tri(len(COLUMNS), dtype=bool)), np.arange(n) * 2 // 3
    sets, clusters = ([kind(firm), kind(year)] for kind in (normeq.Effects, normeq.Cluster))
    one, by_firm = normeq.fit(X, y), normeq.fit_groups(X, y, firm)
    rolling, absorbed = normeq.fit_rolling(X, y, 90), normeq.fit(X, y, absorb=sets)

    def fit(**options):
        return lambda: normeq.fit(X, y, **options).coef

    return {
        "`fit`": fit(),
        "with weights": fit(weights=w),
        'with `missing="drop"`': fit(missing="drop"),
        "with a ridge": fit(ridge=2.0),
        "with `LeaveOneOut`": fit(ridge=normeq.LeaveOneOut([0.1, 1.0, 10.0])),
        "with 6 masks": fit(columns=masks),
        "with `positive`": fit(positive=True),
        "with HC3": fit(cov="HC3"),
        "with two-way clusters": fit(cov=clusters),
        "with two sets of effects": fit(absorb=sets),
        'with `precision="extended"`': fit(precision="extended"),
        "`lstsq`": lambda: normeq.lstsq(X, y).solution,
        "`fit_scan`": lambda: normeq.fit_scan(X[:, 2:], y, X[:, :2]).coef,
        "`fit_groups`": lambda: normeq.fit_groups(X, y, firm).coef,
        "`fit_rolling`": lambda: normeq.fit_rolling(X, y, 90).coef,
        "by time": lambda: normeq.fit_rolling(X, y, 60, time=time).coef,
        "by half-life": lambda: normeq.fit_rolling(X, y, None, halflife=30).coef,
        "`moments` and their fit": lambda: normeq.moments(X, y).fit().coef,
        "`predict`": lambda: one.predict(X),
        "`residuals`": lambda: one.residuals(X, y),
        "`score`": lambda: one.score(X, y).r2,
        "`interval`": lambda: one.interval(X).lower,
        "`influence`": lambda: one.influence(X, y).cooks,
        "`infer`": lambda: one.infer().pvalue,
        "`f_test`": lambda: one.f_test(np.eye(7)[1:3]).pvalue,
        "`summary`": one.summary,
        "`predict` by group": lambda: by_firm.predict(X, groups=firm),
        "`interval` by group": lambda: by_firm.interval(X, groups=firm).lower,
        "`predict` with effects": lambda: absorbed.predict(X, absorb=sets),
        "`predict` with a lag": lambda: rolling.predict(X, lag=1),
        "`infer` of windows": lambda: rolling.infer().pvalue,
    }


def on_library(name, n):
    if name == "jax":
        importlib.import_module("jax").config.update("jax_enable_x64", True)
    xp = importlib.import_module({"jax": "jax.numpy"}.get(name, name))
    calls = on_arrays(n, xp.asarray)
    return {label: lambda call=call: np.asarray(call()) for label, call in calls.items()}


def on_frames(n, convert):
    X, y, _, firm, year = table(n)
    day = np.datetime64("2000-01-01", "us") + (np.arange(n) * 3000 // n).astype("m8[D]")
    kind = np.array(list("pqrstuvwx"))[year]
    data = convert(
        {**dict(zip(COLUMNS, X.T, strict=True)), "y": y, "firm": firm, "kind": kind, "day": day}
    )

    def fit(formula=FORMULA, **options):
        return lambda: normeq.frame.fit(data, formula, **options)

    windows = fit(by="kind", order_by="day", window="365d")
    one, by_firm, rolling = fit()(), fit(by="firm")(), windows()
    return {
        "`fit`": fit(),
        "with transforms": fit("y ~ a * b + np.exp(c) + I(d**2) + e"),
        "with a factor of text": fit(f"{FORMULA} + kind"),
        "with two sets of effects": fit(f"{FORMULA} | firm + kind"),
        "by group": fit(by="firm"),
        "windows by group and date": windows,
        "`predict`": lambda: one.predict(data),
        "`interval`": lambda: one.interval(data),
        "`test`": lambda: one.test("a = b"),
        "`predict` by group": lambda: by_firm.predict(data),
        "`table` by group": by_firm.table,
        "`stats` by group": by_firm.stats,
        "`predict` with a lag": lambda: rolling.predict(data, lag=1),
    }


def on_adapters(n):
    import dask.array as da
    import xarray as xr

    X, y, *_ = table(n)
    estimator, lazy = normeq.sklearn.LinearRegression(), [da.from_array(a, n // 3) for a in (X, y)]
    cube = xr.DataArray(X.reshape(100, -1), {"time": np.arange(100.0)}, ("time", "place"))
    return {
        "the estimator's `fit`": lambda: estimator.fit(X, y),
        "its `predict`": lambda: estimator.predict(X),
        "`dask.fit`": lambda: normeq.dask.fit(*lazy),
        "`xarray.fit`": lambda: normeq.xarray.fit("time", cube),
        "with `infer`": lambda: normeq.xarray.fit("time", cube, infer=True),
        "`xarray.residuals`": lambda: normeq.xarray.residuals("time", cube),
    }


INTERFACES = {
    "numpy": on_arrays,
    "polars": functools.partial(on_frames, convert=pl.DataFrame),
    "pandas": functools.partial(on_frames, convert=pd.DataFrame),
    "adapters": on_adapters,
    "jax": functools.partial(on_library, "jax"),
    "torch": functools.partial(on_library, "torch"),
}

if __name__ == "__main__":
    names = chosen(parser_for(__doc__), list(INTERFACES)).names
    warnings.simplefilter("ignore")
    for name in names:
        print_header(name, *(f"{n:,} rows" for n in SIZES))
        small, large = map(INTERFACES[name], SIZES)
        for label in small:
            times = (measure(calls[label], 2, pause=0)[1] for calls in (small, large))
            print_row(label, *map(milliseconds, times))
