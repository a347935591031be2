"""A fit leaves its process as it found it."""

import normeq

from .helpers import assert_same_fit, problem


def test_results_do_not_depend_on_the_number_of_threads():
    from threadpoolctl import threadpool_info, threadpool_limits

    X, y = problem(n=200_000, k=70)
    before = threadpool_info()
    with threadpool_limits(1):
        alone = normeq.fit(X, y)
    assert_same_fit(normeq.fit(X, y), alone, 0)
    assert threadpool_info() == before
