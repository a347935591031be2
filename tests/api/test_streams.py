"""`moments`, `+` and `fit_chunks` agree with one `fit`, however the rows are cut and merged."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest

import normeq
from normeq import Status

from .. import exact
from ..core.test_promise import awkward_problem
from ..helpers import B, N, assert_close, assert_same_fit, problem, some_weights, traced_memory
from ..libraries import host


def test_chunks_of_a_batch_with_targets_weights_and_gaps(xp):
    (X, y), w = problem(B, targets=(2,)), some_weights(B, N)
    y[0, 3, 1], w[1, :10], X[2, 15, 0], w[2, 0] = np.nan, 0, np.inf, 1e4
    chunks = [tuple(xp.asarray(a[:, i : i + 10]) for a in (X, y, w)) for i in (0, 10)]
    fit, whole = (
        xp.call(normeq.fit_chunks, chunks, missing="drop"),
        xp.fit(X, y, weights=w, missing="drop"),
    )
    assert_same_fit(fit, whole, 10 * xp.tol)
    assert_close(fit.aic, whole.aic, 10 * xp.tol)


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_any_chunking_and_merge_order_keep_the_promise(dtype):
    rng, statuses = np.random.default_rng(0), []
    for _ in range(40):
        X, y, w = awkward_problem(rng, 40, 3, dtype)
        cuts = np.sort(rng.integers(41, size=rng.choice([1, 3, 40])))
        chunks = zip(*(np.split(a, cuts) for a in (X, y, w)), strict=True)
        parts = [normeq.moments(X, y, weights=w) for X, y, w in chunks]
        while len(parts) > 1:
            parts.append(parts.pop(rng.integers(len(parts))) + parts.pop(0))
        fit = parts[0].fit()
        statuses.append(fit.status)
        if fit.status == Status.OK:
            exact.assert_promise(fit, X, y, w)
    assert statuses.count(Status.OK) >= 38


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
@pytest.mark.parametrize("gap", [1e4, 1e8, 1e13])
@pytest.mark.parametrize("precision", ["auto", "extended"])
def test_healthy_chunks_far_apart_are_right_or_flagged(gap, precision):
    X, y = problem(4)
    X += gap * np.arange(4)[:, None, None]
    fit = normeq.fit_chunks(zip(X, y, strict=True), precision=precision)
    if fit.status == Status.OK:
        exact.assert_promise(fit, X.reshape(-1, 2), y.ravel())
    else:
        assert (fit.status, gap) == (Status.INACCURATE, 1e13)


@pytest.mark.parametrize(
    "options",
    [
        {"ridge": [0.5, 2.0]},
        {"singular": "minimum_norm"},
        {"fit_intercept": False, "rank_tol": 1e-7},
    ],
)
@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
def test_one_pass_serves_any_model(options):
    X, y = problem(k=3)
    X[:, 2] = X[:, 0] / 2
    total = sum(normeq.moments(X[i::3], y[i::3]) for i in range(3))
    assert_same_fit(
        pickle.loads(pickle.dumps(total)).fit(**options), normeq.fit(X, y, **options), 1e-11
    )


@pytest.mark.only("jax")
def test_moments_are_the_carry_of_a_scan(xp):
    import jax

    X, y = map(xp.asarray, problem(4))

    @jax.jit
    def fit(X, y):
        start = normeq.moments(X[0, :0], y[0, :0])
        return jax.lax.scan(lambda total, xy: (total + normeq.moments(*xy), None), start, (X, y))[
            0
        ].fit()

    assert_same_fit(fit(X, y), normeq.fit(host(X).reshape(-1, 2), host(y).ravel()), xp.tol)


def test_memory_stays_flat():
    X, y = problem(n=5_000)

    def peak(chunks):
        with traced_memory() as memory:
            assert normeq.fit_chunks((X + 0, y) for _ in range(chunks)).n_obs == chunks * len(y)
        return memory.peak

    peak(1)
    assert peak(200) < 2 * peak(5)


@pytest.mark.parametrize(
    ("is_terminal", "progress", "shown"),
    [(True, None, True), (False, None, False), (False, True, True), (True, False, False)],
)
def test_a_long_run_shows_a_bar_on_a_terminal(is_terminal, progress, shown, monkeypatch):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr("normeq._api.streams._QUIET_SECONDS", 0)
    normeq.fit_chunks([problem()] * 2, progress=progress)
    assert ("chunks" in screen.getvalue()) == shown


X, y = problem()
FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.mark.parametrize(
    ("chunks", "options", "message"),
    [
        ([(X, y), (X, y), (X[:, :1], y)], {}, "Chunk 2, .*columns=2.*columns=1"),
        ([(X, y), (X, y[:, None])], {}, "Chunk 1, .*cannot be merged"),
        ([(X, y), (X.astype("f4"), y.astype("f4"))], {}, "float64.*float32"),
        ([(FRAME, y), (FRAME[["b", "a"]], y)], {}, "'b', 'a'"),
        ([X], {}, "Chunk 0, .*must be a tuple"),
        ([], {}, "no chunks"),
        ([(X, y)], {"cov": "HC1"}, "read once"),
        ([(X, y)], {"weights": y}, "its own weights"),
    ],
)
def test_errors_name_the_cause(chunks, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normeq.fit_chunks(chunks, **options)


@pytest.mark.parametrize("size", [1, 3, 7])
def test_noise_free_chunks_of_any_size(size):
    line = 1 + X @ [2, -3]
    fit = normeq.fit_chunks((X[i : i + size], line[i : i + size]) for i in range(0, N, size))
    exact.assert_promise(fit.check(), X, line)


def test_named_targets_must_match_between_chunks():
    X, y = problem(targets=(2,))
    Y = pd.DataFrame(y, columns=["u", "v"])
    with pytest.raises(ValueError, match=r"Chunk 2.*targets \('u', 'v'\) and of \('v', 'u'\)"):
        normeq.fit_chunks([(X, y), (X, Y), (X, Y[["v", "u"]])])
    assert normeq.fit_chunks([(X, y), (X, Y)])._layout.target_names == ("u", "v")


def test_a_stream_has_weights_if_any_chunk_had_more_than_a_mask(xp):
    X, y = map(xp.asarray, problem())
    masked = normeq.moments(X, y, weights=np.arange(N) > 0)
    weighted = normeq.moments(X, y, weights=some_weights(N))
    assert not (masked + masked).fit()._layout.has_weights
    assert (masked + weighted).fit()._layout.has_weights


@pytest.mark.only("jax")
def test_a_carry_may_start_without_weights(xp):
    import jax

    (X, y), w = problem(B), some_weights(B, N)
    chunks = tuple(map(xp.asarray, (X, y, w)))

    def step(total, chunk):
        return total + normeq.moments(*chunk[:2], weights=chunk[2]), None

    fit = jax.lax.scan(step, normeq.moments(chunks[0][0, :0], chunks[1][0, :0]), chunks)[0].fit()
    assert fit._layout.has_weights
    assert_same_fit(fit, normeq.fit(np.vstack(X), y.ravel(), weights=w.ravel()), 10 * xp.tol)


def test_healthy_chunks_after_one_with_a_huge_row_keep_sigma():
    X, y = problem(n=300, k=4)
    X[0, 2:], y[0] = 7e7, -1e8
    chunks = ((X[i : i + 100], y[i : i + 100]) for i in (0, 100, 200))
    exact.assert_promise(normeq.fit_chunks(chunks).check(), X, y)
