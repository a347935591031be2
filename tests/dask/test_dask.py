"""`normeq.dask.fit` is `normeq.fit`, whatever the chunks."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import normeq
from normeq import Cluster, NeweyWest

from ..helpers import assert_close, assert_same_fit, problem, some_weights, traced_memory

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
        [Cluster(CODES), Cluster(np.arange(n) // 23)],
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


@pytest.mark.parametrize("cov", ["classical", "HC3", Cluster(CODES), NeweyWest(2)])
@pytest.mark.parametrize(
    ("batch", "weighted", "closeness"), [((), (), 1), ((2,), (3, 5), 1), ((), (), 1e-8)]
)
def test_targets_with_gaps_are_fitted_in_blocks(monkeypatch, cov, batch, weighted, closeness):
    monkeypatch.setattr("normeq._core.data.chunks._LEAST_BYTES", 1)
    rng = np.random.default_rng(0)
    X, y = problem(*batch, n=n, targets=(3, 5))
    X[..., 1] = X[..., 0] + closeness * X[..., 1]
    y[..., :2][rng.random(y[..., :2].shape) < 0.2] = np.nan
    w = rng.random((*batch, n, *weighted))
    lazy = da.from_array(y, (*batch, 130, 2, 2))
    fit = normeq.dask.fit(X, lazy, weights=w, missing="drop", cov=cov)
    expected = normeq.fit(X, y, weights=w, missing="drop", cov=cov)
    np.testing.assert_array_equal(fit.n_obs, expected.n_obs)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-9)
    np.testing.assert_allclose(fit.infer().stderr, expected.infer().stderr, rtol=1e-9)


def test_a_cube_with_gaps_is_never_whole_in_memory(monkeypatch):
    monkeypatch.setattr("normeq._core.data.chunks._LEAST_BYTES", 1)
    values = da.random.default_rng(0).normal(size=(2000, 50, 40), chunks=(2000, 5, 8))
    cube = da.where(values > 2, np.nan, values)
    with traced_memory() as memory, dask.config.set(scheduler="synchronous"):
        normeq.dask.fit(np.arange(2000.0), cube, missing="drop")
    assert memory.peak < cube.nbytes / 3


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


@pytest.fixture
def table():
    X, y = problem(n=n)
    spare = dict.fromkeys("cdefhi", y)  # Unread columns make dask join Parquet files.
    columns = {"y": y, "w": 1.0 + CODES, "g": CODES}
    return pd.DataFrame(X, columns=["a", "b"]).assign(**columns, **spare)


def clustered(fit, X, y, w, g):
    return fit(X, y, weights=w, cov=Cluster(g)).cov


def columns_of(frame):
    return [frame[["a", "b"]], frame["y"], frame["w"], frame["g"]]


@pytest.mark.parametrize("odd", range(4))
@pytest.mark.parametrize("odd_is_lazy", [False, True])
def test_lazy_and_pandas_arguments_must_share_their_index(table, odd, odd_is_lazy):
    def fitted(other):
        rest = table if odd_is_lazy else dd.from_pandas(table, 4)
        other = dd.from_pandas(other, 3, sort=False) if odd_is_lazy else other
        arguments = columns_of(rest)
        arguments[odd] = columns_of(other)[odd]
        return clustered(normeq.dask.fit, *arguments)

    assert_close(fitted(table), clustered(normeq.fit, *columns_of(table)), 1e-11)
    with pytest.raises(ValueError, match="different indexes"):
        fitted(table[::-1])


def test_the_advice_for_indexes_that_restart_works(table, tmp_path):
    dd.from_pandas(table, 5).to_parquet(tmp_path, write_index=False)
    X, expected = dd.read_parquet(tmp_path)[["a", "b"]], normeq.fit(table[["a", "b"]], table.y)
    for y, method in [(table.y, "to_numpy"), (dd.from_pandas(table.y, 3), "to_dask_array")]:
        with pytest.raises(ValueError, match=rf"\.{method}\(\) on y"):
            normeq.dask.fit(X, y)
        assert_same_fit(normeq.dask.fit(X, getattr(y, method)()), expected, 1e-11)


@pytest.mark.parametrize("source", ["one read", "many reads", "arrays", "lazy arrays"])
@pytest.mark.parametrize("least", [None, 3])
@pytest.mark.parametrize("options", [{}, {"calculate_divisions": True}, {"filesystem": "arrow"}])
def test_chosen_columns_of_parquet(table, tmp_path, source, least, options):
    dd.from_pandas(table, 6).to_parquet(tmp_path, write_index="calculate_divisions" in options)

    def kept(frame):
        return frame if least is None else frame[frame.g >= least]

    def read(columns=None):
        return kept(dd.read_parquet(tmp_path, columns=columns, **options))

    # Arrow's file system lists the files in any order.
    (X, *rest), expected = columns_of(read()), columns_of(read().compute())
    assert len(expected[0]) == len(kept(table))
    if source == "many reads":
        rest = [read(sorted({name, "g"}))[name] for name in "ywg"]
    elif source == "arrays":
        rest = [column.to_numpy() for column in expected[1:]]
    elif source == "lazy arrays":
        rest = [column.to_dask_array() for column in rest]
    assert_close(clustered(normeq.dask.fit, X, *rest), clustered(normeq.fit, *expected), 1e-11)


def test_columns_of_a_shuffled_frame_stay_together(table):
    frame = dd.from_pandas(table, 5).set_index("g")
    fit = normeq.dask.fit(frame[["a", "b"]], frame.y, cov=Cluster(frame.index))
    assert_close(fit.cov, normeq.fit(table[["a", "b"]], table.y, cov=Cluster(CODES)).cov, 1e-11)


def test_data_in_memory_keeps_its_names_and_storage(table):
    X = table[["a", "b"]].astype("f4").eval("total = a + b").assign(w=table.w)
    with pytest.warns(normeq.FitWarning, match="RANK_DEFICIENT"):
        fit = normeq.dask.fit(X, dd.from_pandas(table[["y", "g"]], 3))
    assert fit.aliased.tolist() == [[False, False, True, False]] * 2
    assert "total" in str(fit.select(0).summary())
    with pytest.raises(ValueError, match="y has the columns"):
        fit.score(X, table[["g", "y"]])
    lazy_X = da.from_array(table[["a"]].to_numpy(), 70)
    with pytest.raises(ValueError, match="y has the columns"):
        normeq.dask.fit(lazy_X, table[["y", "g"]]).score(table[["a"]], table[["g", "y"]])
    large = table[["a"]].assign(stamp=2**60 + 100 * np.arange(n))
    with pytest.warns(normeq.FitWarning):
        lazy, eager = (
            normeq.dask.fit(large, da.from_array(table.y.to_numpy(), 70)),
            normeq.fit(large, table.y),
        )
    assert lazy.status == eager.status != normeq.Status.OK


def test_a_design_in_memory_beside_any_lazy_argument():
    (X, y), w = problem(n=n, targets=(3,)), some_weights(n)
    expected = normeq.fit(X, y, weights=w)
    assert_same_fit(normeq.dask.fit(X, da.from_array(y, (n, 1)), weights=w), expected, 1e-11)
    assert_same_fit(normeq.dask.fit(X.tolist(), y, weights=da.from_array(w, 60)), expected, 1e-11)
    with pytest.raises(TypeError, match=r"use normeq\.fit"):
        normeq.dask.fit(X, y)
    with pytest.raises(TypeError, match="y is a dask Delayed"):
        normeq.dask.fit(X, da.from_array(y).to_delayed()[0, 0])


def test_chunked_data_arrays_are_checked_by_their_labels(table):
    xr = pytest.importorskip("xarray")
    y = xr.DataArray(table.y.rename_axis("time")).chunk(70)
    for X in (xr.DataArray(table[["a"]].rename_axis("time")), dd.from_pandas(table[["a"]], 3)):
        assert_same_fit(normeq.dask.fit(X, y), normeq.fit(table.a, table.y), 1e-11)
        with pytest.raises(ValueError, match="different indexes"):
            normeq.dask.fit(X, y[::-1])


@pytest.mark.parametrize("cov", ["classical", "HC1", "clusters", NeweyWest(3)])
def test_no_task_needs_the_rows_of_two_chunks(cov):
    """So a cluster need move only moments. Where tasks then run is its scheduler's own choice."""
    data = da.random.default_rng(0).normal(size=(400_000, 3), chunks=(20_000, 3))
    cov = Cluster((data[:, 0] > 0).astype(int)) if cov == "clusters" else cov
    merged_bytes = []

    def recording_scheduler(graph, keys, **_):
        chunks, sizes = {}, {}

        def record(key, result, graph, state, worker):
            inputs = state["dependencies"][key]
            chunks[key] = set().union(*(chunks.get(i, ()) for i in inputs)) or {key}
            sizes[key] = len(pickle.dumps(result))
            if len(chunks[key]) > 1:
                merged_bytes.extend(sizes[i] for i in inputs)

        return dask.get(graph, keys, callbacks=[(None, None, None, record, None)])

    with dask.config.set(scheduler=recording_scheduler):
        normeq.dask.fit(data[:, :2], data.sum(axis=1), cov=cov)
    assert len(merged_bytes) >= data.npartitions
    assert sum(merged_bytes) < data.nbytes / 100


