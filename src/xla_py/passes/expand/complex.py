"""Turns every complex array into a pair of real ones.

Complex arrays remain only where others see the memory: at the entry's parameters and result, and
at custom calls. A `bitcast` leads from each to a real array with a last dimension of 2.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, constant, stack
from xla_py.hlo.builder.value import combiner
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.reduction import is_sum
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType, Kind
from xla_py.passes.editing import element, laid_out_as, make_tuple
from xla_py.passes.expand import complex_math as cm
from xla_py.passes.expand.complex_math import COMPLEX, Pair
from xla_py.passes.expand.complex_products import Interleaved, complex_dot, large_side
from xla_py.passes.expand.complex_streams import interleave_streams
from xla_py.passes.expand.complex_whole import on_both_parts
from xla_py.passes.expand.idioms import unpacked
from xla_py.passes.expand.splitting import Splitter, Tree
from xla_py.passes.registry import register

_COMPLEX_TYPES = frozenset({ElementType.C64, ElementType.C128})
_WORD = ElementType.U64
_WIDE_WINDOW = 16
"""From so many elements, whole vectors of an update's two parts can be put together."""

COMPLEX |= {
    ops.Add: Pair.__add__,
    ops.Clamp: lambda low, z, high: cm.minimum(cm.maximum(z, low), high),
    ops.Complex: Pair,
    ops.Imag: lambda z: z.im,
    ops.Multiply: Pair.__mul__,
    ops.Negate: Pair.__neg__,
    ops.Real: lambda z: z.re,
    ops.Subtract: Pair.__sub__,
}

_COMPARISONS: dict[str, Callable[[Pair, Pair], Value]] = {
    "EQ": lambda z, w: (z.re == w.re) & (z.im == w.im),
    "NE": lambda z, w: (z.re != w.re) | (z.im != w.im),
    "LT": cm.less,
    "LE": lambda z, w: cm.less(z, w, or_equal=True),
    "GT": lambda z, w: cm.less(w, z),
    "GE": lambda z, w: cm.less(w, z, or_equal=True),
}

_AT_BOUNDARY = (ops.Parameter, ops.CustomCall, ops.Bitcast, ops.Tuple, ops.GetTupleElement)

# These only move elements, so they act on each part alone.
_PARTWISE = (
    *(ops.Broadcast, ops.Concatenate, ops.Copy, ops.Pad, ops.Reshape, ops.Reverse, ops.Slice),
    *(ops.Transpose, ops.DynamicSlice, ops.DynamicUpdateSlice, ops.Gather),
)


@register("decompose-complex")
def decompose_complex(module: Module) -> bool:
    """Expects the core ops, after `normalize-layouts`."""
    if all(map(_computes_in_reals, module.computations)):
        return False
    interleave_streams(module)
    old, splitter = module.entry, _ComplexSplitter()
    module.entry_computation_layout = module.signature
    parameters = [parameter.clone() for parameter in old.parameters]
    module.entry = new = Computation(old.name, parameters)
    result = splitter.run(old, new, [splitter.from_memory(p) for p in parameters])
    new.root = splitter.in_memory(result, old.root.shape)
    module.embedded = []
    return True


def _computes_in_reals(computation: Computation) -> bool:
    """Whether complex arrays, if there are any, only pass between boundaries and bitcasts."""
    for node in computation:
        if node.shape.element_type in _COMPLEX_TYPES and not all(
            isinstance(each, _AT_BOUNDARY) for each in (node, *node.users)
        ):
            return False
        if (
            node._callee_attributes
            and not isinstance(node, ops.CustomCall)
            and any(
                leaf.element_type in _COMPLEX_TYPES
                for value in (node, *node.operands)
                for _, leaf in value.shape.leaves()
            )
        ):
            return False
    return True


