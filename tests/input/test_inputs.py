"""Data as people keep it gives the same fit as clean data, or an error that names the fix."""

import datetime
import decimal
import functools
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse

import normeq
import normeq.dask
from normeq import NeweyWest
from normeq._backend import backend_of
from normeq._input.codes import read_codes
from normeq._input.shapes import Expected, read_data

from ..helpers import B, K, N, assert_close, assert_same_fit, problem
from ..libraries import host

X, y = problem()
FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.mark.parametrize(
    ("X_kept", "y_kept"),
    [
        (X.tolist(), tuple(y)),
        (FRAME, pd.Series(y)),
        (FRAME.astype("Float64"), pd.Series(y, dtype="Float64")),
        (FRAME.map(decimal.Decimal), y),
        (pl.DataFrame(X), pl.Series(y)),
        (np.asfortranarray(X), y[::-1].copy()[::-1]),
        (X.astype(">f8"), y.astype(np.longdouble)),
        (np.ma.array(X), np.ma.array(y, mask=False)),
    ],
)
def test_containers_do_not_matter(X_kept, y_kept):
    assert_same_fit(normeq.fit(X_kept, y_kept), normeq.fit(X, y), 1e-13)


@pytest.mark.parametrize(
    "column",
    [
        [None, *y[1:]],
        pd.Series([pd.NA, *y[1:]], dtype="Float64"),
        pd.Series([pd.NA, *y[1:]], dtype=object),
        pl.Series([None, *y[1:]]),
    ],
)
def test_nulls_are_missing_values(column):
    assert_same_fit(normeq.fit(X, column, missing="drop"), normeq.fit(X[1:], y[1:]), 1e-13)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"X": X.T}, ValueError, "pass X.T"),
        ({"y": np.ones((4, N))}, ValueError, "pass y.T, or X[None]"),
        ({"X": np.ones((B, N, K)), "y": np.ones((N, 4))}, ValueError, "y[None]"),
        ({"y": y[1:]}, ValueError, "X has shape (20, 2) and y has shape (19,)"),
        ({"X": 1.0}, ValueError, "axis of rows"),
        ({"X": np.broadcast_to(0.0, (N, 10**9))}, ValueError, "the limit is 10,000"),
        ({"X": [[1, 2], [3]]}, ValueError, "ragged"),
        ({"weights": np.ones(N + 1)}, ValueError, "one weight for each row"),
        ({"X": FRAME, "y": pd.Series(y)[::-1]}, ValueError, "different indexes"),
        ({"X": X * 1j}, TypeError, "X is complex"),
        ({"y": y.astype(str)}, TypeError, "y holds text"),
        ({"y": None}, TypeError, "y is None"),
        (
            {"X": FRAME.assign(b="1,200").astype({"b": "string"})},
            TypeError,
            "Column 'b' of X holds text",
        ),
        ({"X": FRAME.astype("category")}, TypeError, "0/1 columns"),
        ({"X": np.arange(N).astype("datetime64[D]")}, TypeError, "days since"),
        ({"X": [datetime.date(2020, 1, 1)] * N}, TypeError, "days since"),
        ({"X": pl.DataFrame({"d": [datetime.date(2020, 1, 1)] * N})}, TypeError, "Column 'd'"),
        (
            {"X": pa.table({"c": pa.array([1, 2] * 10).dictionary_encode()})},
            TypeError,
            "Column 'c'",
        ),
        ({"X": scipy.sparse.csr_array(X)}, TypeError, "toarray"),
        ({"missing": "skip"}, ValueError, "'propagate' or 'drop', not 'skip'"),
        ({"precision": 64}, ValueError, "'auto', 'fast' or 'extended'"),
        ({"singular": "raise"}, ValueError, "singular must be"),
        ({"fit_intercept": "no"}, TypeError, "True or False"),
        ({"rank_tol": -1}, ValueError, "from 0 up to 1"),
    ],
)
def test_errors_name_the_fix(changes, error, message):
    with pytest.raises(error, match=re.escape(message)):
        normeq.fit(**{"X": X, "y": y} | changes)


def test_new_rows_must_match_the_fit():
    fit = normeq.fit(X, y)
    with pytest.raises(ValueError, match=re.escape("For one row, pass X[None]")):
        fit.predict(X[0])
    with pytest.raises(ValueError, match=re.escape("this fit needs (20,)")):
        fit.residuals(X, y[:, None])


@pytest.mark.only("jax", "torch")
def test_two_foreign_libraries_cannot_be_mixed(xp):
    import array_api_strict

    with pytest.raises(TypeError, match="Convert them to one"):
        normeq.fit(xp.asarray(X), array_api_strict.asarray(y))


