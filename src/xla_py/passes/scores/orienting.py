"""Gives scores, and all that is made of them, one order of dimensions.

An einsum leaves the keys wherever its operands' order puts them, and grouped-query attention then
transposes the scores, or takes their softmax down columns. Here the product's batch comes first and
what is reduced last, so that a block of rows goes from one product to the next in the cache.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from itertools import chain

from xla_py.hlo import ops
from xla_py.hlo.builder import Value
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.passes.combiners import operator_of
from xla_py.passes.editing import laid_out_as
from xla_py.passes.registry import register
from xla_py.passes.scores.families import Family, families
from xla_py.passes.scores.sides import Side, product_of, sides_of
from xla_py.passes.simplify import RULES

_FEWEST_SCORES = 4096

Labels = tuple[tuple[int, ...], ...]
"""For each dimension of an array, the dimensions of the first product that it is made of."""


@register("orient-scores")
def orient_scores(module: Module) -> bool:
    """Removes the transpositions between attention's two products, and puts the keys last."""
    changed = False
    for computation in module.computations:
        order = computation.instructions
        products = dict.fromkeys(x for x in order if type(x) is ops.Dot and _may_be_scores(x))
        if sum(_orient(family, computation) for family in list(families(order, products))):
            changed = True
            RULES.apply_to(computation)
    return changed


