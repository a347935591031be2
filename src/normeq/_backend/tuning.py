"""How much data each library works on at once. `python -m benchmarks.tuning` varies each size."""

import dataclasses
import math


@dataclasses.dataclass
class Tuning:
    """Sizes in array elements. The defaults are for a library that normeq does not know."""

    working_elements: float = 2**22  # The data that a pass over the rows works on at once.
    whole_elements: float = 0  # Up to here a pass takes all its data, if the rows are one block.
    row_tile_elements: float = 2**22  # The temporaries of a result for each row, at once.
    untiled_elements: float = 0  # Up to here such a result has no tiles, however large they are.
    solved_elements: float = 2**22  # The entries in the moments of fits that are solved together.
    summed_elements: float = math.inf  # The data of such fits, where a tile of it is a copy.
    recomputed_elements: float = 2**22  # The data of the fits that are recomputed at once...
    least_recomputed: float = 0  # ...unless that is less than this share of them.
    widened_elements: float = 0
    """Up to here one float32 table is fitted in float64, and beyond it a sample of rows decides.
    With 0, float32 is tried first."""
    blocks_at_once: float = 32  # Their sums may be added in sequence, which costs accuracy.
    strip_length: float = 32  # The most steps in a running sum, where each step is a call.


NUMPY = Tuning(
    working_elements=2**19,
    row_tile_elements=2**20,
    solved_elements=2**19,
    recomputed_elements=2**19,
    widened_elements=2**20,
    blocks_at_once=math.inf,
)
# A loop is dear to compile and to differentiate, so torch and JAX tile rows only if they are many.
TORCH = Tuning(working_elements=2**20, row_tile_elements=2**24, solved_elements=2**20)
JAX = Tuning(
    working_elements=2**20,
    whole_elements=2**21,
    summed_elements=2**20,
    row_tile_elements=2**21,
    untiled_elements=2**24,
    solved_elements=math.inf,
    recomputed_elements=2**16,  # Shapes are fixed, so one bad fit costs this much.
    least_recomputed=1 / 256,
    strip_length=math.inf,
)
# On an accelerator each step costs a launch, so there are a few large ones. These are not measured.
EAGER_ON_GPU = Tuning(
    working_elements=2**27,
    row_tile_elements=2**27,
    solved_elements=2**27,
    recomputed_elements=2**27,
    blocks_at_once=math.inf,
)
JAX_ON_GPU = dataclasses.replace(
    JAX,
    working_elements=2**28,
    row_tile_elements=2**28,
    summed_elements=math.inf,
    recomputed_elements=2**24,
    least_recomputed=1 / 8,
    strip_length=Tuning.strip_length,
    blocks_at_once=math.inf,
)
