"""NumPy: blocks that fit in cache, on threads, with the batch as the vector axis."""

import numpy as np

from .. import tuning
from .execution import NumPyExecution
from .kernels import NumPyKernels
from .one_design import OneDesign
from .operations import NumPy

NUMPY = NumPy(np, NumPyKernels, NumPyExecution, tuning.NUMPY)
NUMPY.for_one_design = OneDesign(np, NumPyKernels, NumPyExecution, tuning.NUMPY)
