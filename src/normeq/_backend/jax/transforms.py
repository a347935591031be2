"""How a fit meets jit, vmap, differentiation and meshes of devices."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from ..records import Array, T

# To import this from `jax.extend` would add settings, and so void every trace that is cached.
Primitive: Any = type(lax.add_p)


@functools.cache
def jitted(function: Callable[..., T]) -> Callable[..., T]:
    """`function(xp, *args)`, compiled, whatever the caller's precision and sharding mode."""

    @functools.wraps(function, updated=())
    def guarded(xp: Any, *args: Any) -> T:
        with own_rules():
            return _with_automatic_sharding(functools.partial(function, xp), args)

    return jax.jit(guarded, static_argnums=0)


def with_value(expression: Array, value: Array | float) -> Array:
    """`value`. XLA computes the expression only as far as its derivatives need."""
    if not jnp.issubdtype(expression.dtype, jnp.floating):
        return value
    expression, value = jnp.broadcast_arrays(expression, jnp.asarray(value, expression.dtype))
    return _with_value.bind(*varying((expression, value), varying_axes(expression, value)))


def _batch_with_value(args: Any, axes: Any) -> tuple[Array, int]:
    moved = (
        a[None] if i is None else jnp.moveaxis(a, i, 0) for a, i in zip(args, axes, strict=True)
    )
    return with_value(*moved), 0


# A `custom_jvp` would be shorter, but `scan` drops such rules before a second derivative.
_with_value = Primitive("with_value")
_with_value.def_impl(lambda expression, value: value)
_with_value.def_abstract_eval(lambda expression, value: expression)
mlir.register_lowering(_with_value, lambda context, expression, value: [value])
ad.defjvp(_with_value, lambda tangent, expression, value: tangent, None)
batching.primitive_batchers[_with_value] = _batch_with_value


def varying_axes(*arrays: Array) -> frozenset[str]:
    """The axes of an enclosing `shard_map` along which any of the arrays varies."""
    return frozenset().union(*(jax.typeof(a).manual_axis_type.varying for a in arrays))


def varying(tree: T, axes: frozenset[str]) -> T:
    """The arrays, marked as varying along these axes. Branches and loops need types to agree."""
    return jax.tree.map(lambda a: lax.pcast(a, tuple(axes - varying_axes(a)), to="varying"), tree)


def fenced(function: Callable[[Any], T], argument: Any) -> T:
    """A call that XLA cannot fuse with strided reads and writes, which would stop it vectorising.

    On a CPU, `optimization_barrier` alone is gone before fusion; the branch that it hides is not.
    An accelerator does not need it, and would have to wait for its host to take it.
    """

    def never(argument: Any) -> Any:
        return zeros(jax.eval_shape(function, argument))

    def behind_branch(argument: Any) -> T:
        return lax.cond(lax.optimization_barrier(True), function, never, argument)

    return lax.platform_dependent(argument, cpu=behind_branch, default=function)


def once(tree: T) -> T:
    """`Execution.once`."""
    return fenced(lambda same: same, tree)


def zeros(shapes: T) -> T:
    """Zeros of the types that `eval_shape` found."""
    return jax.tree.map(jnp.zeros_like, shapes)


@contextlib.contextmanager
def own_rules() -> Iterator[None]:
    """No product in TF32. A `custom_jvp` rule must enter this anew."""
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        yield


def _with_automatic_sharding(function: Callable[..., T], args: Any) -> T:
    """Explicitly sharded arrays want a rule for each operation; leave those to the compiler."""
    types = [jax.typeof(a) for a in jax.tree.leaves(args)]
    explicit = [a for a in types if a.sharding.mesh.explicit_axes]
    if not explicit:
        return function(*args)
    largest = max(explicit, key=lambda a: a.size)
    mesh = largest.sharding.mesh

    def spec(result: Any) -> PartitionSpec:
        """A result is sharded as the data is, along the leading axes that they have in common."""
        pairs = zip(result.shape, largest.shape, strict=False)
        common = next((i for i, (m, n) in enumerate(pairs) if m != n), result.ndim)
        return PartitionSpec(*largest.sharding.spec[:common])

    with jax.sharding.use_abstract_mesh(mesh):
        plain = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), args)
        specs = jax.tree.map(spec, jax.eval_shape(function, *plain))
        return jax.sharding.auto_axes(function, out_sharding=specs)(*args)
