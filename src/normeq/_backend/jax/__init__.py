"""JAX: loops of fixed shape, arithmetic that XLA can fuse, and rules for its transforms."""

from ..records import register_records
from .backend import backend_for

__all__ = ["backend_for"]

register_records()
