"""What JAX would run on a GPU, read from the program that it lowers for CUDA. None is needed."""

import math
import re

import numpy as np
import pytest

import normeq

jax = pytest.importorskip("jax")  # Asking for the back end without it has already failed.
pytestmark = pytest.mark.only("jax")


def lowered(function, shape, platform="cuda"):
    X, y = (jax.ShapeDtypeStruct(s, np.float32) for s in (shape, shape[:-1]))
    return jax.export.export(jax.jit(function), platforms=[platform])(X, y).mlir_module()


def one_pass(X, y):
    return normeq.fit(X, y, precision="fast").coef


def gradient(X, y):
    def loss(X, y, w):
        fit = normeq.fit(X, y, weights=w)
        return (fit.predict(X) ** 2).sum() + fit.sigma.sum()

    return jax.value_and_grad(jax.jit(loss), (0, 1, 2))(X, y, y * y)


def most_outputs_of_a_reduction(code):
    return max(map(int, re.findall(r":(\d+) = stablehlo\.reduce\b", code)), default=1)


def loop_limits(code):
    """The constants that the loops compare their counters with."""
    limits = []
    for function in code.split("func.func"):
        constants = dict(re.findall(r"(%\w+) = stablehlo\.constant dense<(\d+)>", function))
        names = re.findall(r"cond \{[^}]*?compare +LT, %\w+, (%\w+)", function)
        limits += [int(constants[name]) for name in names if name in constants]
    return limits


@pytest.mark.parametrize("shape", [(4_000_000, 40), (100_000, 64, 4)])
def test_products_have_full_precision_and_there_is_no_callback_or_long_loop(shape):
    code = lowered(gradient, shape)
    products = re.findall(r"stablehlo\.dot_general.*", code)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert not re.search(r"custom_call @\w*callback", code)
    # Only double-double's loop over the columns is longer.
    assert max(set(loop_limits(code)) - {shape[-1]}, default=0) <= 4


@pytest.mark.parametrize("shape", [(50, 11), (8, 50, 11), (100_000, 64, 11), (4_000_000, 11)])
def test_one_pass_has_no_wide_reduction_and_no_loop_or_branch(shape):
    code = lowered(one_pass, shape)
    assert most_outputs_of_a_reduction(code) <= 21  # As for four columns.
    assert "stablehlo.while" not in code
    assert re.search(r"potrf|stablehlo\.cholesky", code)
    assert not branches(code)


def branches(code):
    """Those that are decided at run time. JAX 0.10 also has some that return a platform's index."""
    code = re.sub(r"(\(\{|\}, \{)\s+stablehlo\.return %c\w* : tensor<i32>.*\s+\}, \{", "", code)
    return len(re.findall(r"^ *\}, \{$", code, re.MULTILINE))


def test_a_cpu_has_the_forms_that_those_checks_look_for():
    code = lowered(one_pass, (8, 500, 11), "cpu")
    assert most_outputs_of_a_reduction(code) > 80
    assert 11 in loop_limits(code)
    assert branches(code)


@pytest.mark.parametrize(
    "function",
    [one_pass, lambda X, y: normeq.moments(X, y, precision="fast").fit().coef],
    ids=["fit", "moments"],
)
def test_a_batch_has_no_branch_that_only_steers_fusion(function):
    assert branches(lowered(function, (5_000, 64, 4), "cpu"))
    assert not branches(lowered(function, (5_000, 64, 4)))


def test_moments_of_a_small_input_have_the_accelerators_forms_too():
    code = lowered(lambda X, y: normeq.moments(X, y, precision="fast").fit().coef, (50, 11))
    assert most_outputs_of_a_reduction(code) <= 21
    assert "stablehlo.while" not in code


@pytest.mark.parametrize(("platform", "rounds"), [("cuda", 8), ("cpu", 256)])
def test_hard_fits_are_retried_in_a_few_rounds(platform, rounds):
    fits = 2**20
    code = lowered(lambda X, y: normeq.fit(X, y).coef, (fits, 64, 4), platform)
    lots = re.findall(rf"top_k.*tensor<{fits}xf32>.*-> \(tensor<(\d+)xf32>", code)
    assert {math.ceil(fits / int(size)) for size in lots} == {rounds}
