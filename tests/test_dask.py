"""`normeq.dask.fit` is `normeq.fit`, whatever the chunks."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import normeq
from normeq import Cluster, NeweyWest

from .helpers import assert_close, assert_same_fit, problem, some_weights

n = 200
CODES = np.random.default_rng(0).integers(9, size=n)


@pytest.mark.parametrize("chunks", [(n, 2), (7, 1), ((1, 0, 150, 49), 2)])
def test_arrays_in_any_chunks(chunks):
    (X, y), w = problem(n=n, targets=(2,)), some_weights(n)
    fit = normeq.dask.fit(
        da.from_array(X, chunks), da.from_array(y, (33, 1)), weights=w, ridge=[0, 1]
    )
    assert_same_fit(fit, normeq.fit(X, y, weights=w, ridge=[0, 1]), 1e-11)


def test_a_batch_and_chunks_of_unknown_size():
    X, y = problem(3, n=n)
    assert_same_fit(normeq.dask.fit(da.from_array(X, (2, 60, 1)), y), normeq.fit(X, y), 1e-11)
    lazy_X, lazy_y = da.from_array(X[0], 50), da.from_array(y[0], 50)
    fit = normeq.dask.fit(lazy_X[lazy_y > 1], lazy_y[lazy_y > 1])
    assert_same_fit(fit, normeq.fit(X[0, y[0] > 1], y[0, y[0] > 1]), 1e-11)


@pytest.mark.parametrize("partitions", [4, 7])
def test_frames_in_any_partitions(partitions):
    X, y = problem(n=n)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(y=y, g=CODES).astype({"a": "Float64"})
    table.loc[5, "a"] = X[5, 0] = np.nan
    frame, other = dd.from_pandas(table, 4), dd.from_pandas(table, partitions)
    fit = normeq.dask.fit(frame[["a", "b"]], other["y"], missing="drop", cov=Cluster(other["g"]))
    assert_close(fit.cov, normeq.fit(X, y, missing="drop", cov=Cluster(CODES)).cov, 1e-11)


@pytest.mark.parametrize(
    "cov",
    [
        "HC1",
        "HC3",
        Cluster(CODES),
        NeweyWest(0),
        NeweyWest(9),
        NeweyWest(3, np.arange(n) * 7 % 90 - 20),
    ],
)
@pytest.mark.parametrize("closeness", [1, 1e-8])
def test_robust_errors_from_a_second_pass(cov, closeness):
    X, y = problem(n=n, targets=(2,))
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    y[::3, 0] = y[20:60, 1] = np.nan
    fit = normeq.dask.fit(da.from_array(X, 16), y, missing="drop", cov=cov)
    expected = normeq.fit(X, y, missing="drop", cov=cov).infer()
    np.testing.assert_allclose(fit.infer().stderr, expected.stderr, rtol=1e-9)
    np.testing.assert_allclose(fit.infer().lower, expected.lower, rtol=1e-9)


def test_errors_name_the_cause_and_load_nothing():
    X, y = problem(n=n)
    poisoned = da.from_array(X).map_blocks(lambda block: 1 / 0, dtype=float, meta=X[:0])
    with pytest.raises(TypeError, match=r"Use normeq\.dask\.fit"):
        normeq.fit(poisoned, y)
    with pytest.raises(ValueError, match="X has 200 rows, but y has 199"):
        normeq.dask.fit(poisoned, y[1:])
    with pytest.raises(ValueError, match="lags is 3, but the closest two periods"):
        normeq.dask.fit(da.from_array(X, 50), y, cov=NeweyWest(3, 30 * np.arange(n)))
    shuffled = dd.from_pandas(pd.Series(y)[::-1], 2, sort=False)
    with pytest.raises(ValueError, match="different indexes"):
        normeq.dask.fit(dd.from_pandas(pd.DataFrame(X), 2), shuffled)


def test_a_cluster_moves_only_moments_and_survives_a_lost_worker(tmp_path):
    marker = tmp_path / "lost"

    def load(block, block_id):
        import os

        if block_id[0] == 11 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block + 0

    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings, silence_logs=100) as cluster, Client(cluster) as client:
        data = da.random.default_rng(0).normal(size=(400_000, 3), chunks=(20_000, 3))
        X, y = data[:, :2], data.sum(axis=1)
        fit = normeq.dask.fit(X, y, cov="HC1")
        moved = client.run(
            lambda dask_worker: sum(t["total"] for t in dask_worker.transfer_incoming_log)
        )
        assert_close(fit.cov, normeq.fit(*da.compute(X, y), cov="HC1").cov, 1e-11)
        survivor = normeq.dask.fit(X.map_blocks(load, dtype=float, meta=np.empty((0, 2))), y)
    assert marker.exists()
    assert_same_fit(survivor, fit, 1e-11)
    assert sum(moved.values()) < data.nbytes / 100
