"""Each tuned primitive against its generic form, which is its definition."""

import operator

import numpy as np
import pytest

import normeq
from normeq._backend import NUMPY, Backend, backend_of, tree_map
from normeq._backend.in_place import InPlaceExecution

from ..helpers import N, assert_close, assert_same_fit, problem, some_weights
from ..libraries import host

GENERIC = Backend(np)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def primitive(backend, name):
    """The function of this name, from whichever part of the back end has it."""
    parts = (backend.kernels, backend.execution, backend)
    return next(getattr(part, name) for part in parts if hasattr(type(part), name))


def products(batch, targets, n, k, weighted):
    w = np.abs(normal(batch, 1, n)) if weighted else None
    x, y = normal(batch, 1, n, k), normal(batch, targets, n)
    return "cross_products", (x, y, w, x[..., 0, :], y[..., 0])


def weighted_targets(k):
    """Each target has its own weights, and so its own copy of the design."""
    x, y = normal(2, 3, 400, k), normal(2, 3, 400)
    return "cross_products", (x, y, y**2, x[..., 0, :], y[..., 0])


def codes(*shape):
    """Integers below 9, of which 4 is never used."""
    return np.random.default_rng(shape).choice([0, 1, 2, 3, 5, 6, 7, 8], shape)


def grams(*shape):
    z = normal(*shape[:-1], 3 * shape[-1], shape[-1])
    return z.mT @ z


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *(products(2, 1, 30, k, weighted) for k in (3, 20, 130) for weighted in (False, True)),
        *(products(1, 70, 30, k, weighted) for k in (3, 20) for weighted in (False, True)),
        *(products(2, m, 900, 5, weighted) for m in (1, 4, 9) for weighted in (False, True)),
        *map(weighted_targets, (3, 20)),
        *(
            ("inverse_cholesky", (grams(*s),))
            for s in [(1, 1), (1, 40), (2, 99), (70, 3), (600, 16)]
        ),
        ("matvec", (normal(4, 5, 3), normal(4, 3))),
        ("matvec", (normal(1, 5, 30), normal(7, 30))),
        ("matvec", (np.asfortranarray(normal(70, 3, 3)), normal(70, 3))),
        *(("inner", (normal(4, k), normal(1, k))) for k in (0, 3, 40)),
        ("inner", (normal(3), normal(1, 3))),
        ("once", ((normal(3), normal(2, 1)),)),
        *(("gram", (normal(2, 50, k),)) for k in (1, 5, 70)),
        ("gram", (normal(3, 900, 4),)),
        ("diagonal", (normal(4, 3, 3),)),
        *(("deviations", (normal(2, 4, n, 3), normal(4, 3))) for n in (9, 2304, 2500)),
        *(("row_deviations", (normal(2, m, 9), normal(2, m))) for m in (3, 20)),
        ("power_of_two", (np.array([1e-30, 0.75, 1, 2, 3.99, 1e30]),)),
        ("blocks", (normal(2, 23, 3), 2, 4, 5)),
        ("columns_apart", (normal(4, 5, 3),)),
        *(("first_true", (normal(3, 40) > level,)) for level in (0, 2.2)),
        ("solve_identity", (np.eye(3)[None], normal(4, 3))),
        (
            "residual_products",
            (normal(2, 600, 3), normal(2, 600), normal(2, 600) ** 2, normal(2, 3)),
        ),
        ("t_tail", (np.array([0.5, 2, 9]), np.array([1.0, 8, 60]))),
        ("slice_along", (normal(2, 23, 3), -2, 4, 5)),
        *(
            ("segment_sum", (normal(3, n), codes(*lead, n), 9))
            for lead in [(), (3,)]
            for n in (0, 70)
        ),
        *(("present_rows", (normal(2, n, 3), normal(2, n) > 0)) for n in (5, 300)),
        *(("weighted_columns", (normal(2, 30, k), normal(2, 30))) for k in (3, 20)),
        *(("transformed", (np.asarray(normal(30, 3), order=o), normal(3, 2))) for o in "CF"),
        *(
            ("running_sums", (normal(2, n, 3), decay, backwards))
            for n in (1, 9, 23)
            for decay, backwards in (
                (None, False),
                (None, True),
                (np.tanh(normal(n, 3)) ** 2, False),
            )
        ),
    ],
)
def test_array_primitives(xp, name, args):
    expected = primitive(GENERIC, name)(*args)  # The tuned form may overwrite its arguments.
    tuned = xp.call(primitive(backend_of(xp.asarray(0.0)), name), *args)
    tree_map(lambda a, b: assert_close(a, b, xp.tol / 10), tuned, expected)


