"""`lstsq` against NumPy's, and against exact arithmetic where that is the better reference."""

import pickle

import numpy as np
import pytest

import normeq
from normeq import Status

from ..helpers import assert_close
from ..libraries import host
from ..oracle import ExactFit


def draw(*shape, is_complex=False, seed=0):
    """Small integers, so that products are exact and a low rank is exactly that."""
    parts = np.random.default_rng([seed, *shape]).integers(-9, 10, (2, *shape)).astype(float)
    return parts[0] + 1j * parts[1] if is_complex else parts[0]


def assert_is_numpys(xp, found, A, b):
    solution, _, rank, _ = np.linalg.lstsq(A, b)
    assert_close(found.solution, solution, 10 * xp.tol)
    rss, total = (np.sum(abs(a) ** 2, axis=0) for a in (b - A @ solution, b))
    assert host(found.rss).dtype == xp.dtype
    np.testing.assert_allclose(host(found.rss), rss, rtol=0, atol=xp.tol * np.max(total, initial=0))
    assert host(found.rank) == rank
    assert host(found.status).tolist() == np.zeros(b.shape[1:]).tolist()


@pytest.mark.parametrize(("n", "k", "rank"), [(20, 3, 3), (20, 5, 2), (3, 5, 3), (9, 70, 4)])
@pytest.mark.parametrize("is_complex", [False, True])
def test_the_solution_is_numpys_on_tall_wide_and_singular_input(xp, n, k, rank, is_complex):
    A = draw(n, rank, is_complex=is_complex) @ draw(rank, k, is_complex=is_complex)
    b = draw(n, 2, is_complex=is_complex, seed=1)
    assert_is_numpys(xp, xp.call(normeq.lstsq, A, b), A, b)


@pytest.mark.parametrize(("complex_a", "complex_b"), [(False, False), (False, True), (True, False)])
def test_a_vector_beside_a_matrix_of_either_kind(xp, complex_a, complex_b):
    A, b = draw(20, 3, is_complex=complex_a), draw(20, is_complex=complex_b)
    assert_is_numpys(xp, xp.call(normeq.lstsq, A, b), A, b)


@pytest.mark.only("numpy", "strict", "torch")
@pytest.mark.parametrize("shape", [(3, 20), (3, 20, 2), (1, 20, 2), (20,)])
@pytest.mark.parametrize("is_complex", [False, True])
def test_a_batch_is_solved_member_by_member(xp, shape, is_complex):
    A, b = draw(3, 20, 4, is_complex=is_complex), draw(*shape, is_complex=True)
    A[1, :, 2] = A[1, :, 0]
    found = xp.call(normeq.lstsq, A, b)
    for i, each in enumerate(np.broadcast_to(b, (3, 20, *shape[2:]))):
        member = normeq.LeastSquares(*(host(a)[i] for a in (*found, found.status)))
        assert_is_numpys(xp, member, A[i], each)


@pytest.mark.only("numpy", "strict", "torch")
@pytest.mark.parametrize(("n", "k", "m"), [(0, 3, 2), (4, 0, 2), (4, 3, 0), (0, 0, 0)])
@pytest.mark.parametrize("is_complex", [False, True])
def test_empty_input_gives_numpys_answer(xp, n, k, m, is_complex):
    A, b = draw(n, k, is_complex=is_complex), draw(n, m, is_complex=True)
    assert_is_numpys(xp, xp.call(normeq.lstsq, A, b), A, b)


def test_the_result_is_a_triple_with_a_status():
    found = normeq.lstsq([[1, 0], [0, 2], [0, 0]], [3, 4j, 5])
    solution, rss, rank = pickle.loads(pickle.dumps(found))
    assert (*solution, rss, rank, found.status) == pytest.approx((3, 2j, 25, 2, Status.OK), 1e-14)
    assert (len(found), found[0] is found.solution, found[1:]) == (3, True, (rss, 2))
    assert isinstance(rss, float)


def test_the_rank_does_not_depend_on_units():
    A, b = draw(20, 3) * [2.0**-40, 1, 2.0**40], draw(20)
    found = normeq.lstsq(A, b)
    assert (found.rank, np.linalg.lstsq(A, b)[2]) == (3, 2)
    expected = ExactFit(A, b, np.ones(20), fit_intercept=False).coef
    np.testing.assert_allclose(found.solution, expected, rtol=1e-11)


@pytest.mark.parametrize(("rcond", "rank"), [(None, 2), (-1, 2), (0, 2), (1e-8, 2), (1e-4, 1)])
def test_a_positive_rcond_is_a_tolerance_for_the_rank(rcond, rank):
    A = draw(20, 2) @ [[1, 1], [0, 1e-6]]
    assert normeq.lstsq(A, draw(20), rcond).rank == rank


def test_a_value_that_is_not_finite_fails_its_own_column_of_b():
    A, b = draw(20, 3), draw(20, 2, is_complex=True)
    b[4, 1] = complex(1, np.nan)
    with pytest.warns(normeq.FitWarning, match=r"result.status.* NaN or infinity\.$") as caught:
        found = normeq.lstsq(A, b)
    assert [warning.filename for warning in caught] == [__file__]
    assert (found.status.tolist(), found.rank) == ([Status.OK, Status.NONFINITE], 3)
    assert np.isnan(found.solution).tolist() == [[False, True]] * 3


def test_a_masked_row_is_absent():
    A, b = np.ma.array(draw(20, 3, is_complex=True)), draw(20)
    A[7, 1] = np.ma.masked
    expected = np.linalg.lstsq(np.delete(A.data, 7, 0), np.delete(b, 7))[0]
    assert_close(normeq.lstsq(A, b).solution, expected, 1e-11)


@pytest.mark.parametrize(
    ("A", "b", "rcond", "message"),
    [
        ([1, 2], [1, 2], None, r"pass A\[:, None\]"),
        (np.ones((3, 2)), np.ones(2), None, r"b must have shape \(3,\)"),
        (np.ones((3, 2)), 1.0, None, "b must have shape"),
        (np.ones((3, 2)), np.ones((4, 3, 1)), None, "leading axis of size 1"),
        (np.ones((3, 2)), ["a", "b", "c"], None, "b holds text"),
        (np.ones((3, 2)), np.ones(3), 2.0, "rcond .* must be below 1"),
        (np.ones((3, 2)), np.ones(3), np.nan, "rcond .* must be below 1"),
    ],
)
def test_bad_arguments_are_named(A, b, rcond, message):
    with pytest.raises((TypeError, ValueError), match=message):
        normeq.lstsq(A, b, rcond)
