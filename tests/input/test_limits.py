"""A size beyond its limit is refused before anything is allocated, and real sizes are not."""

import subprocess
import sys

import numpy as np
import pytest

import normeq
from normeq import Cluster, NeweyWest, Status
from normeq._api import fit as _fit
from normeq._backend import NUMPY, leaves
from normeq._input.limits import result_bytes
from normeq._input.shapes import Expected, read_data, read_new_rows

from ..helpers import N, assert_close, problem, traced_memory
from ..libraries import host

OVERSIZE = {
    "fit_groups(A(1000, 1), A(1000), 900_000 + np.arange(1000) % 5)": "np.unique",
    "fit_groups(A(1000, 50), A(1000), 202_401 + np.arange(1000) % 12)": "np.unique",
    "fit_groups(A(10**6), A(10**6), 20_240_101 + np.arange(10**6) % 28)": "np.unique",
    "fit_groups(A(10), A(10), [0] * 9 + [2**62])": "np.unique",
    "fit_groups(A(10), A(10), [0] * 10, n_groups=10**8)": "limit on n_groups",
    "fit_groups(A(10), A(10), [0] * 10, n_groups=10**30)": "limit on n_groups",
    "fit_groups(A(10, 500), A(10), [0] * 10, n_groups=10**6)": "64 GB",
    "fit(A(1000, 50), A(1000), ridge=A(10**6))": "coarser grid",
    "fit(A(1000, 1000), A(1000), ridge=A(10**4))": "64 GB",
    "fit(A(200, 10**5), A(200))": "positive ridge",
    "fit(A(200, 10**5), A(200), ridge=[0, 1])": "positive ridge",
    "fit(A(20_000, 10**5), A(20_000), ridge=1.0)": "10,000 rows",
    "fit_groups(A(200, 10**5), A(200), [0] * 200, ridge=1.0)": "normeq.fit takes",
    "fit(A(1000, 100), A(1000), ridge=PerFit(A(10**6)))": "64 GB",
    "fit(A(20, 2), A(20), ridge=LeaveOneOut(A(10**6)))": "coarser grid",
    "fit_rolling(A(10**6, 2), A(10**6), None, ridge=LeaveOneOut([1]))": "shorter window",
    "fit(A(10**5, 1, 20, 2), A(1, 10**5, 20))": "broadcast",
    "fit(A(20, 1000), A(20, 10**5), cov='HC1')": "64 GB",
    "fit(A(20, 1000), A(20, 10**5) * np.nan, missing='drop')": "64 GB",
    "fit(A(20), A(20), cov=NeweyWest(2**63))": "fewer lags",
    "fit(np.arange(3), A(3, 10**5)).predict(A(10**6))": "64 GB",
    "fit_rolling(A(10**6, 200), A(10**6), 250)": "64 GB",
    "fit_rolling(A(10**6, 2), A(10**6), None, cov='HC1')": "shorter window",
    "fit_rolling(A(10**6, 2), A(10**6), 10**5, cov=NeweyWest(1))": "shorter window",
    "moments(A(20, 1000), A(20, 10**5), missing='drop')": "64 GB",
    "moments(A(3), A(3)).fit(ridge=A(10**6))": "coarser grid",
    "moments(A(3), A(3, 10**5)).fit(ridge=A(10**5))": "64 GB",
    "explain(A(10**8, 3), A(10**8))": "Explain a sample",
    "explain(A(10, 5000), A(10))": "Explain a sample",
}
UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
import numpy as np
from normeq import *
A = lambda *shape: np.broadcast_to(1.0, shape)
for call in sys.argv[1:]:
    try:
        eval(call)
    except ValueError as error:
        print(error)
    else:
        print("It was accepted.")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_AS.")
def test_oversize_requests_are_refused_before_they_allocate_with_the_remedy():
    command = [sys.executable, "-c", UNDER_A_CAP, *OVERSIZE]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    for (call, remedy), line in zip(OVERSIZE.items(), result.stdout.splitlines(), strict=True):
        assert remedy in line, call


def ones(*shape):
    return np.broadcast_to(1.0, shape)


class Accepted(Exception):
    """The checks were passed, and the work would begin."""


@pytest.mark.parametrize(
    "call",
    [
        lambda: normeq.fit_groups(ones(5 * 10**6, 10), ones(5 * 10**6), np.arange(5 * 10**6)),
        lambda: normeq.fit_groups(ones(10**5, 5), ones(10**5), 50 * np.arange(10**5)),
        lambda: normeq.fit_groups(ones(10, 5), ones(10), 93_000 + np.arange(10)),
        lambda: normeq.fit_groups(ones(10, 5), ones(10), 900_000 + np.arange(10), n_groups=10**7),
        lambda: normeq.fit_rolling(ones(10**7, 20), ones(10**7), None),
        lambda: normeq.fit_rolling(ones(10**7, 5), ones(10**7), 250, cov="HC1"),
        lambda: normeq.fit_rolling(ones(10**5, 5), ones(10**5), None, cov="HC1"),
        lambda: normeq.fit(ones(10**5, 50, 20), ones(10**5, 50), ridge=ones(100)),
        lambda: normeq.fit(ones(50, 1000), ones(50, 10**6)),
        lambda: normeq.fit(ones(200, 10**7), ones(200), ridge=1.0),
        lambda: normeq.fit(ones(200, 10**7), ones(200), singular="minimum_norm"),
    ],
)
def test_real_sizes_are_accepted(call, monkeypatch):
    def stop(*args):
        raise Accepted

    for name in ("regression", "grouped"):
        monkeypatch.setattr(_fit, name, stop)
    with pytest.raises(Accepted):
        call()


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("k", [1, 10])
def test_the_estimate_of_a_result_is_near_its_size(cov, k):
    fit = normeq.fit(*problem(30, k=k, targets=(4,)), cov=cov)
    estimate = result_bytes(NUMPY, np.float64, k, (30, 4), (30, 1), is_robust=cov == "HC1")
    assert 0.7 < estimate / sum(a.nbytes for a in leaves(fit._fitted)) < 1.4


def test_numbers_beyond_the_data_change_nothing(xp):
    X, y = problem()
    expanding = xp.call(normeq.fit_rolling, X, y, None, min_obs=5)
    assert_close(xp.call(normeq.fit_rolling, X, y, 10**30, min_obs=5).coef, expanding.coef, 0)
    assert (host(xp.call(normeq.fit_rolling, X, y, 10**30).status) == Status.TOO_FEW_ROWS).all()
    codes = np.arange(N) % 4
    bounded, plain = (xp.fit(X, y, cov=Cluster(codes, n)) for n in (10**30, None))
    assert_close(bounded.infer().stderr, plain.infer().stderr, 0)


def test_lags_must_fit_the_integers_of_the_library(xp):
    with pytest.raises(ValueError, match="fewer lags"):
        xp.fit(*problem(), cov=NeweyWest(2 ** (63 if xp.has_float64 else 31) - 1))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reading_the_data_makes_nothing_of_its_size(dtype):
    X, Y = np.ones((200_000, 20), dtype), np.ones((200_000, 20), dtype)
    fitted = Expected(np.ones(1), (), 1, (), None)
    with traced_memory() as memory:
        read_data(X, Y, None, "drop")
        read_data(X, Y, Y, "propagate")
        read_new_rows(X.ravel(), fitted)
    assert memory.peak < X.nbytes / 100
