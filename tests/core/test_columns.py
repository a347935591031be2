"""A mask of columns gives the fit of those columns alone; and `min_obs`, for every kind of fit."""

import itertools

import numpy as np
import pandas as pd
import pytest

import normeq
from normeq import Status
from normeq._backend.kernels import Kernels

from ..helpers import B, N, assert_close, problem, some_weights, traced_memory
from ..libraries import host

EAGER = pytest.mark.only("numpy", "strict", "torch")
SUBSETS = np.array(list(itertools.product([False, True], repeat=3)))
SCALARS = ("intercept", "status", "n_obs", "rank", "df_resid", "rss", "sigma", "r2", "r2_adj")


def assert_is_fit_of(xp, found, mask, X, y, *, tol=1, **options):
    """`found` is one fit, and `X` has what it was given in the columns that are off."""
    expected = normeq.fit(X[:, mask], y, **options)
    for name in SCALARS:
        assert_close(getattr(found, name), getattr(expected, name), tol * xp.tol)
    coef = np.zeros(len(mask)) + 0 * expected.rss  # A failed fit has no numbers at all.
    coef[mask] = expected.coef
    assert_close(found.coef, coef, tol * xp.tol)
    assert not host(found.aliased)[~mask].any()
    assert_close(xp.call(found.predict, X), expected.predict(X[:, mask]), tol * xp.tol)
    if not {"ridge", "singular"} & set(options):
        stderr = np.full(len(mask) + 1, np.nan)
        stderr[np.r_[True, mask]] = expected.infer().stderr
        assert_close(found.infer().stderr, stderr, 10 * xp.tol)


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize(
    "options",
    [{}, {"cov": "HC3"}, {"ridge": 0.5}, {"singular": "minimum_norm"}, {"precision": "extended"}],
    ids=str,
)
def test_every_subset_of_a_design_with_a_repeated_column(xp, options):
    if xp.name == "jax" and options:
        pytest.skip("Each option compiles for seconds, and the seeded combinations draw them.")
    X, y = problem(k=3)
    X[:, 2] = 2 * X[:, 0]
    fit = xp.fit(X, y, columns=SUBSETS, **options)
    assert fit.shape == (8,)
    for i, mask in enumerate(SUBSETS):
        assert_is_fit_of(xp, fit.select(i), mask, X, y, **options)


@EAGER
@pytest.mark.parametrize("gap", [1e-7, 1e-9])
@pytest.mark.parametrize("singular", ["drop", "minimum_norm"])
def test_columns_that_are_off_do_not_explain_a_nearly_collinear_one(xp, gap, singular):
    X, y = problem(n=50, k=8)
    X[:, 5] = X[:, 4] + gap * X[:, 5]
    mask = np.isin(np.arange(8), [4, 5, 7])
    fit = xp.fit(X, y, columns=mask, singular=singular)
    expected = normeq.fit(X[:, mask], y, precision="extended")
    assert (int(fit.status), int(fit.rank)) == (0, 4)
    assert_close(host(fit.coef)[mask], expected.coef, 1e-10)


def test_a_masked_entry_costs_no_row_in_a_column_that_is_off():
    X, y = problem(k=3)
    masked, on = np.ma.array(X, mask=False), np.array([True, False, True])
    masked[:9, 1] = masked[0, 0] = np.ma.masked
    fit, expected = normeq.fit(masked, y, columns=on), normeq.fit(X[1:, on], y[1:])
    assert_close(fit.coef[on], expected.coef, 1e-12)
    assert_close(fit.predict(masked)[1:], expected.predict(X[1:, on]), 1e-12)
    assert_close(fit.score(masked, y).r2, expected.r2, 1e-12)
    with pytest.raises(ValueError, match="only some of the fits use"):
        normeq.fit(masked, y, columns=SUBSETS)


@pytest.mark.parametrize("call", [normeq.fit, lambda *data, **o: normeq.moments(*data).fit(**o)])
def test_labels_of_a_mask_or_of_ridges_must_be_in_order(call):
    X, y = problem(targets=(2,))
    X, y = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(y, columns=["u", "v"])
    mask, ridges = pd.Series({"a": False, "b": True}), pd.Series({"u": 1.0, "v": 2.0})
    assert not call(X, y, columns=mask, ridge=normeq.PerFit(ridges)).coef[:, 0].any()
    for reordered in (mask[::-1], mask[::-1].to_frame().T):
        with pytest.raises(ValueError, match="columns has the labels"):
            call(X, y, columns=reordered)
    with pytest.raises(ValueError, match="PerFit has the labels"):
        call(X, y, ridge=normeq.PerFit(ridges[::-1]))


@EAGER
@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize("missing", ["propagate", "drop"])
@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"weights": some_weights(N)}], ids=len)
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_a_column_that_is_off_may_hold_anything(xp, missing, options, noise):
    X, y = problem(k=3)
    y = X[:, 0] + noise * y
    X[3, 1], X[5, 2], X[7, 2] = np.nan, np.nan, np.inf
    fit = xp.fit(X, y, columns=SUBSETS, missing=missing, **options)
    for i, mask in enumerate(SUBSETS):
        assert_is_fit_of(xp, fit.select(i), mask, X, y, tol=100, missing=missing, **options)
    expected = normeq.fit(X[:, :2], y, missing=missing, **options).score(X[:, :2], y).mse
    assert_close(xp.call(fit.select(6).score, X, y).mse, expected, 1e-6)