def test_named_targets_must_be_those_that_were_fitted():
    Y = pd.DataFrame({"u": y, "v": -y})
    fitted = Expected(X, (), K, (2,), None, ("u", "v"))
    with pytest.raises(ValueError, match=re.escape("y has the columns ('v', 'u')")):
        read_data(X, Y[["v", "u"]], None, "propagate", fitted)
    for matching in (Y, Y.to_numpy()):
        assert read_data(X, matching, None, "propagate", fitted).targets == (2,)


def test_a_data_array_in_memory_is_an_array():
    xr = pytest.importorskip("xarray")
    fit = normeq.fit(xr.DataArray(X), xr.DataArray(y), weights=xr.Variable("t", np.ones(N)))
    assert_same_fit(fit, normeq.fit(X, y), 1e-13)
    with pytest.raises(TypeError, match="X is a Dataset"):
        normeq.fit(FRAME.to_xarray(), y)


def test_the_advice_for_a_chunked_data_array_works():
    xr = pytest.importorskip("xarray")
    lazy = xr.DataArray(X).chunk(7), xr.DataArray(y).chunk(7)
    with pytest.raises(TypeError, match=re.escape("Use normeq.dask.fit")):
        normeq.fit(*lazy)
    assert_same_fit(normeq.dask.fit(*lazy), normeq.fit(X, y), 1e-12)
    assert_same_fit(normeq.fit(*(a.compute() for a in lazy)), normeq.fit(X, y), 1e-12)


@pytest.mark.parametrize("fit", [normeq.fit, normeq.dask.fit])
@pytest.mark.parametrize(
    ("lazy", "loader"),
    [
        (pl.from_pandas(FRAME).lazy(), "collect"),
        (pyarrow.dataset.dataset(pa.table(FRAME)), "to_table"),
    ],
)
def test_the_advice_for_other_lazy_tables_works(fit, lazy, loader):
    with pytest.raises(TypeError, match=re.escape(f".{loader}() and use normeq.fit,")):
        fit(lazy, y)
    assert_same_fit(normeq.fit(getattr(lazy, loader)(), y), normeq.fit(X, y), 1e-13)


def test_data_arrays_are_not_paired_against_their_labels():
    xr = pytest.importorskip("xarray")
    time = np.arange(N)
    design = xr.DataArray(X, {"time": time, "variable": ["a", "b"]})
    square = xr.DataArray(np.outer(y, time + 1), {"time": time, "variable": time})
    series = square[:, 0]
    fit = normeq.fit(design, square, ridge=xr.DataArray([0.0, 1], dims="penalty"))
    assert_close(fit.coef[0, 0], normeq.fit(X, y).coef, 1e-12)
    for changes, message in [
        ({"y": square.T}, "'time' of X would be paired with 'variable' of y"),
        ({"y": series[::-1]}, "different indexes along 'time'"),
        ({"y": series.to_pandas()[::-1]}, "different indexes"),
        ({"weights": abs(square)[:, ::-1]}, "different indexes along 'variable'"),
        ({"cov": normeq.Cluster(design.time[::-1])}, "different indexes"),
    ]:
        with pytest.raises(ValueError, match=message):
            normeq.fit(**{"X": design, "y": square} | changes)
    with pytest.raises(ValueError, match="X has the columns"):
        fit.predict(design[:, ::-1])
    batch = normeq.fit(X[None], square.T[:3])
    assert batch.residuals(design, square.T[:3]).shape == (3, N)
    with pytest.raises(ValueError, match="different indexes"):
        batch.residuals(design, square.T[:3, ::-1])


@pytest.mark.parametrize("labels", [[2019, 2020], ["a", 7], [("a", 1), ("a", 2)]])
def test_columns_with_any_labels_keep_their_order(labels):
    frame = FRAME.set_axis(labels, axis=1)
    fit, swapped = normeq.fit(frame, y), frame.iloc[:, ::-1]
    assert_close(fit.predict(frame), fit.predict(X), 1e-13)
    assert str(labels[1]) in str(fit.summary())
    with pytest.raises(ValueError, match="X has the columns"):
        fit.predict(swapped)
    with pytest.raises(ValueError, match="cannot be merged"):
        normeq.moments(frame, y) + normeq.moments(swapped, y)
    with pytest.raises(ValueError, match="weights has the columns"):
        normeq.fit(y, frame, weights=swapped.abs())


def test_default_column_labels_in_another_order_are_refused():
    plain = pd.DataFrame(X)
    swapped = plain[plain.columns[::-1]]
    for first, second in ((plain, swapped), (swapped, plain), (X, swapped)):
        with pytest.raises(ValueError, match="columns"):
            normeq.fit(first, y).predict(second)
        with pytest.raises(ValueError, match="columns"):
            normeq.fit_chunks([(first, y), (second, y)])


