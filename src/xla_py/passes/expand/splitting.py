"""Rebuilds computations so that each array of some kind becomes several plain arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from xla_py.hlo import ops
from xla_py.hlo.builder import Value
from xla_py.hlo.computation import Computation, _inherit_origin
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.passes.editing import element, laid_out_as, make_tuple

Parts = TypeVar("Parts")

Tree: TypeAlias = "Instruction | Parts | list[Tree[Parts]]"
"""A value in the new computation: one instruction, a split array, or a tuple that holds some."""


class Splitter(Generic[Parts]):
    """Handles tuples and control flow, whose state is flattened; a subclass handles arrays."""

    def __init__(self) -> None:
        self._affected: dict[Computation, bool] = {}
        self._places: list[tuple[Computation, Instruction]] = []
        """For each computation under translation: its new form, and the instruction reached."""

    # What a subclass defines

    def is_split(self, shape: Shape) -> bool:
        """Whether an array of this shape is split."""
        raise NotImplementedError

    def part_shapes(self, shape: Shape) -> list[Shape]:
        raise NotImplementedError

    def join(self, shape: Shape, parts: list[Value]) -> Parts:
        raise NotImplementedError

    def parts(self, array: Instruction | Parts, shape: Shape, user: Instruction) -> list[Value]:
        """The parts of `array`, as `user` passes it to or from a computation under `shape`."""
        raise NotImplementedError

    def lower(self, node: Instruction, operands: list[Tree[Parts]]) -> Tree[Parts]:
        """The new form of an op that takes or gives a split array."""
        raise NotImplementedError

    # Trees

    def holds_split(self, shape: Shape) -> bool:
        return (
            any(map(self.holds_split, shape.elements)) if shape.elements else self.is_split(shape)
        )

    def flat_shapes(self, shape: Shape) -> list[Shape]:
        if not self.holds_split(shape):
            return [shape]
        if shape.is_tuple:
            return [flat for part in shape.elements for flat in self.flat_shapes(part)]
        return self.part_shapes(shape)

    def flatten(self, tree: Tree[Parts], shape: Shape, user: Instruction) -> list[Instruction]:
        if isinstance(tree, Instruction) and not self.holds_split(shape):
            return [laid_out_as(tree, shape)]
        if not shape.is_tuple:
            assert not isinstance(tree, list)
            return [part.node for part in self.parts(tree, shape, user)]
        pairs = zip(self.elements(tree), shape.elements, strict=True)
        flat = [node for part, inner in pairs for node in self.flatten(part, inner, user)]
        return flat if self.holds_split(shape) else [make_tuple(flat)]

    def unflatten(self, flat: Iterator[Instruction], shape: Shape) -> Tree[Parts]:
        if not self.holds_split(shape):
            return next(flat)
        if shape.is_tuple:
            return [self.unflatten(flat, inner) for inner in shape.elements]
        return self.join(shape, [Value(next(flat)) for _ in self.part_shapes(shape)])

    def elements(self, tree: Tree[Parts]) -> list[Tree[Parts]]:
        if isinstance(tree, Instruction):
            return [element(tree, i) for i in range(len(tree.shape.elements))]
        assert isinstance(tree, list)
        return tree

    def pack(self, tree: Tree[Parts], shape: Shape, user: Instruction) -> Instruction:
        """One instruction that holds `tree`: a flat tuple if anything in it is split."""
        flat = self.flatten(tree, shape, user)
        return make_tuple(flat) if self.holds_split(shape) else flat[0]

    def unpack(self, node: Instruction, shape: Shape) -> Tree[Parts]:
        if not self.holds_split(shape):
            return node
        return self.unflatten((element(node, i) for i in range(len(node.shape.elements))), shape)

    def packed_shape(self, shape: Shape) -> Shape:
        return Shape.tuple_of(self.flat_shapes(shape)) if self.holds_split(shape) else shape

    # Computations

    def needs_lowering(self, node: Instruction) -> bool:
        """Whether `node` must change even if none of its operands is split."""
        return self.holds_split(node.shape) or any(map(self.affects, node.callees))

    def affects(self, computation: Computation) -> bool:
        if computation not in self._affected:
            self._affected[computation] = any(map(self.needs_lowering, computation))
        return self._affected[computation]

    def run(
        self, old: Computation, new: Computation, arguments: Sequence[Tree[Parts]]
    ) -> Tree[Parts]:
        """Translates `old` into `new`, which has its parameters already; gives the result."""
        new.location = old.location
        trees: dict[Instruction, Tree[Parts]] = dict(zip(old.parameters, arguments, strict=True))
        for node in old:
            if node not in trees:
                self._places.append((new, node))
                trees[node] = self._translate(node, [trees[x] for x in node.operands])
                self._places.pop()
        return trees[old.root]

    def keep(self, node: Instruction) -> Instruction:
        """Adds an instruction now, so that side effects survive, and stay in order."""
        computation, origin = self._places[-1]
        _inherit_origin(computation._adopt(node), origin)
        return node

    def _translate(self, node: Instruction, operands: list[Tree[Parts]]) -> Tree[Parts]:
        plain = [operand for operand in operands if isinstance(operand, Instruction)]
        if len(plain) == len(operands) and not self.needs_lowering(node):
            return self.keep(node.clone(plain))
        if isinstance(node, ops.Tuple):
            return operands
        if isinstance(node, ops.GetTupleElement):
            return self.elements(operands[0])[node.index]
        if isinstance(node, ops.AfterAll):
            pairs = zip(operands, node.operands, strict=True)
            return self.keep(node.clone([self.pack(tree, x.shape, node) for tree, x in pairs]))
        if isinstance(node, ops.OptBarrier | ops.While | ops.Conditional | ops.Call | ops.Fusion):
            return self._control_flow(node, operands)
        return self.lower(node, operands)

    def _control_flow(self, node: Instruction, operands: list[Tree[Parts]]) -> Tree[Parts]:
        # Whatever meets at a join must agree on one shape, so each side is packed under it.
        shapes = [node.shape] if isinstance(node, ops.While | ops.OptBarrier) else []
        shapes += [operand.shape for operand in node.operands[len(shapes) :]]
        callees: dict[str, Any] = {}
        if isinstance(node, ops.While):
            callees["condition"] = self._callee(node.condition, shapes, node.condition.root.shape)
            callees["body"] = self._callee(node.body, shapes, node.shape)
        elif isinstance(node, ops.Conditional):
            branches = zip(node.branch_computations, shapes[1:], strict=True)
            callees["branch_computations"] = tuple(
                self._callee(branch, [shape], node.shape) for branch, shape in branches
            )
        else:
            for key in node._callee_attributes:
                callees[key] = self._callee(getattr(node, key), shapes, node.shape)
        packed = [self.pack(x, shape, node) for x, shape in zip(operands, shapes, strict=True)]
        twin = node.clone(packed, self.packed_shape(node.shape), **callees)
        return self.unpack(self.keep(twin), node.shape)

    def _callee(self, old: Computation, shapes: Sequence[Shape], result: Shape) -> Computation:
        pairs = zip(old.parameters, shapes, strict=True)
        parameters = [p.clone(shape=self.packed_shape(shape)) for p, shape in pairs]
        new = Computation(old.name, parameters)
        tree = self.run(old, new, list(map(self.unpack, parameters, shapes)))
        new.root = self.pack(tree, result, old.root)
        return new