@pytest.mark.parametrize(("targets", "weightings"), [(1, 0), (1, 1), (2, 0), (2, 1), (2, 2)])
def test_the_products_of_rows_are_those_of_an_upper_triangle(xp, targets, weightings):
    x, y, w = normal(1, 3, 5, 4), normal(targets, 1, 5, 4), normal(weightings, 1, 5, 4)
    args = x, y, w if weightings else None, x[..., :1, :] / 2, y[..., :1, :] / 2
    found = xp.call(backend_of(xp.asarray(0.0)).kernels.row_products, *args)
    u, v, w = np.insert(x - args[3], 0, 1, axis=1), y - args[4], w if weightings else 1
    left, right = np.triu_indices(4)
    assert_close(found[0][:, :10, ...], w * u[:, left] * u[:, right], xp.tol / 10)
    assert_close(found[-1][:, -5:, ...], np.hstack([w * v * u, w * v * v]), xp.tol / 10)


@pytest.mark.parametrize(("count", "dtype"), [(300, int), (70_000, int), (2**22, np.int32)])
def test_codes_are_sorted_stably_with_those_out_of_range_last(xp, count, dtype):
    given = np.random.default_rng(0).choice([-1, 0, 2, 7, count - 1, count], 600).astype(dtype)
    order, sizes = backend_of(xp.asarray(0.0)).sort_codes(xp.asarray(given), count)
    known = np.where(given < 0, count, given)
    np.testing.assert_array_equal(host(order), np.argsort(known, kind="stable"))
    np.testing.assert_array_equal(host(sizes), np.bincount(known)[:count])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_take(xp, axis):
    values, places = xp.asarray(normal(9, 12)), np.array([3, 0, -1, 3])
    found = backend_of(values).take(values, xp.asarray(places), axis=axis)
    assert_close(found, host(values).take(places, axis), 0)


