"""The values that a random program has so far, and what is known about each.

Results are compared bit for bit, so a program may do only what has one right answer. HLO leaves
three things open: the order of a sum, the sign of a zero sum, and the bits of a computed NaN. Each
value carries the facts that keep those from showing.
"""

import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.attributes import PadDim, SliceDim
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.literal import Literal
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.pass_testing import sample_value, special_values
from xla_py.passes.constants import constant, filled, integer_limits

T = ElementType
STORAGE_ONLY = (T.F4E2M1FN, T.F6E2M3FN, T.F6E3M2FN, T.F8E5M3FNU, T.F8E8M0FNU)  # No NaN, or no sign.
_COMMON = (
    [T.F32] * 9 + [T.S32] * 3 + [T.F64, T.BF16, T.F16, T.PRED, T.S8, T.U8, T.U32, T.S64, T.C64]
)
_ALL = [t for t in T if t.kind in Kind.ANY and t.bits > 1 and t not in STORAGE_ONLY]


@dataclass(frozen=True)
class Scale:
    sizes: tuple
    """Sizes of dimensions."""
    least: int
    most: int
    """Elements in a new array; no value has more than twice the most."""


SCALES = {
    "tiny": Scale((1, 1, 2, 2, 3, 3, 4, 5), 0, 100),
    "empty": Scale((0, 1, 2, 3), 0, 100),
    # Around the widths of vectors and of register tiles.
    "awkward": Scale(
        (1, 2, 3, 4, 6, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 129), 8, 9000
    ),
    # Enough for threads, split reductions and cache blocking.
    "large": Scale(
        (2, 3, 17, 64, 100, 255, 256, 257, 515, 1000, 4099, 40_000, 131_073), 10**5, 5 * 10**5
    ),
}


class NotApplicable(Exception):
    """A step does not fit the values that there are, and is skipped."""


def require(condition):
    if not condition:
        raise NotApplicable


@dataclass(frozen=True)
class Value:
    node: Instruction
    bound: int | None = None
    """If set, every element (or part of one) is a whole number of at most this size."""
    loose_zero: bool = False
    loose_nan: bool = False

    @property
    def dims(self):
        return self.node.dims

    @property
    def type(self):
        return self.node.element_type

    @property
    def kind(self):
        return self.type.kind

    @property
    def rank(self):
        return len(self.dims)

    @property
    def size(self):
        return self.node.shape.size


def exact_limit(element_type):
    """Whole numbers up to this size are exact in the type."""
    if element_type.kind not in Kind.INEXACT:
        return integer_limits(element_type)[1]
    info = ml_dtypes.finfo(element_type.component.dtype)
    return min(2 ** (info.nmant + 1), int(float(info.max)))


def moved(node, *sources):
    """A value whose elements all come from `sources`."""
    bounds = [source.bound for source in sources]
    return Value(
        node,
        None if None in bounds else max(bounds),
        any(source.loose_zero for source in sources),
        any(source.loose_nan for source in sources),
    )


def computed(node, *sources, bound=None, summed=False):
    """The result of arithmetic; `bound` is that of the exact result, if it is whole."""
    if node.element_type.kind not in Kind.INEXACT:
        return Value(node, 1 if node.element_type is T.PRED else None)
    if bound is not None and bound > exact_limit(node.element_type):
        bound = None
    return Value(node, bound, summed or any(s.loose_zero for s in sources), bound is None)


def scalar_computation(types, build):
    parameters = [ops.Parameter(number=i, shape=Shape(t)) for i, t in enumerate(types)]
    computation = Computation("combine", parameters)
    computation.root = build(*parameters)
    return computation