def _may_be_scores(dot: ops.Dot) -> bool:
    least = max(_FEWEST_SCORES, (dot.lhs.shape.size + dot.rhs.shape.size) // 2)
    return bool(dot.lhs_batch_dims) and dot.shape.size >= least


def _orient(family: Family, computation: Computation) -> bool:
    product, *_ = members = family.members
    assert isinstance(product, ops.Dot)
    readers = [x for node in members if node in family.wide for x in node.users if x not in members]
    sums = [x for x in members if isinstance(x, ops.Reduce)]
    is_turned = any(type(x) is ops.Transpose and x in family.wide for x in members)
    if not (is_turned or any(x.operand.shape.rank - 1 in x.kept_dims for x in sums)):
        return False
    if not sums and not all(type(x) in (ops.Dot, ops.Reduce) for x in readers):
        return False
    members = members | dict.fromkeys(x for x in readers if _is_plain_reduction(x))
    labels = _labels(product, members)
    if not labels or not labels.keys() >= family.wide:
        return False
    sums = [x for x in sums if x.operand in labels]
    reduced = {label for x in sums for d in x.dimensions for label in labels[x.operand][d]}
    left = range(len(product.lhs_batch_dims), product.shape.rank - len(product.rhs_free_dims))
    right = range(left.stop, product.shape.rank)
    if reduced and reduced.issubset(left):
        left, right = right, left
    elif not (is_turned and reduced.issubset(right)):
        return False
    frame = _Frame(product.dims, [*range(len(product.lhs_batch_dims)), *left, *right])
    frame.rewrite({x: labels[x] for x in members if x in labels}, family.wide, computation)
    return True


def _is_plain_reduction(node: Instruction) -> bool:
    """Whether it may take its terms in any order."""
    return isinstance(node, ops.Reduce) and operator_of(node.to_apply) is not None


def _labels(product: ops.Dot, members: Container[Instruction]) -> dict[Instruction, Labels] | None:
    """For the members whose dimensions follow from the product's. None if they do in two ways."""
    found: dict[Instruction, Labels] = {}
    pending: list[tuple[Instruction, Labels | None]] = [
        (product, tuple((d,) if size > 1 else () for d, size in enumerate(product.dims)))
    ]
    for node, labels in pending:
        if labels is None or found.get(node, labels) != labels:
            return None
        if node not in found:
            if isinstance(node, ops.Reduce) and not _is_plain_reduction(node):
                return None
            found[node] = labels
            following = _following(node, labels, product.dims)
            pending += (pair for pair in following if pair[0] in members)
    is_closed = all(found.keys().isdisjoint(x.operands) for x in found if type(x) is ops.Dot)
    return found if is_closed else None


def _following(
    node: Instruction, labels: Labels, sizes: Sequence[int]
) -> Iterator[tuple[Instruction, Labels | None]]:
    """The labels of those neighbours that follow from its own."""
    for operand in () if isinstance(node, ops.Reduce | ops.Dot) else node.operands:
        yield operand, _of_operand(node, operand, labels, sizes)
    for user in node.users:
        match user:
            case ops.Transpose():
                yield user, tuple(labels[d] for d in user.dimensions)
            case ops.Reduce():
                yield user, tuple(labels[d] for d in user.kept_dims) if node.dims else None
            case ops.Reshape() | ops.Elementwise():
                yield user, _regrouped(labels, user.dims, sizes)


def _of_operand(
    node: Instruction, operand: Instruction, labels: Labels, sizes: Sequence[int]
) -> Labels | None:
    if isinstance(node, ops.Broadcast):
        return tuple(labels[d] for d in node.dimensions)
    if isinstance(node, ops.Transpose):
        return tuple(labels[node.dimensions.index(d)] for d in range(len(labels)))
    return _regrouped(labels, operand.dims, sizes) if operand.dims else ()


def _regrouped(labels: Labels, dims: Sequence[int], sizes: Sequence[int]) -> Labels | None:
    waiting, groups = list(chain(*labels)), []
    for size in dims:
        group: list[int] = []
        while waiting and size % sizes[waiting[0]] == 0:
            size //= sizes[waiting[0]]
            group.append(waiting.pop(0))
        if size != 1:
            return None
        groups.append(tuple(group))
    return tuple(groups)


class _Frame:
    """In it, an array has a dimension for each of its labels, and all have them in one order."""

    def __init__(self, sizes: Sequence[int], order: Sequence[int]) -> None:
        self._sizes, self._order = sizes, order

    def rewrite(
        self, labels: dict[Instruction, Labels], wide: set[Instruction], computation: Computation
    ) -> None:
        computation.root = computation.root  # Or the last instruction added would become it.
        new: dict[Instruction, Instruction] = {}
        for node in labels:
            own = self._sorted(labels[node])
            shape = Shape(node.element_type, [self._sizes[label] for label in own])
            match node:
                case ops.Dot():
                    twin = self._producer(node, labels[node])
                case ops.Transpose() | ops.Reshape():
                    twin = new[node.operand]
                case ops.Broadcast():
                    places = tuple(map(own.index, self._sorted(labels[node.operand])))
                    twin = node.clone([new[node.operand]], shape, dimensions=places)
                case ops.Reduce() if node.operand not in labels:
                    twin = self._entered(node.clone(), labels[node])
                case ops.Reduce():
                    before = enumerate(self._sorted(labels[node.operand]))
                    gone = tuple(d for d, label in before if label not in own)
                    twin = node.clone([new[node.operand], *node.inits], shape, dimensions=gone)
                case _:
                    operands = (new.get(x) or self._entered(x, labels[node]) for x in node.operands)
                    twin = node.clone(list(operands), shape)
            new[node] = computation.add(twin)
        for node in reversed(labels):
            for user in [x for x in node.users if type(x) is ops.Dot and node in wide]:
                if reader := self._reader(user, node, new[node], labels[node]):
                    computation.replace(user, laid_out_as(reader, user.shape))
            if node.parent is not None:
                restored = self._left(new[node], node, labels[node])
                computation.replace(node, laid_out_as(restored, node.shape))

    def _producer(self, dot: ops.Dot, labels: Labels) -> Instruction:
        """Its small operands are turned, and not its result."""

        def place(name: int) -> int:
            return self._place(labels[name]) if name >= 0 else len(self._order)

        sides = []
        for operand, names in sides_of(dot):
            free = [name for name in names if name >= len(dot.lhs_batch_dims)]
            waiting = iter(sorted(free, key=place))
            wanted = [next(waiting) if name in free else name for name in names]
            turned = Value(operand).transpose(map(names.index, wanted))
            sides.append((max(map(place, free), default=-1), Side(turned.node, wanted)))
        left, right = (side for _, side in sorted(sides, key=lambda pair: pair[0]))
        batch = sorted(range(len(dot.lhs_batch_dims)), key=place)
        product, names = product_of(dot, left, right, batch, is_swapped=left is not sides[0][1])
        return self._entered(product, tuple(labels[name] for name in names))

    def _reader(
        self, dot: ops.Dot, old: Instruction, new: Instruction, labels: Labels
    ) -> Instruction | None:
        """Its small result is turned, and not its operand."""
        order = sorted(range(len(labels)), key=lambda d: self._place(labels[d]))
        if [label for d in order for label in labels[d]] != self._sorted(labels):
            return None
        operand = Value(new).reshape([old.dims[d] for d in order]).node
        left, right = (
            Side(operand, [side.names[d] for d in order]) if side.array is old else side
            for side in sides_of(dot)
        )
        names = (left if dot.lhs is old else right).names
        batch = [name for name in names if 0 <= name < len(dot.lhs_batch_dims)]
        product, names = product_of(dot, left, right, batch)
        return Value(product).transpose(map(names.index, range(len(names)))).node

    def _place(self, labels: Sequence[int]) -> int:
        return self._order.index(labels[0]) if labels else -1

    def _sorted(self, labels: Labels) -> list[int]:
        return sorted(chain(*labels), key=self._order.index)

    def _entered(self, array: Instruction, labels: Labels) -> Instruction:
        if not array.dims:
            return array
        own = list(chain(*labels))
        split = Value(array).reshape([self._sizes[label] for label in own])
        return split.transpose(map(own.index, self._sorted(labels))).node

    def _left(self, array: Instruction, like: Instruction, labels: Labels) -> Instruction:
        order = map(self._sorted(labels).index, chain(*labels))
        return Value(array).transpose(order).reshape(like.dims).node
