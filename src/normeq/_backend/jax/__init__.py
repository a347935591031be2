"""JAX: loops of fixed shape, arithmetic that XLA can fuse, and rules for its transforms."""

import math

import jax

from ..records import Array, register_records
from .execution import backend_on
from .operations import Jax
from .transforms import varying_axes

register_records()


def backend_for(*arrays: Array) -> Jax:
    """The back end for arrays that are spread over devices as these are."""
    meshes = [jax.typeof(a).sharding.mesh for a in arrays]
    devices = max(m.size // math.prod(m.shape[axis] for axis in m.manual_axes) for m in meshes)
    return backend_on(None, max(devices, 1), varying_axes(*arrays))
