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


def test_torch_compile_calls_a_fit_as_it_is(xp):
    """What it traces it cuts up at every branch, which takes 50 times as long."""
    graphs, (X, y) = [], map(xp.asarray, problem(3))

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def function(X, y):
        fit = normeq.fit(2 * X, y)
        return fit.coef, fit.infer().pvalue, fit.predict(X), normeq.lstsq(X, y).solution

    compiled = torch.compile(function, backend=backend)
    for found, expected in zip(compiled(X, y), function(X, y), strict=True):
        assert_close(found, expected, 0)
    operations = [node for g in graphs for node in g.graph.nodes if node.op.startswith("call")]
    assert len(operations) == 1  # The caller's own `2 * X`.


def test_func_vmap_is_told_to_use_a_batch_and_func_grad_works(xp):
    X, y = map(xp.asarray, problem(3))
    with pytest.raises(TypeError, match=r"pass X as \(\*batch, n, k\)"):
        torch.func.vmap(lambda y: normeq.fit(X[0], y).coef)(y)
    gradient = torch.func.grad(lambda y: normeq.fit(X, y).coef.sum())(y)
    assert_close((gradient * y).sum(), normeq.fit(X, y).coef.sum(), 1e-12)  # Linear in y.


@pytest.mark.filterwarnings("ignore::normeq.FitWarning")
def test_func_grad_is_backward_also_where_values_are_read(xp):
    X, y = map(xp.asarray, problem())
    X[:, 1] = X[:, 0]

    def loss(y):
        penalised, plain = normeq.fit(X, y, ridge=y[0] ** 2), normeq.fit(X, y)
        return penalised.coef.sum() + plain.infer().lower[1]

    tracked = y.clone().requires_grad_()
    assert_close(torch.func.grad(loss)(y), torch.autograd.grad(loss(tracked), tracked)[0], 1e-12)


def test_infer_dispatches_few_operations(xp):
    """On a GPU each one is a launch."""
    from torch.utils._python_dispatch import TorchDispatchMode

    operations = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.extend([function] * (not function.is_view))
            return function(*args, **kwargs or {})

    fit = xp.fit(*problem(3))
    with Counting():
        fit.infer()
    assert 0 < len(operations) < 600
