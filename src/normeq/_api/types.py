"""How a type checker finds the array type of a result from those of the arguments.

An argument of type `Input[Library]` binds `Library` unless it is data that NumPy reads. If no
argument does, the results are NumPy's.
"""

import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:  # A default needs Python 3.13, but every type checker knows typing_extensions.
    import typing_extensions

    Library = typing_extensions.TypeVar("Library", default=np.ndarray[Any, np.dtype[Any]])
else:
    Library = TypeVar("Library")


class _Labelled(Protocol):
    """A frame, a series or a `DataArray`."""

    def to_numpy(self) -> Any: ...


class _ArrowTable(Protocol):
    def to_batches(self) -> Any: ...


Duration: TypeAlias = str | datetime.timedelta | np.timedelta64
Input: TypeAlias = (
    Library | np.ndarray[Any, Any] | np.generic | float | Sequence[Any] | _Labelled | _ArrowTable
)
