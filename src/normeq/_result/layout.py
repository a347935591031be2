"""How the fits lie against the data. The core has one axis of targets, and y may have any."""

import math

from .._backend import Array, Backend, Shape, T, record, static, tree_map


@record
class Layout:
    """What a `Fit` remembers of its data, to check new rows and pair them with its fits."""

    target_axes: int = static()
    kind: str = static()  # "plain"; or what the last batch axis is: "groups" or "rolling".
    missing: str = static()
    columns: tuple[str, ...] | None = static()
    target_names: tuple[str, ...] | None = static(default=None)  # Of a frame y, in its order.
    has_weights: bool = static(default=False)  # Other than a mask.
    periods: Array | None = None  # For windows with times: each row's rank among distinct times.
    can_lag: bool = static(default=True)  # False for windows of a frame with `by` or `order_by`.


@record
class _Targets:
    """Where the core's one axis of targets is, and the shape that it has in y."""

    axis: int = static()
    shape: Shape = static()


def with_target_axes(xp: Backend, tree: T, axis: int, targets: Shape) -> T:
    """Give the core's one axis of targets the shape that it has in y."""
    return tree if len(targets) == 1 else xp.execution.run(_reshaped, tree, _Targets(axis, targets))


def _reshaped(xp: Backend, tree: T, targets: _Targets) -> T:
    axis, count, ones = targets.axis, math.prod(targets.shape), (1,) * len(targets.shape)

    def reshaped(a: Array) -> Array:
        shape = a.shape
        middle = targets.shape if shape[axis] == count else ones
        return xp.reshape(a, (*shape[:axis], *middle, *shape[axis + 1 :]))

    return tree_map(reshaped, tree)


def with_one_target_axis(xp: Backend, tree: T, axis: int, targets: Shape) -> T:
    """The inverse of `with_target_axes`."""
    if not targets:
        index = (*[slice(None)] * axis, None, ...)
        return tree_map(lambda a: a[index], tree)

    def reshaped(a: Array) -> Array:
        before, after = a.shape[:axis], a.shape[axis + len(targets) :]
        if math.prod(a.shape[axis : axis + len(targets)]) == 1:
            return xp.reshape(a, (*before, 1, *after))
        a = xp.broadcast_to(a, (*before, *targets, *after))
        return xp.reshape(a, (*before, math.prod(targets), *after))

    return tree_map(reshaped, tree)