class _ComplexArray:
    """A complex array, known as its parts or as its bytes. The other form is made on demand, so
    that what only passes from one boundary to another is never taken apart.
    """

    def __init__(
        self,
        shape: Shape,
        known: Pair | Instruction,
        words: Instruction | None = None,
        whole: Instruction | None = None,
    ) -> None:
        """`words` is the same array with each element as one `u64`, if moves alone make it."""
        self._shape, self._known, self._words, self._whole = shape, known, words, whole

    @property
    def whole(self) -> Instruction | None:
        """With a last dimension for the two parts, if that needs no putting together."""
        return self._both.node if self.interleaved else self._whole

    @property
    def is_moved(self) -> bool:
        """Whether its bytes can be had without putting its parts together."""
        is_stored = isinstance(self._known, Instruction) and self._shape.is_row_major
        return is_stored or self._words is not None

    @cached_property
    def words(self) -> Instruction:
        return self._words or ops.Bitcast(self.memory, shape=self._shape.with_type(_WORD))

    @cached_property
    def pair(self) -> Pair:
        if isinstance(self._known, Pair):
            return self._known
        order = self._shape.minor_to_major[::-1]
        return Pair(*(self._both[..., k].transpose(np.argsort(order)) for k in range(2)))

    @cached_property
    def _both(self) -> Value:
        """The memory, with a last dimension for the two parts."""
        shape = self._shape
        dims = [*(shape.dims[d] for d in shape.minor_to_major[::-1]), 2]
        return Value(ops.Bitcast(self.memory, shape=Shape(shape.element_type.component, dims)))

    @property
    def interleaved(self) -> Interleaved | None:
        """If it is in memory, in row-major order."""
        is_stored = isinstance(self._known, Instruction) and self._shape.is_row_major
        return Interleaved(self._both) if is_stored and self._shape.size else None

    @property
    def side_by_side(self) -> Value:
        """With a last dimension for the two parts."""
        return Value(whole) if (whole := self.whole) else stack([self.pair.re, self.pair.im], -1)

    @cached_property
    def memory(self) -> Instruction:
        """An instruction, of any shape, whose bytes are this array's in its own layout."""
        if isinstance(self._known, Instruction):
            return self._known
        if together := self._words or self._whole:
            return together
        order = self._shape.minor_to_major[::-1]
        return stack([part.transpose(order) for part in (self.pair.re, self.pair.im)], -1).node

    def under(self, shape: Shape) -> Instruction:
        """The complex array itself, in the layout of `shape`."""
        if not shape.identical(self._shape):
            return _ComplexArray(shape, self.pair).under(shape)
        memory = self.memory
        return memory if memory.shape.identical(shape) else ops.Bitcast(memory, shape=shape)


