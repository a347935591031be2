"""What became of each fit."""

import enum

from ..._backend import Array, Backend


class _PassesForInt(enum.EnumType):
    """array-api-strict compares an array with a scalar only if `type(scalar) == int`."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is int

    __hash__ = enum.EnumType.__hash__


class Status(enum.IntEnum, metaclass=_PassesForInt):
    """The outcome of one fit. Where several apply, the highest value wins."""

    OK = 0
    """All is well."""
    RANK_DEFICIENT = 1
    """Some columns are aliased. The numbers are those of the model without them."""
    INACCURATE = 2
    """The accuracy promise cannot be kept. The numbers are the best there are."""
    NONFINITE = 3
    """A row that counts holds NaN or infinity. The numbers are NaN."""
    BAD_WEIGHTS = 4
    """A weight is negative, or the ridge is not a finite number from 0 up. The numbers are NaN."""
    TOO_FEW_ROWS = 5
    """No row counts, or fewer than `min_obs`. The numbers are NaN."""


_FIRST_FAILURE = int(Status.NONFINITE)


def flag(xp: Backend, condition: Array, status: Status) -> Array:
    """`status` where the condition holds, and `OK` elsewhere."""
    return xp.astype(condition, xp.default_dtype("integral", condition)) * int(status)


def has_failed(status: Array) -> Array:
    """Whether a fit has no numbers."""
    return status >= _FIRST_FAILURE