class Scope:
    """One computation under construction. An inner one takes what it needs from the outer."""

    def __init__(self, scale, rng, outer=None, steps=None, grid=None, is_dynamic=False):
        self.scale, self.rng, self.outer = scale, rng, outer
        self.steps, self.grid, self.is_dynamic = (
            (outer.steps, outer.grid, outer.is_dynamic) if outer else (steps, grid, is_dynamic)
        )
        self.is_in_step = outer.is_in_step if outer else True
        """Whether every device comes here equally often, so that they can meet."""
        self.effects = []
        self.free = set()
        """The entry's parameters of which nothing is assumed but a bound on their elements."""
        self.values = []
        self.used = set()
        self.next_pick = None
        self.inputs = []
        """For the entry, (parameter, argument); otherwise, the outer values in `state`."""
        self.state = ops.Parameter(number=0, shape=Shape.tuple_of([])) if outer else None
        self.depth = outer.depth + 1 if outer else 0

    def chance(self, probability):
        return self.rng.random() < probability

    def add(self, value):
        """Offers a value to later steps, sometimes in a layout that must make no difference."""
        require(value.size <= 2 * self.scale.most)
        node = value.node
        if any(node is other.node for other in self.values):
            return value
        if isinstance(node, (ops.Elementwise, ops.Transpose)) and self.chance(0.05):
            value = replace(value, node=node.clone(shape=self.with_random_layout(node.shape)))
        self.values.append(value)
        return value

    def offer(self, results):
        """Adds most of an op's results, and gives one for its step to return."""
        *others, last = self.shuffled(results)
        for value in others:
            if self.chance(0.8):
                self.add(value)
        return last

    # Random choices

    def some_type(self, kinds=Kind.ANY):
        choices = _ALL if self.chance(0.15) else _COMMON
        return self.rng.choice([t for t in choices if t.kind in kinds])

    def some_size(self, most):
        return self.rng.choice([size for size in self.scale.sizes if size <= most] or [1])

    def some_length(self, bound):
        """A run-time size."""
        return max(0, self.rng.choice((bound, bound - 1, *self.rng.choices(range(bound + 1), k=4))))

    def some_dims(self, min_rank=0):
        while True:
            rank = max(min_rank, self.rng.choice((0, 1, 1, 2, 2, 2, 2, 3, 3, 4)))
            dims = tuple(self.rng.choice(self.scale.sizes) for _ in range(rank))
            if self.scale.least <= math.prod(dims) <= self.scale.most:
                return dims

    def some_axes(self, rank, least=0):
        return tuple(sorted(self.rng.sample(range(rank), self.rng.randint(least, rank))))

    def shuffled(self, items):
        items = list(items)
        return self.rng.sample(items, len(items))

    def with_random_layout(self, shape):
        return shape.with_layout(self.shuffled(range(shape.rank)))

    def numpy_rng(self):
        return np.random.default_rng(self.rng.getrandbits(32))

    # New values

    def argument(self, array, bound=None, is_free=False):
        """A new parameter of the entry computation, which will be given `array`."""
        if self.outer:
            return self.imported(self.outer.argument(array, bound, is_free))
        shape = Shape(array.dtype, array.shape)
        shape = self.with_random_layout(shape) if self.chance(0.2) else shape
        parameter = ops.Parameter(number=len(self.inputs), shape=shape)
        self.inputs.append((parameter, array))
        if is_free:
            self.free.add(parameter)
        return Value(parameter, bound)

    def imported(self, value):
        self.outer.used.add(value.node)
        self.inputs.append(value)
        read = ops.GetTupleElement(self.state, index=len(self.inputs) - 1, shape=value.node.shape)
        return replace(value, node=read)

    def random_array(self, dims, element_type, whole=False):
        """An array and its bound."""
        rng = self.numpy_rng()
        if not whole and self.chance(0.5):
            return sample_value(
                Shape(element_type, dims), rng, self.rng.choice((0, 0.02, 0.3))
            ), None
        bound = min(3, exact_limit(element_type))
        low = 0 if element_type.kind in Kind.PRED | Kind.UNSIGNED else -bound
        array = rng.integers(low, bound + 1, dims, np.int8)
        if element_type.kind is Kind.COMPLEX:
            array = array + 1j * rng.integers(low, bound + 1, dims, np.int8)
        return np.asarray(array).astype(element_type.dtype), bound

    def fresh(self, dims, element_type, whole=False):
        if self.outer and self.chance(0.6):  # A temporary that must outlive a loop or branch.
            value = self.outer.like(dims, element_type, whole)
            if self.chance(0.7) and element_type is not T.PRED:
                value = computed(ops.Negate(value.node), value, bound=value.bound)
            return self.imported(value)
        array, bound = self.random_array(dims, element_type, whole)
        if array.size <= 300 and self.chance(0.15):
            return Value(ops.Constant(literal=Literal(array)), bound)
        return self.argument(array, bound, is_free=True)

    def number(self, number, like):
        """A whole number in the shape of another value."""
        return Value(filled(constant(number, like.type), like.dims), abs(number))

    def uniform(self, dims, element_type):
        """The kind of constant that identities are about."""
        if self.chance(0.3):
            special = self.numpy_rng().choice(special_values(element_type))
            return Value(filled(constant(special, element_type), dims))
        least = 0 if element_type.kind in Kind.PRED | Kind.UNSIGNED else -1
        number = max(least, min(self.rng.choice((0, 1, 2, 3, 4, -1)), exact_limit(element_type)))
        return Value(filled(constant(number, element_type), dims), abs(number))

    def index(self, dims, limit, element_type):
        """Indices that are mostly in 0..limit, and sometimes far outside."""
        if self.values and self.chance(0.3):
            counters = [v for v in self.values if v.dims == dims and v.kind in Kind.INTEGER]
            if counters:
                return self.converted(self._use(self.rng.choice(counters)), element_type)
        rng, (least, most) = self.numpy_rng(), integer_limits(element_type)
        array = rng.integers(max(least, -1), min(most, limit + 1), dims, endpoint=True)
        array = np.asarray(array).astype(element_type.dtype)
        if array.size and self.chance(0.15):
            array.flat[rng.integers(array.size)] = self.rng.choice((least, most))
        if array.size < 50 and self.chance(0.3):
            return Value(ops.Constant(literal=Literal(array)))
        return self.argument(array)

    # Existing values

    def pick(self, kinds=Kind.ANY, min_rank=0):
        """Mostly the latest values, so that chains form; else any, so that values are shared."""
        chosen, self.next_pick = self.next_pick, None
        if chosen and chosen.rank >= min_rank and chosen.kind in kinds:
            return self._use(chosen)
        fitting = [v for v in self.values if v.rank >= min_rank]
        if not fitting or self.chance(0.04):
            return self._use(self.add(self.fresh(self.some_dims(min_rank), self.some_type(kinds))))
        if self.chance(0.6):
            fitting = fitting[-2:]
        value = self._use(max(self.rng.choices(fitting, k=2), key=lambda v: v.size))
        return value if value.kind in kinds else self.converted(value, self.some_type(kinds))

    def _use(self, value):
        self.used.add(value.node)
        return value

    def like(self, dims, element_type, whole=False):
        """A value of this shape, preferably made from one that nothing uses yet."""
        dims = tuple(dims)
        require(math.prod(dims) <= 2 * self.scale.most)
        if not whole and self.chance(0.15):
            return self.uniform(dims, element_type)
        if self.chance(0.75):
            for value in sorted(self.shuffled(self.values), key=lambda v: v.node in self.used):
                if adapted := self._adapted(value, dims):
                    self._use(value)
                    return self.converted(adapted, element_type)
        return self.fresh(dims, element_type, whole)

    def _adapted(self, x, dims):
        shape = Shape(x.type, dims)
        if x.dims == dims and (len(set(dims)) == len(dims) or self.chance(0.7)):
            return x
        left, axes = self.shuffled(range(len(dims))), []
        for size in x.dims:
            axes.append(next((d for d in left if dims[d] == size and d not in axes), None))
        if None not in axes:
            if x.rank == len(dims):
                order = [axes.index(d) for d in range(x.rank)]
                return moved(ops.Transpose(x.node, dimensions=order), x)
            return moved(ops.Broadcast(x.node, dimensions=axes, shape=shape), x)
        if x.size == shape.size:
            return moved(ops.Reshape(x.node, shape=shape), x)
        if x.rank != len(dims) or self.chance(0.4):
            return None
        spare = [old - new for old, new in zip(x.dims, dims, strict=True)]
        before = [self.rng.randint(*sorted((0, extra))) for extra in spare]
        if min(spare) >= 0:
            cuts = [SliceDim(start, start + size) for start, size in zip(before, dims, strict=True)]
            return moved(ops.Slice(x.node, slice=cuts), x)
        fill = self.uniform((), x.type)
        padding = [PadDim(-low, low - extra) for low, extra in zip(before, spare, strict=True)]
        return moved(ops.Pad(x.node, fill.node, padding=padding), x, fill)

    # Making facts true

    def converted(self, x, element_type):
        if x.type is element_type:
            return x
        if x.kind is Kind.COMPLEX and element_type.kind is not Kind.COMPLEX:
            x = moved(ops.Real(x.node), x)
        node = ops.Convert(x.node, shape=Shape(element_type, x.dims))
        return computed(node, x, bound=1 if x.type is T.PRED else x.bound)

    def whole(self, x, limit):
        """`x`, or a function of it, in whole numbers of at most `limit`: those sum exactly."""
        if x.kind not in Kind.INEXACT or (x.bound is not None and x.bound <= limit):
            return x
        require(limit >= 1)
        limit = min(limit, 3, exact_limit(x.type))
        integer = self.converted(x, T.S32)
        small = ops.Remainder(integer.node, self.number(limit + 1, integer).node)
        return self.converted(Value(small, limit), x.type)

    def static(self, x, dimensions):
        """`x`, with zeros up to the bound in these dimensions."""
        for d in dimensions if self.is_dynamic else ():
            bound, shape = constant(x.dims[d], T.S32), Shape(x.type, x.dims)
            x = moved(ops.SetDimensionSize(x.node, bound, dimensions=[d], shape=shape), x)
        return x

    def without_nans(self, x):
        if x.kind is not Kind.FLOAT or x.bound is not None:
            return x
        is_nan = ops.Compare(x.node, x.node, direction="NE")
        node = ops.Select(is_nan, self.number(1, x).node, x.node)
        return replace(x, node=node, loose_nan=False)

    def with_known_zeros(self, x):
        """Adding +0 makes every zero positive."""
        if not x.loose_zero:
            return x
        total = computed(ops.Add(x.node, self.number(0, x).node), bound=x.bound)
        return replace(total, loose_zero=False)

    def with_known_bits(self, x):
        x = self.with_known_zeros(x)
        return self.without_nans(x) if x.loose_nan else x