class _ComplexSplitter(Splitter[_ComplexArray]):
    def is_split(self, shape: Shape) -> bool:
        return shape.element_type in _COMPLEX_TYPES

    def part_shapes(self, shape: Shape) -> list[Shape]:
        return [Shape(shape.element_type.component, shape.dims)] * 2

    def join(self, shape: Shape, parts: list[Value]) -> _ComplexArray:
        return _ComplexArray(shape, Pair(*parts))

    def parts(
        self, array: Instruction | _ComplexArray, shape: Shape, user: Instruction
    ) -> list[Value]:
        assert isinstance(array, _ComplexArray)
        return [array.pair.re, array.pair.im]

    def from_memory(self, node: Instruction) -> Tree[_ComplexArray]:
        shape = node.shape
        if not self.holds_split(shape):
            return node
        if shape.is_tuple:
            return [self.from_memory(element(node, i)) for i in range(len(shape.elements))]
        return _ComplexArray(shape, node)

    def in_memory(self, tree: Tree[_ComplexArray], shape: Shape) -> Instruction:
        if isinstance(tree, list):
            return make_tuple(list(map(self.in_memory, tree, shape.elements)))
        return laid_out_as(tree, shape) if isinstance(tree, Instruction) else tree.under(shape)

    def lower(self, node: Instruction, operands: list[Tree[_ComplexArray]]) -> Tree[_ComplexArray]:
        if isinstance(node, ops.CustomCall):
            whole = map(self.in_memory, operands, [operand.shape for operand in node.operands])
            return self.from_memory(self.keep(node.clone(list(whole))))
        if isinstance(node, ops.Bitcast):
            source = operands[0].memory if isinstance(operands[0], _ComplexArray) else operands[0]
            assert isinstance(source, Instruction)
            if self.is_split(node.shape):
                return _ComplexArray(node.shape, source)
            return node.clone([source])
        if isinstance(node, ops.Scatter) and (done := self._whole_scatter(node, operands)):
            return done
        if isinstance(node, ops.Reduction | ops.Scatter | ops.Sort):
            result = self._with_combiner(node, operands)
            if isinstance(result, _ComplexArray) and (both := _whole(node, operands[:1])):
                return _ComplexArray(node.shape, result.pair, whole=both)
            return result
        arrays = [x for x in operands if not isinstance(x, list)]
        if len(arrays) < len(operands) or node.shape.is_tuple:
            node.unsupported("it cannot work on complex numbers", "run expand-composites first")
        if isinstance(node, ops.Dot) and all(
            x.element_type is node.element_type for x in node.operands
        ):
            return self._dot(node, *arrays)
        values = [x.pair if isinstance(x, _ComplexArray) else Value(x) for x in arrays]
        parts = _in_parts(node, values)
        for part in [parts] if isinstance(parts, Value) else [parts.re, parts.im]:
            self.keep(part.node)
        if isinstance(parts, Value):
            return parts.node
        return _ComplexArray(node.shape, parts, _in_words(node, arrays), _whole(node, arrays))

    def _whole_scatter(
        self, node: ops.Scatter, operands: list[Tree[_ComplexArray]]
    ) -> _ComplexArray | None:
        """One that sets or adds, into an array that is not in parts, needs no parts either."""
        array, indices, updates = operands[0], operands[1], operands[-1]
        if not isinstance(array, _ComplexArray) or not isinstance(updates, _ComplexArray):
            return None
        if node.shape.is_tuple or not node.shape.size or not node.shape.is_row_major:
            return None
        real, old = node.element_type.component, node.to_apply
        if is_sum(old):
            combine = combiner(ops.Add, real)
        elif old.root is old.parameters[1] and len(old) == 2:
            combine = Computation(old.name, [p.clone(shape=Shape(real)) for p in old.parameters])
            combine.root = combine.parameters[1]
        else:
            return None
        is_filled = isinstance(node.operand, ops.Broadcast) and not node.operand.operand.dims
        if not is_filled and not array.whole:
            return None
        window = math.prod(node.updates[0].dims[d] for d in node.update_window_dims)
        are_many = 4 * node.updates[0].shape.size > node.shape.size
        if are_many and not updates.whole and window < _WIDE_WINDOW:
            return None
        assert isinstance(indices, Instruction)
        twin = node.clone(
            [array.side_by_side.node, indices, updates.side_by_side.node],
            Shape(real, (*node.dims, 2)),
            update_window_dims=(*node.update_window_dims, node.updates[0].shape.rank),
            to_apply=combine,
        )
        return _ComplexArray(node.shape, self.keep(twin))

    def _dot(self, node: ops.Dot, *operands: Any) -> _ComplexArray:
        large = operands[large_side(node)].interleaved
        result = complex_dot(node, operands[0].pair, operands[1].pair, large)
        if isinstance(result, Interleaved):
            return _ComplexArray(node.shape, self.keep(result.both.node))
        self.keep(result.re.node)
        self.keep(result.im.node)
        return _ComplexArray(node.shape, result)

    def _with_combiner(
        self, node: ops.Reduction | ops.Scatter | ops.Sort, operands: list[Tree[_ComplexArray]]
    ) -> Tree[_ComplexArray]:
        """Each complex input becomes two inputs of a variadic op."""
        flat = [
            self.flatten(x, o.shape, node) for x, o in zip(operands, node.operands, strict=True)
        ]
        old = node.to_apply
        shapes = [part for _, leaf in node.shape.leaves() for part in self.flat_shapes(leaf)]
        if is_sum(old) and self.is_split(
            node.shape
        ):  # Sums of the parts are independent, and backends have fast sums.
            add = combiner(ops.Add, node.element_type.component)
            sums = [
                Value(self.keep(node.clone([x[k % len(x)] for x in flat], shapes[k], to_apply=add)))
                for k in range(2)
            ]
            return self.join(node.shape, sums)
        twin = node.clone(
            [operand for parts in flat for operand in parts],
            Shape.tuple_of(shapes) if len(shapes) > 1 else shapes[0],
            to_apply=self._combiner(old, interleaved=isinstance(node, ops.Sort)),
        )
        results = iter([value.node for value in unpacked(Value(self.keep(twin)))])
        trees = [self.unflatten(results, leaf) for _, leaf in node.shape.leaves()]
        return trees if node.shape.is_tuple else trees[0]

    def _combiner(self, old: Computation, interleaved: bool) -> Computation:
        """If `interleaved`, parameters come in pairs, as a comparator's do."""
        groups = [[p.clone(shape=s) for s in self.flat_shapes(p.shape)] for p in old.parameters]
        rows: Sequence[Sequence[ops.Parameter]] = groups
        if interleaved:
            sides = zip(groups[::2], groups[1::2], strict=True)
            rows = [pair for first, second in sides for pair in zip(first, second, strict=True)]
        parameters = [parameter for row in rows for parameter in row]
        for number, parameter in enumerate(parameters):
            parameter.number = number
        new = Computation(old.name, parameters)
        pairs = zip(groups, old.parameters, strict=True)
        tree = self.run(old, new, [self.unflatten(iter(group), p.shape) for group, p in pairs])
        new.root = self.pack(tree, old.root.shape, old.root)
        return new


