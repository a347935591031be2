"""Data as people keep it gives the same fit as clean data, or an error that names the fix."""

import datetime
import decimal
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import normeq

from .helpers import B, K, N, assert_same_fit, problem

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
        ({"precision": 64}, ValueError, "'auto' or 'extended'"),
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
