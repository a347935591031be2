"""The type variable of results, which hold the arrays of whichever library was fitted."""

from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:  # A default needs Python 3.13, but every type checker knows typing_extensions.
    import typing_extensions

    A = typing_extensions.TypeVar("A", covariant=True, default=Any)
else:
    A = TypeVar("A", covariant=True)
