"""A fit inside JAX's transforms, exported, and on several devices."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import normeq

from ..helpers import B, N, assert_close, assert_same_fit, problem, some_weights

jax = pytest.importorskip("jax")  # Asking for the back end without it has already failed.
pytestmark = pytest.mark.only("jax")


def loss(X, y, w):
    fit = normeq.fit(X, y, weights=w)
    return (fit.predict(X) ** 2).sum() + fit.sigma.sum()


@pytest.mark.essential
def test_a_fit_passes_in_and_out_of_jit_and_vmap(xp):
    X, y = problem(B)
    X[1, :, 1] = X[1, :, 0]
    expected = xp.fit(X, y)
    fit = xp.call(jax.jit(jax.vmap(normeq.fit)), X, y)
    assert_same_fit(fit, expected, xp.tol)
    predicted = xp.call(jax.vmap(normeq.Fit.predict), fit, X)
    assert_close(predicted, xp.call(expected.predict, X), xp.tol)
    with pytest.raises(TypeError, match="check it outside"):
        jax.jit(normeq.Fit.check)(fit)


@pytest.mark.float64
@pytest.mark.parametrize(("window", "halflife"), [(7, None), (600, None), (None, 40.0)])
def test_a_long_series_is_fitted_in_tiles_that_each_sum_their_own_runs(xp, window, halflife):
    (X, y), w = problem(n=70_003), some_weights(70_003)
    X[30_000:60_000, 1] = X[30_000:60_000, 0] + X[30_000:60_000, 1] / 2**14  # For double-double.
    options = {"window": window, "halflife": halflife}
    found = xp.call(lambda X, y, w: normeq.fit_rolling(X, y, weights=w, **options), X, y, w)
    expected = normeq.fit_rolling(X, y, weights=w, **options)
    np.testing.assert_array_equal(found.status, expected.status)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), rtol=0, atol=1e-9)
    np.testing.assert_allclose(found.sigma, expected.sigma, rtol=1e-9, atol=1e-12)


def test_vmap_of_groups_in_float32_has_the_values_and_derivatives_of_a_loop(xp):
    X, y = (xp.asarray(a.astype(np.float32)) for a in problem(B))

    def loss(X, y):
        return (normeq.fit_groups(X, y, np.arange(N) % 2, n_groups=2).coef ** 2).sum()

    found = jax.jit(jax.grad(lambda X: jax.vmap(loss)(X, y).sum()))(X)
    assert_close(found, np.stack(list(map(jax.jit(jax.grad(loss)), X, y))), 1e-5)


def test_nested_vmaps_over_targets_and_ridges(xp):
    X, y = problem(targets=(B,))
    ridge = np.array([0.1, 5.0])
    over_y = jax.vmap(lambda y, ridge: normeq.fit(X, y, ridge=ridge), (1, None))
    fit = xp.call(jax.vmap(over_y, (None, 0)), y, ridge)
    assert_same_fit(fit, normeq.fit(X, y, ridge=ridge), xp.tol)


def test_under_vmap_and_grad_double_double_runs_only_when_needed(xp, monkeypatch):
    from normeq._core.solve import solver

    calls, original = [], solver.double_double_sums

    def spy(backend, rows):
        jax.debug.callback(lambda: calls.append(1))
        return original(backend, rows)

    monkeypatch.setattr(solver, "double_double_sums", spy)
    X, y = problem(B, n=N + 1)  # A shape that nothing else has compiled.
    gradients = jax.jit(jax.vmap(jax.grad(lambda X, y: normeq.lstsq(X, y).solution[0])))
    jax.block_until_ready(xp.call(gradients, X, y))
    jax.effects_barrier()
    assert not calls
    X[1, :, 1] = X[1, :, 0]
    jax.block_until_ready(xp.call(gradients, X, y))
    jax.effects_barrier()
    assert calls == [1]


@pytest.mark.float64
def test_second_derivatives_through_scan_and_vmap_match_plain_algebra(xp):
    X, y = problem(B, 2)

    def textbook(X, y):
        design = jax.numpy.insert(X, 0, 1, axis=1)
        return jax.numpy.linalg.solve(design.T @ design, design.T @ y)[1:]

    def curvature(slopes):
        def function(power):
            def step(total, data):
                return total + (jax.vmap(slopes)(abs(data[0]) ** power, data[1]) ** 2).sum(), None

            return jax.lax.scan(step, 0.0, (X, y))[0]

        return jax.jit(jax.grad(jax.grad(function)))(1.5)

    assert_close(curvature(lambda X, y: normeq.fit(X, y).coef), curvature(textbook), 1e-9)


def test_healthy_data_passes_the_strictest_settings(xp):
    data = [xp.asarray(a.astype(np.float32)) for a in (*problem(B), some_weights(B, N))]
    with (
        jax.debug_nans(),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.transfer_guard("disallow"),
    ):
        value, gradients = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(*data)
        eager = loss(*data)
    assert_close(value, eager, 1e-5)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize(("k", "weighted"), [(11, False), (12, False), (11, True)])
def test_a_tall_fit_sets_aside_no_copy_of_x(xp, k, weighted):
    X, y = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((4_000_003, k), (4_000_003,)))
    with jax.default_device(jax.devices("cpu")[0]):
        program = jax.jit(normeq.fit).lower(X, y, weights=y if weighted else None).compile()
    assert program.memory_analysis().temp_size_in_bytes < X.size * X.dtype.itemsize / 2


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="It cannot prune the state of a loop.")
def test_results_that_are_not_read_are_not_stored():
    X, y = (jax.ShapeDtypeStruct(s, float) for s in ((100_000, 64, 4), (100_000, 64)))
    X, y = jax.eval_shape(lambda *a: a, X, y)  # In the widest type that there is.
    with jax.default_device(jax.devices("cpu")[0]):
        code = jax.jit(lambda X, y: normeq.fit(X, y).coef).lower(X, y).compile().as_text()
    assert "[100000,4]" in code
    assert not re.search(r"\[100000,(1,)?4,4\]", code)  # The factor.


def test_a_first_fit_makes_no_other_function_trace_again():
    program = """
