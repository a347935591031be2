"""What is particular to PyTorch."""

import numpy as np
import pytest

import normeq

from ..helpers import assert_close, problem

torch = pytest.importorskip("torch")  # Asking for the back end without it has already failed.
pytestmark = pytest.mark.only("torch")


def results(X, y):
    X = X.clone().requires_grad_()
    fit = normeq.fit(X, y)
    predicted = fit.predict(X)
    return X, (fit.coef, fit.sigma, predicted), (predicted**2).sum()


@pytest.mark.parametrize("shortcut", ["autocast", "flag"])
def test_shortened_products_do_not_reach_a_fit(xp, shortcut, request):
    X, y = (xp.asarray(a.astype(np.float32)) for a in problem(n=500, k=40))
    X64, expected, loss64 = results(X.double(), y.double())
    if shortcut == "flag":
        request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
        torch.set_float32_matmul_precision("medium")  # bfloat16 on a CPU, and TF32 on a GPU.
    with torch.autocast(X.device.type, enabled=shortcut == "autocast"):
        X32, found, loss32 = results(X, y)
    gradients = torch.autograd.grad([loss32, loss64], [X32, X64])
    for ours, exact in [*zip(found, expected, strict=True), gradients]:
        assert ours.dtype == torch.float32
        assert_close(ours, exact, 1e-4)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
def test_forward_mode(xp):
    from torch.autograd import forward_ad

    X, y = map(xp.asarray, problem())
    with forward_ad.dual_level():
        coef, change = forward_ad.unpack_dual(normeq.fit(X, forward_ad.make_dual(y, y)).coef)
    assert_close(change, coef, 1e-12)  # Slopes are linear in y.