@EAGER
def test_masks_lie_against_batches_targets_and_ridges(xp):
    X, y = problem(B, k=3, targets=(2,))
    masks, path = np.random.default_rng(0).random((4, B, 2, 3)) < 0.6, np.array([0.5, 3.0])
    fit = xp.fit(X, y, columns=masks, ridge=path)
    assert fit.shape == (2, 4, B, 2)
    for r, m, b, t in np.ndindex(fit.shape):
        found = fit.select((r, m, b, t))
        assert_is_fit_of(xp, found, masks[m, b, t], X[b], y[b, :, t], ridge=path[r])


@EAGER
@pytest.mark.parametrize("missing", ["propagate", "drop"])
def test_each_group_may_have_its_own_mask(xp, missing):
    (X, y), codes = problem(n=2 * N, k=3), np.arange(2 * N) % 2
    X[codes == 0, 1] = np.nan
    masks = np.array([[True, False, True], [True, True, False]])
    fit = xp.call(normeq.fit_groups, X, y, codes, columns=masks, missing=missing)
    for group, mask in enumerate(masks):
        assert_is_fit_of(xp, fit.select(group), mask, X[codes == group], y[codes == group])
    mse = xp.call(fit.score, X, y, groups=codes).mse
    assert_close(mse, host(fit.rss) / N, xp.tol)


@EAGER
def test_windows_and_streams_take_masks(xp):
    X, y = problem(k=3)
    X[:, 1] = np.nan
    masks = SUBSETS[~SUBSETS[:, 1]]
    rolling = xp.call(normeq.fit_rolling, X, y, 10, columns=masks[:, None])
    chunks = [(xp.asarray(X[i::2]), xp.asarray(y[i::2])) for i in range(2)]
    stream = xp.call(normeq.fit_chunks, chunks, columns=masks)
    for i, mask in enumerate(masks):
        assert_is_fit_of(xp, rolling.select((i, 14)), mask, X[5:15], y[5:15])
        assert_is_fit_of(xp, stream.select(i), mask, X, y)


def test_masks_over_one_design_share_its_pass(monkeypatch):
    entries, original = [], Kernels.cross_products

    def counted(self, x, *rest):
        entries.append(x.size)
        return original(self, x, *rest)

    monkeypatch.setattr(Kernels, "cross_products", counted)
    X, y = problem(n=1024, k=3)
    normeq.fit(X, y, columns=SUBSETS).check()
    assert sum(entries) == X.size


@pytest.mark.parametrize("options", [{}, {"cov": "HC0"}], ids=len)
def test_a_later_pass_holds_the_rows_of_only_a_few_masks_at_once(options):
    X, y = problem(n=2000, k=12)
    masks = np.random.default_rng(0).random((2000, 12)) < 0.9
    with traced_memory() as memory:
        fit = normeq.fit(X, X[:, 0] + 1e-6 * y, columns=masks, **options)
    fit.check()
    assert memory.peak - memory.kept < 100e6  # A copy of X for each mask would take 384 MB.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": [0, 1]}, "must hold booleans"),
        ({"columns": [True] * 3}, "each of the 2 columns"),
        ({"columns": np.ones((4, 2), bool)}, "does not broadcast against the fits"),
        ({"columns": [True] * 2, "ridge": normeq.LeaveOneOut([1])}, "neither positive nor columns"),
        ({"min_obs": -1}, "min_obs"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normeq.fit(*problem(B), **options)


def test_moments_that_dropped_rows_refuse_a_mask():
    with pytest.raises(ValueError, match="even one that columns turns off"):
        normeq.moments(*problem(), missing="drop").fit(columns=[True, False])


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize(
    "call",
    [
        normeq.fit,
        lambda X, y, **options: normeq.fit(np.tile(X, 20), y, ridge=1.0, **options),
        lambda X, y, **options: normeq.fit(X, y, positive=True, **options),
        lambda X, y, **options: normeq.fit_groups(X, y, np.zeros(N, int), **options),
        lambda X, y, **options: normeq.fit_chunks([(X[:9], y[:9]), (X[9:], y[9:])], **options),
        lambda X, y, **options: normeq.fit_scan(X[:, :1], y, X[:, 1], **options),
    ],
)
def test_every_kind_of_fit_takes_min_obs(call):
    X, y = problem(targets=(2,))
    y[0, 1] = np.nan
    fit = call(X, y, min_obs=N, missing="drop")
    assert fit.status.ravel().tolist() == [Status.OK, Status.TOO_FEW_ROWS]
    assert fit.n_obs.ravel().tolist() == [N, N - 1]
    assert np.isnan(fit.r2).ravel().tolist() == [False, True]


def test_a_bootstrap_is_told_to_add_an_axis_and_then_works():
    (X, y), w = problem(), some_weights(B, N)
    with pytest.raises(ValueError, match=r"pass X\[None\]"):
        normeq.fit(X, y, weights=w)
    expected = [normeq.fit(X, y, weights=each).coef for each in w]
    assert_close(normeq.fit(X[None], y, weights=w).coef, np.array(expected), 1e-12)


def test_no_column_is_called_constant_for_want_of_a_second_row():
    with pytest.warns(normeq.FitWarning, match=r"fit\.aliased\.$"):
        normeq.fit_rolling(*problem(), 1)


def test_a_constant_column_is_told_of_fit_intercept():
    X, y = problem(B)
    X[..., 1] = 1
    with pytest.warns(normeq.FitWarning, match="Column 1 of X is constant.*fit_intercept=False"):
        normeq.fit(X, y)
    X[..., 1] = X[..., 0]
    with pytest.warns(normeq.FitWarning, match=r"fit\.aliased\.$"):
        normeq.fit(X, y)