def test_the_labels_of_a_batched_y_are_not_taken_for_targets():
    batch, ys = np.stack([X, 2 * X]), pd.DataFrame([y, -y], columns=100 + np.arange(N))
    fit = normeq.fit(batch, ys)
    assert_close(fit.residuals(batch[:, :5], ys.iloc[:, :5]), fit.residuals(batch, ys)[:, :5], 1e-9)


def test_lazy_codes_are_told_to_be_loaded():
    codes = pytest.importorskip("dask.array").from_array(np.arange(N) % 3)
    with pytest.raises(TypeError, match="backed by dask"):
        normeq.fit(X, y, cov=normeq.Cluster(codes))


def test_default_column_labels_go_by_position():
    plain, named = normeq.fit(pd.DataFrame(X), y), normeq.fit(FRAME, y)
    assert "x2" in str(plain.summary())
    assert_close(plain.predict(FRAME), named.predict(pd.DataFrame(X)), 1e-13)


@pytest.mark.parametrize(
    "fitter",
    [
        normeq.fit,
        functools.partial(normeq.fit_groups, groups=np.arange(N) % 2),
        functools.partial(normeq.fit_rolling, window=10),
    ],
)
def test_lags_that_pair_no_two_periods_are_refused(xp, fitter):
    with pytest.raises(ValueError, match=r"lags is 29.* 30 apart.*np\.unique"):
        xp.call(fitter, X, y, cov=NeweyWest(29, xp.asarray(30 * np.arange(N))))


def test_lags_are_accepted_if_any_two_periods_are_paired_or_none_could_be():
    days, long = 30 * np.arange(N), problem(n=3000)
    for lags, time in ((30, days), (0, days), (5, 0 * days)):
        normeq.fit(X, y, cov=NeweyWest(lags, time))
    normeq.fit(*long, cov=NeweyWest(1, np.r_[30 * np.arange(2999), 1]))


def test_the_periods_of_absent_rows_do_not_count():
    counts = np.arange(N) > 0
    normeq.fit(X, y, weights=counts, cov=NeweyWest(1, np.where(counts, 50, 0)))
    with pytest.raises(ValueError, match="lags"):
        normeq.fit(X, y, weights=counts, cov=NeweyWest(1, np.r_[29, 30 * np.arange(1, N)]))


@pytest.mark.only("jax")
def test_times_are_checked_under_jit_unless_they_are_traced(xp):
    import jax

    def coef(X, time):
        return normeq.fit(X, y, cov=NeweyWest(1, time)).coef

    jax.eval_shape(coef, X, 30 * np.arange(N))
    with pytest.raises(ValueError, match="lags"):
        jax.eval_shape(functools.partial(coef, time=30 * np.arange(N)), X)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_times_count_from_the_first_whatever_their_type(xp, dtype):
    steps, info = 12 * np.arange(N) + np.arange(N) % 2, np.iinfo(dtype)
    expected = normeq.fit(X, y, cov=NeweyWest(12, steps)).infer().stderr
    for first in (info.min, info.max - int(steps[-1])):
        time = np.array([first + int(step) for step in steps], dtype)
        for given in (time, xp.asarray(time)) if xp.has_float64 or info.bits < 64 else (time,):
            assert_close(xp.fit(X, y, cov=NeweyWest(12, given)).infer().stderr, expected, 1e-3)


@pytest.mark.only("jax")
@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.uint64])
def test_traced_times_count_from_the_first(xp, dtype):
    import jax

    info = np.iinfo(dtype if xp.has_float64 or dtype != np.uint64 else np.uint32)
    time = np.array([info.max - 12 * row for row in range(N)], info.dtype)
    found = jax.jit(lambda t: read_codes(backend_of(t), "time", t, X, t, relative=True))(time)
    assert host(found).tolist() == list(range(12 * (N - 1), -1, -12))


def test_times_that_the_integers_of_the_library_cannot_span_are_refused(xp):
    time = np.arange(N, dtype=np.int64 if xp.has_float64 else np.int32)
    time[0] = np.iinfo(time.dtype).min
    with pytest.raises(ValueError, match="time is too large"):
        xp.fit(X, y, cov=NeweyWest(1, xp.asarray(time)))


def test_codes_that_were_rounded_on_the_way_are_refused():
    time = pd.Series([None, *range(2**60, 2**60 + N - 1)], dtype="Int64")
    with pytest.raises(ValueError, match="Number its values from 0"):
        normeq.fit(X, y, weights=time.notna(), cov=NeweyWest(1, time))