def test_a_fit_on_a_cluster_survives_a_lost_worker(tmp_path):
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
        "dashboard_address": "127.0.0.1:0",  # None means port 8787, which may be taken.
    }
    with LocalCluster(**settings, silence_logs=100) as cluster, Client(cluster) as client:
        data = da.random.default_rng(0).normal(size=(400_000, 3), chunks=(20_000, 3))
        X, y = data[:, :2], data.sum(axis=1)
        fit = normeq.dask.fit(X, y, cov="HC1")
        assert_close(fit.cov, normeq.fit(*da.compute(X, y), cov="HC1").cov, 1e-11)
        survivor = normeq.dask.fit(X.map_blocks(load, dtype=float, meta=np.empty((0, 2))), y)
        client.wait_for_workers(2)  # The cluster must not close while the lost one restarts.
    assert marker.exists()
    assert_same_fit(survivor, fit, 1e-11)


@pytest.mark.parametrize("apart", [lambda y: y.compute(), lambda y: y.to_dask_array()])
def test_a_shuffled_frame_is_not_paired_with_another_computation_of_it(table, apart):
    frame = dd.from_pandas(table, 5).set_index("g")
    with pytest.raises(ValueError, match="shuffle"):
        normeq.dask.fit(frame[["a", "b"]], apart(frame.y))
    frame = frame.persist()
    fit = normeq.dask.fit(frame[["a", "b"]], apart(frame.y))
    assert_close(fit.coef, normeq.fit(table[["a", "b"]], table.y).coef, 1e-11)
