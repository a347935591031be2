"""Each tuned primitive against its generic form, which is its definition."""

import operator

import numpy as np
import pytest

import normeq
from normeq._backend import Backend, backend_of, tree_map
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
        ("diagonal", (normal(4, 3, 3),)),
        ("deviations", (normal(2, 4, 9, 3), normal(4, 3))),
        *(("row_deviations", (normal(2, m, 9), normal(2, m))) for m in (3, 20)),
        ("power_of_two", (np.array([1e-30, 0.75, 1, 2, 3.99, 1e30]),)),
        ("blocks", (normal(2, 23, 3), 2, 4, 5)),
        ("columns_apart", (normal(4, 5, 3),)),
        *(("first_true", (normal(3, 40) > level,)) for level in (0, 2.2)),
        *(("sort_codes", (np.array([2, -1, 0, n, 2, 7, 0]), n)) for n in (300, 70_000)),
        ("solve_identity", (np.eye(3)[None], normal(4, 3))),
        (
            "residual_products",
            (normal(2, 600, 3), normal(2, 600), normal(2, 600) ** 2, normal(2, 3)),
        ),
        ("t_tail", (np.array([0.5, 2, 9]), np.array([1.0, 8, 60]))),
        ("slice_along", (normal(2, 23, 3), -2, 4, 5)),
    ],
)
def test_array_primitives(xp, name, args):
    tuned = xp.call(primitive(backend_of(xp.asarray(0.0)), name), *args)
    expected = primitive(GENERIC, name)(*args)
    tree_map(lambda a, b: assert_close(a, b, xp.tol / 10), tuned, expected)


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