@pytest.mark.parametrize(("lead", "n"), [((1,), 40), ((1,), 20_000), ((3, 1), 20_000)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_products_with_the_table_of_two_codes(xp, lead, n, is_weighted):
    a, b, w = codes(*lead, n), codes(*lead, n + 1)[..., 1:] // 2, normal(*lead, n) ** 2
    w = w if is_weighted else None
    dummies = np.eye(9)[a], np.eye(5)[b]
    table = dummies[0].mT @ (dummies[1] if w is None else w[..., None] * dummies[1])
    given = tree_map(xp.asarray, ((a, b), w))
    products = backend_of(given[0][0]).cross_table(*given, (9, 5))
    for product, matrix in zip(products, (table, table.mT), strict=True):
        v = normal(*lead[:-1], 2, matrix.shape[-1])
        assert_close(xp.call(product, v), (matrix @ v[..., None])[..., 0], xp.tol)


@pytest.mark.only("numpy")
@pytest.mark.parametrize("has_small_products", [False, True])
@pytest.mark.parametrize(("batch", "targets", "k"), [(1, 1, 5), (3, 4, 2), (2, 9, 48)])
def test_cross_products_with_either_kind_of_blas(
    monkeypatch, has_small_products, batch, targets, k
):
    where = "normeq._backend.numpy.operations.has_small_products"
    monkeypatch.setattr(where, lambda: has_small_products)
    args = products(batch, targets, 900, k, weighted=False)[1]
    found, expected = (backend.kernels.cross_products(*args) for backend in (NUMPY, GENERIC))
    tree_map(lambda a, b: assert_close(a, b, 1e-13), found, expected)


@pytest.mark.parametrize(
    ("of_values", "of_codes"), [((), ()), ((3,), (1,)), ((1,), (3,)), ((3,), (3,))]
)
def test_gather_and_the_least_of_each_segment(xp, of_values, of_codes):
    backend, lead = backend_of(xp.asarray(0.0)), np.broadcast_shapes(of_values, of_codes)
    values, places = codes(*of_values, 40) * 3 - 7, codes(*of_codes, 40)[..., ::-1].copy()
    least = host(xp.call(backend.segment_min, values, places, 9))
    gathered = host(xp.call(backend.gather, values, places))
    for i in np.ndindex(lead):
        own, at = (np.broadcast_to(a, (*lead, 40))[i] for a in (values, places))
        empty = np.iinfo(least.dtype).max
        assert least[i].tolist() == [own[at == code].min(initial=empty) for code in range(9)]
        assert gathered[i].tolist() == own[at].tolist()


@pytest.mark.only("numpy")
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"ridge": 2.0}, {"fit_intercept": False, "min_obs": 5}])
def test_one_design_is_fitted_as_any_other(monkeypatch, targets, dtype, options):
    X, y = (a.astype(dtype) for a in problem(targets=targets))
    light = normeq.fit(X, y, **options)
    monkeypatch.setattr(NUMPY, "for_one_design", None)
    assert_same_fit(light, normeq.fit(X, y, **options), 1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("fits", [3, 70])
def test_an_indefinite_member_spoils_only_its_own_factor(xp, fits):
    gram = grams(fits, 3)
    gram[1] *= -1
    backend = backend_of(xp.asarray(0.0))
    factor = host(
        backend.execution.run(lambda xp, a: xp.kernels.inverse_cholesky(a), xp.asarray(gram))
    )
    assert np.flatnonzero(~np.isfinite(factor).all(axis=(1, 2))).tolist() == [1]


def test_map_fits_covers_uneven_tiles_and_keeps_shared_axes(xp):
    a, shared = xp.asarray(normal(7, 5, 2)), xp.asarray(normal(7, 1))
    tiled = backend_of(a).execution.map_fits(
        lambda pick: (pick(a) * 2, pick(shared)), (7, 5), (3, 2)
    )
    tree_map(lambda a, b: assert_close(a, b, 0), tiled, (a * 2, shared))


def test_map_fits_takes_its_tiles_in_any_order(monkeypatch):
    execution, a = InPlaceExecution(GENERIC), normal(7, 5)
    monkeypatch.setattr(execution, "each", lambda f, items: [f(i) for i in items[::-1]][::-1])
    assert_close(execution.map_fits(lambda pick: pick(a) * 2, (7, 5), (3, 2)), a * 2, 0)


@pytest.mark.parametrize("chosen", [[], [0], [4], [0, 2, 3, 5, 6], [*range(7)]])
def test_recompute_replaces_the_chosen_positions(xp, chosen):
    new, flags = normal(2, 7), np.isin(np.arange(14).reshape(2, 7), chosen)
    given = xp.asarray(new)
    backend, added = backend_of(given), xp.asarray(new * 3 * flags[0])
    result = backend.execution.recompute(
        xp.asarray(flags), lambda pick, old: old + pick(added), given * 2, 1, 2
    )
    assert_close(result, xp.stored(new) * np.where(flags[0], 5, 2), 1e-6)


@pytest.mark.parametrize("count", [1, 7, 100])
def test_folds_count_each_term_once(xp, count):
    terms = xp.asarray(np.arange(1.0, count + 1))
    backend = backend_of(terms)

    def step(first, size, repeated):
        run = backend.slice_along(terms, 0, first, size)
        if repeated is not None:
            run = backend.where(backend.indices(size, run) < repeated, 0.0, run)
        return backend.sum(run)

    assert (
        host(backend.execution.fold_blocks(step, operator.add, count, 3)) == count * (count + 1) / 2
    )
    assert host(backend.reduce(operator.add, terms, 0)) == count * (count + 1) / 2


@pytest.mark.only("jax")
@pytest.mark.parametrize(
    "options", [{"fit_intercept": False, "rank_tol": 1e-3}, {"ridge": np.array([1.0, 9])}]
)
def test_solving_entry_by_entry_changes_nothing(xp, options):
    X, y = problem(600, targets=(2,))
    w = some_weights(600, N)
    assert_same_fit(
        xp.fit(X, y, weights=w, **options), normeq.fit(X, y, weights=w, **options), xp.tol
    )


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_a_long_reduction_keeps_nan(xp, name, axis):
    values = normal(100, 400)
    values[7, 300] = np.nan
    array = xp.asarray(values)
    found = getattr(backend_of(array), name)(array, axis=axis)
    assert_close(found, getattr(values, name)(axis), xp.tol)