import jax, normeq
traces, x = [], jax.numpy.arange(6.0)
function = jax.jit(lambda a: traces.append(a))
function(x)
jax.jit(lambda y: normeq.fit(x, y, precision="fast").coef)(x)
function(x)
assert len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def everything(X, y):
    fit = normeq.fit(X, y)
    return fit.coef, fit.status, fit.infer().pvalue, fit.predict(X), fit.score(X, y).mse


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "function"),
    [
        ("b, 20, 2", "b, 20", everything),
        ("20, 2", "20, b", everything),
        ("b, 20, 2", "b, 20", jax.vmap(lambda X, y: tuple(normeq.lstsq(X, y)))),
        (
            "b, 20, 2",
            "b, 20",
            jax.grad(lambda X, y: normeq.fit(X, y, ridge=1.0).coef.sum(), (0, 1)),
        ),
    ],
    ids=["batch", "targets", "vmap", "grad"],
)
def test_an_exported_program_takes_any_number_of_fits(xp, x_shape, y_shape, function):
    scope = jax.export.SymbolicScope()
    shapes = (jax.export.symbolic_shape(s, scope=scope) for s in (x_shape, y_shape))
    exported = jax.export.export(jax.jit(function))(
        *(jax.ShapeDtypeStruct(shape, xp.dtype) for shape in shapes)
    )
    restored = jax.export.deserialize(exported.serialize())
    X, y = problem(B) if "b" in x_shape else problem(targets=(B,))
    X[(1,) * (X.ndim - 2)][:, 1] = X[(1,) * (X.ndim - 2)][:, 0]
    for found, expected in zip(xp.call(restored.call, X, y), xp.call(function, X, y), strict=True):
        assert_close(found, expected, 10 * xp.tol)


def test_symbolic_rows_and_a_serialised_fit_are_refused_with_the_reason(xp):
    X = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), xp.dtype)
    with pytest.raises(ValueError, match="Pad the rows"):
        jax.export.export(jax.jit(normeq.fit))(X, X)
    X = jax.ShapeDtypeStruct((N,), xp.dtype)
    exported = jax.export.export(jax.jit(lambda X: normeq.fit(X, X, precision="fast")))(X)
    with pytest.raises(TypeError, match=r"return arrays, such as fit\.coef"):
        exported.serialize()


def test_lstsq_has_the_derivatives_of_jaxs_own_on_complex_input(xp):
    A, b = (xp.asarray(a + 1j * a[::-1] ** 2) for a in problem(B, targets=(2,)))

    def gradient(lstsq):
        def loss(A, b):
            solution, rss, *_ = jax.vmap(lstsq)(A, b)
            return (abs(solution + 1j) ** 2).sum() + rss.sum()

        return jax.jit(jax.grad(loss, (0, 1)))(A, b)

    for ours, theirs in zip(*map(gradient, (normeq.lstsq, jax.numpy.linalg.lstsq)), strict=True):
        assert_close(ours, theirs, 10 * xp.tol)


def sharded(axis_type, *arrays):
    mesh = jax.make_mesh((4,), ("d",), (axis_type,), devices=jax.devices("cpu"))
    return mesh, jax.device_put(arrays, jax.NamedSharding(mesh, jax.P("d")))


@pytest.mark.parametrize("mode", ["Auto", "Explicit"])
@pytest.mark.parametrize(("batch", "n", "k"), [((), 40_004, 3), ((2_004,), 300, 2)])
@pytest.mark.float64
def test_sharded_data_gives_the_same_fit_and_is_not_gathered(mode, batch, n, k):
    X, y = problem(*batch, n=n, k=k)
    X[..., 1] = X[..., 0] + 1e-6 * X[..., 1]
    w = some_weights(*batch, n) if mode == "Auto" else None
    _, data = sharded(jax.sharding.AxisType[mode], X, y, w)
    function = jax.jit(lambda X, y, w: normeq.fit(X, y, weights=w)).lower(*data).compile()
    assert_same_fit(function(*data), normeq.fit(X, y, weights=w), 1e-9)
    moved = re.findall(
        r"= (.*) (?:all-gather|all-to-all|all-reduce|collective-permute)\(", function.as_text()
    )
    sizes = [
        np.prod(json.loads(shape)) for kind in moved for shape in re.findall(r"\[[\d,]*\]", kind)
    ]
    assert 0 < max(sizes) < y.size / 40


def test_a_fit_and_its_gradient_work_inside_shard_map(xp):
    X, y = map(xp.stored, problem(4_400, n=30))
    X[7, :, 1] = X[7, :, 0] + 1e-3 * X[7, :, 1]
    mesh, data = sharded(jax.sharding.AxisType.Auto, X, y)
    slopes = jax.shard_map(
        lambda *a: normeq.fit(*a).coef, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d")
    )
    coef, change = jax.jit(lambda X, y: jax.jvp(lambda y: slopes(X, y), (y,), (y,)))(*data)
    assert_close(coef, normeq.fit(X, y).coef, xp.tol)
    assert_close(change, coef, 100 * xp.tol)  # Slopes are linear in y.


def test_results_stay_on_the_device_of_the_input(xp):
    device = jax.devices("cpu")[2]
    X, y = problem()
    fit = normeq.fit(jax.device_put(xp.stored(X), device), y)
    assert {a.device for a in (*jax.tree.leaves(fit), fit.rank, fit.predict(X))} == {device}
