"""A solver as one JAX primitive, which is traced again for each transform and platform.

`custom_jvp` and `custom_vmap` come near to this. But `scan` drops the rule of the first before a
second derivative, and the second hides from JAX which results are never read.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching, mlir, partial_eval

from ..records import Array, T
from .transforms import Primitive, own_rules, with_value


@dataclasses.dataclass(frozen=True)
class Solver:
    """The functions of `(xp, *args)` that `Execution.differentiable` describes."""

    value: Callable[..., Any]
    smooth: Callable[..., Any]
    batches: bool

    def __call__(self, xp: Any, *args: Any) -> Any:
        value = functools.partial(self.value, xp.execution.backend_for("cpu"))
        traced, shapes = jax.make_jaxpr(value, return_shape=True)(*args)
        arrays, arguments = jax.tree.flatten(args)
        kept = tuple(range(len(traced.out_avals)))
        call = _Call(self, xp, arguments, traced.jaxpr, traced.consts, kept, jax.enable_x64.value)
        return jax.tree.unflatten(jax.tree.structure(shapes), _solve.bind(*arrays, call=call))

    def with_derivatives(self, xp: Any, *args: Any) -> Any:
        """The result, which is not itself differentiated, with the derivatives of `smooth`."""
        result = self(xp, *lax.stop_gradient(args))
        return jax.tree.map(with_value, self.smooth(xp, result, *args), result)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Call:
    """A solver, traced for some arguments on a CPU."""

    solver: Solver
    xp: Any
    arguments: Any  # Their tree.
    jaxpr: Any
    constants: Sequence[Array]
    kept: tuple[int, ...]  # The results that something reads.
    has_x64: bool

    def __repr__(self) -> str:
        return self.solver.value.__name__

    def again(self, function: Callable[..., Any], *arrays: Array) -> list[Array]:
        """The kept results of a function of the same arguments."""
        results = jax.tree.leaves(function(*jax.tree.unflatten(self.arguments, arrays)))
        return [results[i] for i in self.kept]

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """Those under which it was traced."""
        with own_rules(), jax.enable_x64(self.has_x64):
            yield


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, call: _Call) -> Any:
    moving = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}
    smooth = functools.partial(call.solver.with_derivatives, call.xp)

    def function(moved: dict[int, Array]) -> list[Array]:
        return call.again(smooth, *(moved.get(i, a) for i, a in enumerate(primals)))

    with call.settings():
        results, changes = jax.jvp(function, ({i: primals[i] for i in moving},), (moving,))
    zeros = (ad.Zero(jax.typeof(a).to_tangent_aval()) for a in results)
    pairs = zip(changes, zeros, strict=True)
    return results, [zero if t.dtype == jax.dtypes.float0 else t for t, zero in pairs]


def _batched(arrays: Sequence[Array], axes: Sequence[int | None], *, call: _Call) -> Any:
    """One call with a leading axis, or else a loop. Either way its branches stay branches."""
    solve, pairs = functools.partial(call.solver, call.xp), list(zip(arrays, axes, strict=True))
    moved = {i: jnp.moveaxis(a, axis, 0) for i, (a, axis) in enumerate(pairs) if axis is not None}

    def of_member(member: dict[int, Array]) -> list[Array]:
        return call.again(solve, *(member.get(i, a) for i, a in enumerate(arrays)))

    with call.settings():
        if not call.solver.batches:
            return lax.map(of_member, moved), [0] * len(call.kept)
        results = call.again(solve, *(moved.get(i, a[None]) for i, a in enumerate(arrays)))
    size = next(a.shape[axis] for a, axis in pairs if axis is not None)
    axes = [0 if a.shape[0] == size else None for a in results]
    return [a[0] if axis is None else a for a, axis in zip(results, axes, strict=True)], axes


def _pruned(is_read: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    """The call without the results that nothing reads. A derivative may need any argument."""
    equation = rest[-1]  # JAX 0.12 passes another argument before it.
    if not any(is_read) and not equation.effects:
        return [False] * len(equation.invars), None

    def read(items: Sequence[T]) -> list[T]:
        return [item for item, flag in zip(items, is_read, strict=True) if flag]

    call = equation.params["call"]
    jaxpr, _ = partial_eval.dce_jaxpr(call.jaxpr, is_read, instantiate=True)
    call = dataclasses.replace(call, jaxpr=jaxpr, kept=tuple(read(call.kept)))
    pruned = equation.replace(outvars=read(equation.outvars), params={"call": call})
    return [True] * len(equation.invars), pruned


def _on_cpu(*arrays: Array, call: _Call) -> list[Array]:
    with call.settings():
        return jax.core.eval_jaxpr(call.jaxpr, call.constants, *arrays)


def _on_accelerator(*arrays: Array, call: _Call) -> list[Array]:
    value = functools.partial(call.solver.value, call.xp.execution.backend_for("accelerator"))
    with call.settings():
        traced = jax.make_jaxpr(functools.partial(call.again, value))(*arrays)
        jaxpr, _ = partial_eval.dce_jaxpr(traced.jaxpr, [True] * len(call.kept), instantiate=True)
        return jax.core.eval_jaxpr(jaxpr, traced.consts, *arrays)


_solve = Primitive("normeq")
_solve.multiple_results = True
_solve.def_impl(_on_cpu)
_solve.def_effectful_abstract_eval(
    lambda *_, call: ([v.aval for v in call.jaxpr.outvars], call.jaxpr.effects)
)
mlir.register_lowering(_solve, mlir.lower_fun(_on_accelerator, multiple_results=True))
mlir.register_lowering(_solve, mlir.lower_fun(_on_cpu, multiple_results=True), platform="cpu")
ad.primitive_jvps[_solve] = _jvp
batching.primitive_batchers[_solve] = _batched
partial_eval.dce_rules[_solve] = _pruned