def _in_words(node: Instruction, operands: list[Any]) -> Instruction | None:
    """The op on whole `c64` elements, if it only moves them. Its readers take this or the parts."""
    if node.element_type is not ElementType.C64 or not node.shape.is_row_major:
        return None
    if isinstance(node, ops.Constant) and not node.dims:
        return constant(node.value.reshape(1).view(_WORD.dtype)[0]).node
    if not isinstance(node, (*_PARTWISE, ops.Select)):
        return None
    if not all(x.is_moved for x in operands if isinstance(x, _ComplexArray)):
        return None
    words = [x.words if isinstance(x, _ComplexArray) else x for x in operands]
    return node.clone(words, Shape(_WORD, node.dims))


def _whole(node: Instruction, operands: list[Any]) -> Instruction | None:
    wholes: list[Any] = [x.whole if isinstance(x, _ComplexArray) else x for x in operands]
    if not all(wholes) or not node.shape.is_row_major or not node.shape.size:
        return None
    return on_both_parts(node, wholes)


def _in_parts(node: Instruction, operands: list[Any]) -> Pair | Value:
    """`operands` are pairs where they were complex, and otherwise values."""
    target = node.element_type
    if type(node) in COMPLEX:
        return COMPLEX[type(node)](*operands)
    if isinstance(node, ops.Compare):
        return _COMPARISONS[node.direction](*operands)
    if isinstance(node, ops.Convert):
        if target.kind is Kind.COMPLEX:
            return _as_pair(operands[0], target)
        z: Pair = operands[0]
        return ~z.is_zero if target is ElementType.PRED else z.re.astype(target)
    if isinstance(node, ops.Constant):
        return Pair(constant(node.value.real), constant(node.value.imag))
    if isinstance(node, ops.BitcastConvert) and target is node.operand.element_type:
        return Pair(operands[0].re, operands[0].im)

    def real_twin(*arguments: Value) -> Value:
        shape = Shape(target.component, node.dims)
        return Value(node.clone([argument.node for argument in arguments], shape))

    if isinstance(node, ops.Iota):
        return _as_pair(real_twin(), target)
    if isinstance(node, _PARTWISE):
        re = real_twin(*(x.re if isinstance(x, Pair) else x for x in operands))
        return Pair(re, real_twin(*(x.im if isinstance(x, Pair) else x for x in operands)))
    if isinstance(node, ops.Dot | ops.Convolution) and target.kind is Kind.COMPLEX:
        # Four products: the three of Karatsuba's form lose the smaller part's accuracy.
        z, w = (_as_pair(x, target) for x in operands)
        return Pair(
            real_twin(z.re, w.re) - real_twin(z.im, w.im),
            real_twin(z.re, w.im) + real_twin(z.im, w.re),
        )
    node.unsupported("it cannot work on complex numbers")


def _as_pair(x: Pair | Value, target: ElementType) -> Pair:
    if isinstance(x, Pair):
        return x.astype(target.component)
    re = x.astype(target.component)
    return Pair(re, re.full_like(0))
