"""Records of arrays, which can be mapped over and which JAX takes as pytrees."""

import dataclasses
import math
import numbers
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, dataclass_transform

Array: TypeAlias = Any
DType: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
T = TypeVar("T")
if TYPE_CHECKING:  # A default needs Python 3.13, but every type checker knows typing_extensions.
    import typing_extensions

    A = typing_extensions.TypeVar("A", covariant=True, default=Any)  # The arrays of a result.
else:
    A = TypeVar("A", covariant=True)

_KNOWN = int, numbers.Integral
_array_fields: dict[type, tuple[str, ...]] = {}
_unknown_to_jax: list[type] = []


def is_symbolic(shape: Shape) -> bool:
    """Whether an extent is not known until run time, as `jax.export` allows."""
    return not all(isinstance(extent, _KNOWN) for extent in shape)


def nominal(extent: int) -> int:
    """The extent to plan work for. A symbolic one is taken to be fairly large."""
    return extent if isinstance(extent, _KNOWN) else 1024


def size_of(shape: Shape) -> int:
    """The number of entries to plan work for."""
    size = math.prod(shape)
    return size if type(size) is int else math.prod(map(nominal, shape))


def static(**kwargs: Any) -> Any:
    """Mark a field of a record as a plain, hashable value."""
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def record(cls: type[T]) -> type[T]:
    """Make a dataclass. Fields hold arrays, records, tuples or None, unless `static`.

    Only a type checker holds it to be frozen, as it would take four times as long to make.
    """
    return _registered(dataclasses.dataclass(eq=False)(cls))


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def public_record(cls: type[T]) -> type[T]:
    """A `record` that users see, and so one that is frozen."""
    return _registered(dataclasses.dataclass(frozen=True, eq=False)(cls))


def _registered(cls: type[T]) -> type[T]:
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    _array_fields[cls] = tuple(field.name for field in fields if not field.metadata)
    _unknown_to_jax.append(cls)
    register_records()
    return cls


def register_records() -> None:
    """Tell JAX about the records, if the program has imported it."""
    while _unknown_to_jax and "jax" in sys.modules:
        jax, cls = sys.modules["jax"], _unknown_to_jax.pop()
        jax.tree_util.register_dataclass(cls)
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=f"{cls.__module__}.{cls.__qualname__}",
            serialize_auxdata=_refuse_to_serialise,
            deserialize_auxdata=_refuse_to_serialise,
        )


def _refuse_to_serialise(_: Any) -> Any:
    raise TypeError(
        "normeq's results cannot be serialised whole, as what they hold changes between versions. "
        "Have the exported function take and return arrays, such as fit.coef and fit.status."
    )


if TYPE_CHECKING:  # A type checker knows the fields that this one takes.
    from dataclasses import replace as replace
else:

    def replace(old, /, **changes):
        """`dataclasses.replace` for a record, in a fifth of the time."""
        new = object.__new__(type(old))
        vars(new).update(vars(old), **changes)
        return new


def tree_map(function: Callable[..., Any], tree: T, *others: Any) -> T:
    """Apply a function to the corresponding arrays of records or tuples of one structure."""
    node: Any = tree
    if node is None:
        return tree
    if type(node) is tuple:
        node = tuple([tree_map(function, *parts) for parts in zip(node, *others, strict=True)])
    elif (names := _array_fields.get(type(node))) is None:
        node = function(node, *others)
    else:
        fields, node = vars(node).copy(), object.__new__(type(node))
        for name in names:
            if (part := fields[name]) is None:
                continue
            if others:
                fields[name] = tree_map(function, part, *[getattr(other, name) for other in others])
            elif type(part) is tuple or type(part) in _array_fields:
                fields[name] = tree_map(function, part)
            else:
                fields[name] = function(part)
        vars(node).update(fields)
    return node


def leaves(tree: Any) -> list[Array]:
    """The arrays in records or tuples."""
    found: list[Array] = []
    tree_map(found.append, tree)
    return found
