"""Converting the input to one float type never gives a wrong answer with status OK."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import normeq
from normeq import Status
from normeq._input.arrays import Operand, Storage

from ..helpers import assert_close
from ..libraries import host

pytestmark = pytest.mark.filterwarnings("ignore::normeq.FitWarning")

N = 50
EPOCH = 1_700_000_000 * 10**9  # In nanoseconds. Floats are 256 apart here.
STEP = np.arange(N)
Z, NOISE = np.random.default_rng(0).normal(size=(2, N))
Y = STEP + Z + 0.01 * NOISE
A, B = np.random.default_rng(1).standard_normal((2, N), np.float32)
SUMMED = np.c_[A, B, A + B]  # The last column differs from the sum by the rounding of float32.


def least_squares(X, y, w=None):
    """The slopes and sigma, from LAPACK."""
    root = np.ones(len(y)) if w is None else np.sqrt(w)
    design = np.c_[np.ones(len(y)), X] * root[:, None]
    beta, rss, *_ = np.linalg.lstsq(design, y * root)
    return beta[1:], np.sqrt(rss[0] / (len(y) - len(beta)))


def with_null(values):
    return [None, *values[1:]]


def decimals(values):
    return [decimal.Decimal(value) for value in values]


TABLES = {
    "pandas": lambda t: pd.DataFrame({"t": t, "z": Z}),
    "pandas, unsigned": lambda t: pd.DataFrame({"t": np.array(t, np.uint64), "z": Z}),
    "pandas, nullable": lambda t: pd.DataFrame({"t": pd.array(with_null(t), "Int64"), "z": Z}),
    "pandas, arrow": lambda t: pd.DataFrame(
        {"t": pd.array(with_null(t), "int64[pyarrow]"), "z": Z}
    ),
    "pandas, decimals": lambda t: pd.DataFrame({"t": decimals(t), "z": Z}),
    "polars": lambda t: pl.DataFrame({"t": t, "z": Z}),
    "polars, nulls": lambda t: pl.DataFrame({"t": with_null(t), "z": Z}),
    "polars, decimals": lambda t: pl.DataFrame({"t": decimals(t), "z": Z}),
    "pyarrow": lambda t: pa.table({"t": t, "z": Z}),
    "pyarrow, nulls": lambda t: pa.table({"t": with_null(t), "z": Z}),
    "pyarrow, decimals": lambda t: pa.table({"t": decimals(t), "z": Z}),
    "lists": lambda t: [[a, float(b)] for a, b in zip(t, Z, strict=True)],
    "lists of scalars": lambda t: list(zip(np.array(t), Z, strict=True)),
    "objects": lambda t: np.array([t, Z.tolist()], object).T,
}
SERIES = {
    "pandas": lambda t: pd.Series(with_null(t), dtype="Int64"),
    "polars": lambda t: pl.Series(with_null(t)),
    "pyarrow": lambda t: pa.chunked_array([with_null(t)]),
    "list": with_null,
    "decimals": decimals,
}


@pytest.mark.parametrize("kind", TABLES)
def test_large_integers_that_were_rounded_make_the_fit_inaccurate(kind):
    X = TABLES[kind]((EPOCH + 10**4 * STEP).tolist())
    assert normeq.fit(X, Y, missing="drop").status == Status.INACCURATE
    assert normeq.fit_chunks([(X, Y)], missing="drop").status == Status.INACCURATE


@pytest.mark.parametrize("kind", TABLES)
def test_large_integers_that_floats_hold_are_fitted(kind):
    fit = normeq.fit(TABLES[kind]((EPOCH + 2**13 * STEP).tolist()), Y, missing="drop")
    rows = slice(N - int(fit.n_obs), None)
    coef, sigma = least_squares(np.c_[STEP, Z][rows], Y[rows])
    assert fit.status == Status.OK
    assert_close(fit.coef * [2**13, 1], coef, 1e-11)
    assert_close(fit.sigma, sigma, 1e-9)


@pytest.mark.parametrize("kind", SERIES)
def test_a_series_of_large_integers_is_charged_as_x_or_y(kind):
    rounded, held = (SERIES[kind]((EPOCH + step * STEP).tolist()) for step in (10**4, 2**13))
    for series, status in ((rounded, Status.INACCURATE), (held, Status.OK)):
        assert normeq.fit(series, Y, missing="drop").status == status
        assert normeq.fit(Y, series, missing="drop").status == status


def test_only_the_column_that_was_rounded_is_charged():
    wide = np.random.default_rng(2).integers(2**62, size=N)  # Rounded, but by little of its spread.
    X = pd.DataFrame({"wide": wide, "t": float(EPOCH) + 2.0**13 * STEP, "z": Z})
    assert normeq.fit(X, Y).status == Status.OK


def test_rounding_that_spares_the_slopes_but_not_sigma_is_charged():
    t = EPOCH + 10**14 * STEP + np.random.default_rng(3).integers(256, size=N)
    y = (t - EPOCH) / 1e14 + 1e-10 * NOISE
    assert normeq.fit(pd.DataFrame({"t": t, "z": Z}), y).status == Status.INACCURATE


def test_an_integer_beyond_the_largest_float_is_infinite():
    assert normeq.fit([10**400, 1, 2], [1.0, 2, 4]).status == Status.NONFINITE


FITTERS = {
    "fit": normeq.fit,
    "groups": lambda X, y: normeq.fit_groups(X, y, np.zeros(N, int)).select(0),
    "rolling": lambda X, y: normeq.fit_rolling(X, y, 30).select(-1),
    "moments": lambda X, y: normeq.moments(X, y).fit(),
}


@pytest.mark.float64
@pytest.mark.parametrize("way", FITTERS)
def test_rank_follows_the_type_that_x_was_stored_in(xp, way):
    y = xp.asarray(Y)
    for X in (SUMMED, xp.asarray(SUMMED)):
        assert host(FITTERS[way](X, y).aliased).tolist() == [False, False, True]
    assert not host(FITTERS[way](SUMMED.astype(float), y).aliased).any()


@pytest.mark.only("numpy", "jax", "torch")
def test_16_bit_floats_are_allowed_half_an_eps(xp):
    a, b = A.astype(np.float16), B.astype(np.float16)
    near = (a + 4e-3 * Z).astype(np.float16)  # Within 8 eps of `a`, yet a column of its own.
    for move in (np.asarray, xp.asarray):
        assert host(normeq.fit(move(np.c_[a, b, a + b]), xp.asarray(Y)).aliased)[2]
        assert not host(normeq.fit(move(np.c_[a, b, near]), xp.asarray(Y)).aliased).any()


@pytest.mark.float64
def test_integers_that_are_moved_to_another_library_stay_exact(xp):
    fit = normeq.fit(16_000_000 + STEP % 3, xp.asarray(Y))
    assert_close(fit.coef, least_squares(STEP % 3, Y)[0], 1e-10)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame,
        pa.table,
    ],
)
def test_each_column_of_a_frame_has_its_own_rounding(frame):
    columns = {"a": A, "b": B, "sum": A + B, "z": Z, "near": Z + 1e-9 * NOISE}
    assert normeq.fit(frame(columns), Y).aliased.tolist() == [False, False, True, False, False]


def test_a_merge_allows_for_the_rougher_chunk():
    fine = normeq.moments(np.c_[Z, NOISE, Z + NOISE], Y)
    rough = normeq.moments(pd.DataFrame(SUMMED), Y)
    for total in (fine + rough, rough + fine):
        assert total.fit().aliased.tolist() == [False, False, True]


def test_an_operand_brings_the_rounding_of_its_columns():
    X = Operand(SUMMED.astype(float), storage=Storage(rounding=(0.0, 0.0, 1e-6)))
    assert normeq.fit(X, Y).aliased.tolist() == [False, False, True]


def test_explain_judges_rank_as_fit_does():
    assert np.isnan(normeq.explain(SUMMED, Y).beta).tolist() == [False, False, False, True]


@pytest.mark.parametrize("scale", [1e-50, 1e50])
def test_weights_beyond_float32_are_fitted_or_inaccurate(xp, scale):
    x, y, w = xp.asarray(A), xp.asarray(A + B), 1.0 + STEP
    whole = normeq.fit(x, y, weights=scale * w)
    merged = normeq.fit_chunks([(x, y, scale * w)] * 2)
    for fit, n in ((whole, N), (merged, 2 * N)):
        assert host(fit.n_obs) == n
        assert host(fit.status) == (Status.OK if xp.has_float64 else Status.INACCURATE)
        if xp.has_float64:
            assert_close(fit.coef, least_squares(A, A + B, w)[0], 1e-4)


def test_weights_that_decay_below_float32_do_no_harm(xp):
    w = 10.0 ** (-1.0 * STEP)
    w[:10] = 1
    fit = normeq.fit(xp.asarray(A), xp.asarray(A + B), weights=w)
    coef, sigma = least_squares(A, A + B, w)
    assert (host(fit.status), host(fit.n_obs)) == (Status.OK, N)
    assert_close(fit.coef, coef, 1e-4)
    assert_close(fit.sigma, sigma, 1e-3)


@pytest.mark.float64
@pytest.mark.parametrize("scale", [1e-50, 1e50])
def test_a_ridge_beyond_float32_keeps_its_ratio_to_the_weights(xp, scale):
    x, y, w = xp.asarray(A), xp.asarray(A + B), np.full(N, scale)
    dx = A - A.mean(dtype=float)
    expected = np.array([dx @ (A + B) / (dx @ dx + 30)])
    whole = normeq.fit(x, y, weights=w, ridge=30 * scale)
    for fit in (whole, normeq.moments(x, y, weights=w).fit(ridge=30 * scale)):
        assert host(fit.coef).dtype == np.float32
        assert_close(fit.coef, expected, 1e-4)
