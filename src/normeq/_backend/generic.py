"""The primitives, defined on the array API standard alone."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

from . import special
from .records import Array, DType, Shape, T, leaves, tree_map

Pick: TypeAlias = Callable[[Array], Array]
"""Takes some fits from an array whose leading axes index fits. An axis of size 1 is shared."""


class Backend:
    """An array namespace, extended with the primitives."""

    working_elements: float = 2**22
    """Data that a pass works on at once."""
    whole_elements: float = 0
    """Data that a pass takes whole all the same, if its rows make one block."""
    blocks_at_once: float = 32
    """Blocks that it takes at once. Their sums may be added in sequence, which costs accuracy."""
    solved_elements: float = 2**22
    """Entries in the moments of the fits that are solved together."""
    redone_elements: float = 2**22
    """Data in the fits that `redo` takes at once..."""
    least_redone: float = 0
    """...unless that is less than this share of them."""
    differentiates: bool = False
    """Whether the library takes derivatives."""
    devices: int = 1
    """How many devices the arrays are spread over."""

    def __init__(self, namespace: Any) -> None:
        self.namespace = namespace

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.namespace, name)
        setattr(self, name, found)
        return found

    # Running

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(self, *args)` in full precision, compiled if the library compiles."""
        # Bad values are reported through each fit's status. Other libraries build on NumPy too.
        with np.errstate(all="ignore"):
            return function(self, *args)

    def is_traced(self, array: Array) -> bool:
        """Whether the array stands for values that are not known yet."""
        return False

    def may_be_any(self, flags: Array) -> bool:
        """False only if it is known that no flag is set."""
        return self.is_traced(flags) or bool(self.any(flags))

    def on_platform(self, function: Callable[["Backend"], T], elements: float) -> T:
        """The function of the back end that suits the hardware, for work on this much data."""
        return function(self)

    # Derivatives

    def differentiable(
        self, value: Callable[..., T], local: Callable[..., T], *args: Any, batches: bool
    ) -> T:
        """`value(self, *args)`, with the derivatives of `local(self, that value, *args)`.

        If `batches`, `value` takes one more leading axis on every array as more fits.
        """
        return value(self, *args)

    def constant(self, tree: T) -> T:
        """The same arrays, with no derivatives."""
        return tree

    def with_value(self, expression: Array, value: Array | float) -> Array:
        """An array with the derivatives of the one and the value of the other."""
        return self.zeros_like(expression) + value

    def solve_identity(self, matrix: Array, vector: Array) -> Array:
        """Solve a system whose matrix is the identity in value, but not in its derivatives."""
        return self.linalg.solve(matrix, vector[..., None])[..., 0]

    # Making arrays

    def device(self, array: Array) -> Any:
        """Where to put new arrays that will meet this one."""
        return array_api_compat.device(array)

    def default_dtype(self, kind: str, like: Array) -> DType:
        """The default "real floating" or "integral" type on the device of `like`."""
        return self.__array_namespace_info__().default_dtypes(device=self.device(like))[kind]

    def to_numpy(self, array: Array) -> Array:
        """The values, in NumPy."""
        return np.from_dlpack(array, device="cpu")

    def indices(self, count: int, like: Array) -> Array:
        """0 to `count - 1`, on the device of `like`."""
        return self.arange(count, device=self.device(like))

    def window(self, array: Array, axis: int, start: Any, size: int) -> Array:
        """`size` entries along an axis. `start` may be the counter of a loop primitive."""
        return array[(slice(None),) * (axis % array.ndim) + (slice(start, start + size), ...)]

    def blocks(self, array: Array, start: Any, count: int, length: int) -> Array:
        """Consecutive blocks of the rows of `(..., n, k)`, as `(count, ..., length, k)`."""
        rows = self.window(array, -2, start, count * length)
        rows = self.reshape(rows, (*rows.shape[:-2], count, length, rows.shape[-1]))
        return self.moveaxis(rows, -3, 0)

    def columns_apart(self, array: Array) -> Array:
        """The same array, laid out so that arithmetic on it runs along its leading axes."""
        return array

    def once(self, tree: T) -> T:
        """The same arrays, which a compiler is not to compute again for each of their readers."""
        return tree

    def side_by_side(self, function: Callable[[T], T], tree: T, axis: int) -> T:
        """`function(tree)`, which only adds and moves entries of the two series along an axis."""
        return function(tree)

    def zeroed(self, values: Array, keep: Array) -> Array:
        """The values, with 0 wherever they are not kept, whatever they were."""
        return self.where(keep, values, 0.0)

    def power_of_two(self, x: Array) -> Array:
        """The largest power of two up to `x`, exactly; `x` is positive and normal."""
        eps = float(self.finfo(x.dtype).eps)
        lift = self.where(x < 1, self.full_like(x, 1 / eps), self.full_like(x, 0.5))
        lifted = x * lift  # Its spacing is neither subnormal nor infinite.
        return (self.nextafter(lifted, self.full_like(x, math.inf)) - lifted) / eps / lift

    # Loops

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """The function of each item."""
        return list(map(function, items))

    def loop(self, step: Callable[[Any, T], T], count: int, state: T) -> T:
        """Run `state = step(i, state)` for i from 0 to `count - 1`."""
        for i in range(count):
            state = step(i, state)
        return state

    def fits_at_once(self, columns: int, sharing: float) -> float:
        """How many fits to solve together, if this many share each design."""
        return self.solved_elements / (columns + 2 + columns**2 / sharing)

    def for_each_fit(self, function: Callable[..., T], shape: Shape, k: int, *args: Any) -> T:
        """`function(self, *args)`, which does plain arithmetic on each fit's k columns."""
        return function(self, *args)

    def map_fits(self, compute: Callable[[Pick], T], shape: Shape, tile: Shape) -> T:
        """Compute results for fits of this shape, a tile of them at a time."""
        if tile == shape:
            return compute(all_fits)
        corners = list(itertools.product(*map(range, [0] * len(shape), shape, tile)))

        def region(corner: Shape, array: Array) -> tuple[Any, ...]:
            spans = zip(corner, tile, array.shape, strict=False)
            return (*(slice(c, min(c + t, n)) if n > 1 else slice(None) for c, t, n in spans), ...)

        room: dict[str, T] = {}

        def store(corner: Shape, part: T) -> None:
            def put(whole: Array, part: Array) -> None:
                # What tiles share is taken from the first, whichever thread finishes last.
                if not any(c and n == 1 for c, n in zip(corner, whole.shape, strict=False)):
                    whole[region(corner, whole)] = part

            tree_map(put, room["results"], part)

        def fill(corner: Shape) -> T | None:
            """Compute and store a tile. One that cannot be stored yet is returned."""
            part = compute(lambda a: a[region(corner, a)])
            if not room:  # The first full tile to finish shows the shapes; `setdefault` is atomic.
                if any(c + t > n for c, t, n in zip(corner, tile, shape, strict=True)):
                    return part
                empty = tree_map(
                    lambda a: self.allocate(untiled(a.shape, tile, shape), len(shape), a), part
                )
                room.setdefault("results", empty)
            store(corner, part)
            return None

        for corner, early in zip(corners, self.each(fill, corners), strict=True):
            if early is not None:
                store(corner, early)
        return room["results"]

    def allocate(self, shape: Shape, fit_axes: int, like: Array) -> Array:
        """Room for the results of `map_fits`."""
        return self.empty(shape, dtype=like.dtype, device=self.device(like))

    def redo(
        self, flags: Array, compute: Callable[[Pick, T], T], old: T, axis: int, size: int
    ) -> T:
        """Replace `old` by new results, at the positions along an axis where any flag is set.

        `compute` gets `size` positions at a time, and what `old` holds there. Where shapes are
        fixed, a lone lot is computed and stored whole, with its positions that have no flag.
        """
        chosen = self.any(flags, axis=tuple(i for i in range(flags.ndim) if i != axis))
        if not self.any(chosen):
            return old
        if size >= chosen.shape[0] and self.all(chosen):
            return compute(all_fits, old)
        (positions,) = self.nonzero(chosen)

        def some(start: int) -> T:
            these = positions[start : min(start + size, positions.shape[0])]

            def pick(a: Array) -> Array:
                return self.take(a, these, axis=axis) if a.shape[axis] > 1 else a

            return compute(pick, tree_map(pick, old))

        def merged(old: Array, *parts: Array) -> Array:
            if old.shape[axis] == 1:
                return self.window(parts[0], axis, 0, 1)
            return self.put(old, chosen, self.concat(parts, axis=axis), axis)

        return tree_map(merged, old, *self.each(some, range(0, positions.shape[0], size)))

    def put(self, array: Array, chosen: Array, values: Array, axis: int) -> Array:
        """The array with these values at the chosen positions of an axis. It may be reused."""
        source = self.cumulative_sum(self.astype(chosen, self.default_dtype("integral", chosen)))
        values = self.take(values, self.clip(source - 1, min=0), axis=axis)
        return self.where(
            self.reshape(chosen, (-1,) + (1,) * (array.ndim - axis - 1)), values, array
        )

    def fold_blocks(
        self, step: Callable[[Any, int, Any], T], add: Callable[[T, T], T], count: int, size: int
    ) -> T:
        """Add up `step(first, size, repeated)` over runs of `size` out of `count` blocks.

        A library that needs fixed shapes lets its last run overlap the one before; `repeated` is
        then the number of leading blocks to ignore, and otherwise None.
        """
        runs = range(0, count, size)
        length = 2 ** max(len(runs).bit_length() - 5, 0)  # Up to 32 sums are held at once.

        def of_group(start: int) -> T:
            group = runs[start : start + length]
            return pairwise(add, (step(i, min(size, count - i), None) for i in group))

        return pairwise(add, self.each(of_group, range(0, len(runs), length)))

    def reduce(self, add: Callable[[T, T], T], terms: T, axis: int) -> T:
        """Add up the entries along an axis of a record whose arrays have one shape."""
        count, rest = leaves(terms)[0].shape[axis], []
        if count == 0:
            return tree_map(lambda a: self.sum(a, axis=axis), terms)

        def part(start: int, size: int) -> T:
            return tree_map(lambda a: self.window(a, axis, start, size), terms)

        while count > 1:
            if count % 2:
                rest.append(part(count - 1, 1))
            count //= 2
            terms = add(part(0, count), part(count, count))
        return tree_map(lambda a: self.squeeze(a, axis=axis), functools.reduce(add, rest, terms))

    # Segments

    def first_true(self, flags: Array) -> Array:
        """Where the first flag along the last axis is set, or 0; that axis is kept."""
        return self.argmax(self.astype(flags, self.int8), axis=-1, keepdims=True)

    def sort_codes(self, codes: Array, count: int) -> tuple[Array, Array]:
        """The stable order of codes, and how often each occurs. Those out of range come last."""
        codes = self.where((codes >= 0) & (codes < count), codes, count)
        order = self.argsort(codes, stable=True)
        bounds = self.searchsorted(self.take(codes, order), self.indices(count + 1, codes))
        return order, self.astype(bounds[1:] - bounds[:-1], codes.dtype)

    # Distributions

    def t_tail(self, t: Array, df: Array) -> Array:
        """The chance that Student's |t| exceeds a value from 0 up."""
        return self.f_tail(t, self.ones_like(df), df, 1)

    def f_tail(self, root_f: Array, df_num: Array, df_den: Array, most: int) -> Array:
        """The chance that F exceeds `root_f**2`. No `df_num` is above `most`."""
        return special.f_tail(self, root_f, df_num, df_den, most)

    def t_quantile(self, tail: float, df: Array) -> Array:
        """The value that Student's |t| exceeds with this chance."""
        return special.t_quantile(self, tail, df)

    # Products

    def block_rows(self, columns: int, dtype: DType) -> int:
        """Short blocks keep sums accurate; wide data needs long ones to keep products fast."""
        if self.finfo(dtype).bits == 64:
            return min(max(256, 8 * columns), 2048)
        return min(max(64, 4 * columns), 256)

    def fuses(self, columns: int) -> bool:
        """Whether `cross_products` of this many columns makes no copy of them."""
        return False

    def matvec(self, matrix: Array, vector: Array) -> Array:
        """`(..., r, c)` times `(..., c)`; one matrix product where the matrix is shared."""
        if matrix.ndim > 2 and vector.ndim > 1 and matrix.shape[-3] == 1:
            return vector @ matrix[..., 0, :, :].mT
        return (matrix @ vector[..., None])[..., 0]

    def inner(self, a: Array, b: Array) -> Array:
        """The sum of `a * b` along the last axis."""
        return self.sum(a * b, axis=-1)

    def diagonal(self, matrix: Array) -> Array:
        """The diagonal of each matrix."""
        return self.linalg.diagonal(matrix)

    def gram(self, z: Array) -> Array:
        """`z' z`."""
        return z.mT @ z

    def with_ones(self, z: Array) -> Array:
        """`(..., k)`, after a column of ones."""
        ones = self.ones((*z.shape[:-1], 1), dtype=z.dtype, device=self.device(z))
        return self.concat([ones, z], axis=-1)

    def deviations(self, x: Array, shift: Array) -> Array:
        """The rows of `(..., n, k)`, less `(..., k)`."""
        return x - shift[..., None, :]

    def cross_products(
        self, x: Array, y: Array, w: Array | None, x_shift: Array, y_shift: Array
    ) -> tuple[Array, ...]:
        """The weighted sums of 1, z, z z', v, z v and v², for z = x - x_shift, v = y - y_shift."""
        z = self.deviations(x, x_shift)
        *fits, n, k = z.shape
        targets = self.target_products(z, y - y_shift[..., None], w)
        if w is None:
            ones = self.ones(n, dtype=z.dtype, device=self.device(z))
            weight = self.full(tuple(fits), n, dtype=z.dtype, device=self.device(z))
            return weight, self.matvec(z.mT, ones), self.gram(z), *targets
        if fits[-1] > 1 or w.shape[-2] <= k:
            return self.sum(w, axis=-1), self.matvec(z.mT, w), (z * w[..., None]).mT @ z, *targets
        # Many weightings of one design: one product.
        pairs = self.reshape(z[..., None] * z[..., None, :], (*fits, n, k * k))
        sums = self.matvec(self.concat([self.with_ones(z), pairs], axis=-1).mT, w)
        zz = self.reshape(sums[..., k + 1 :], (*sums.shape[:-1], k, k))
        return sums[..., 0], sums[..., 1 : k + 1], zz, *targets

    def residual_products(self, z: Array, v: Array, w: Array, coef: Array) -> tuple[Array, ...]:
        """`cross_products` of z and `v - z @ coef` about 0. Derivatives hold `coef` fixed."""
        v = v - self.matvec(z, coef)
        zz = (z * w[..., None]).mT @ z
        return self.sum(w, axis=-1), self.matvec(z.mT, w), zz, *self.target_products(z, v, w)

    def target_products(self, z: Array, v: Array, w: Array | None) -> tuple[Array, ...]:
        """The weighted sums of v, z v and v²."""
        wv = v if w is None else w * v
        return self.sum(wv, axis=-1), self.matvec(z.mT, wv), self.inner(wv, v)

    def inverse_cholesky(self, gram: Array) -> Array:
        """Upper triangular T with `T' gram T = I`. It is not finite where there is no such T."""
        factor = self.zeros_like(gram)
        for j in range(gram.shape[-1]):
            known = factor[..., :j, :j]
            explained = self.matvec(known.mT, gram[..., :j, j])
            diagonal = 1 / self.sqrt(gram[..., j, j] - self.inner(explained, explained))
            factor[..., :j, j] = self.matvec(known, explained) * -diagonal[..., None]
            factor[..., j, j] = diagonal
        return factor


def all_fits(array: Array) -> Array:
    """The `Pick` that takes everything."""
    return array


def untiled(part: Shape, tile: Shape, shape: Shape) -> Shape:
    """The shape of a whole result, from one tile's. What a tile's fits share, all of them do."""
    lead = (n if p == t else 1 for p, t, n in zip(part, tile, shape, strict=False))
    return (*lead, *part[len(shape) :])


def pairwise(add: Callable[[T, T], T], terms: Iterable[T]) -> T:
    """Add up a stream as a balanced tree, holding one partial sum for each level."""
    partial: list[T] = []
    for seen, term in enumerate(terms, 1):
        for _ in range((seen & -seen).bit_length() - 1):
            term = add(partial.pop(), term)
        partial.append(term)
    return functools.reduce(lambda later, earlier: add(earlier, later), reversed(partial))
