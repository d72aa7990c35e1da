"""Removes bounded dynamic dimensions: each array is padded to its bounds and carries its sizes."""

from __future__ import annotations

import operator
from functools import reduce

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, constant, select
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.run_time_sizes import sized_dims
from xla_py.hlo.shape import UNBOUNDED, Shape
from xla_py.hlo.types import ElementType
from xla_py.passes.dce import dce
from xla_py.passes.editing import element, laid_out_as, make_tuple
from xla_py.passes.expand.dynamic_checks import size_checks, tied
from xla_py.passes.expand.dynamic_ops import RULES
from xla_py.passes.expand.math_calls import expand_math_calls
from xla_py.passes.expand.padded import Padded, static
from xla_py.passes.expand.splitting import Splitter, Tree
from xla_py.passes.inline_calls import inline_calls
from xla_py.passes.registry import register

_SIZE = Shape(ElementType.S32)
_NO_SIZE = -1
"""What an array with no size of its own takes into a loop, or out of a branch."""
_SIZE_OPS = frozenset({ops.GetDimensionSize, ops.SetDimensionSize, ops.DynamicReshape})
_SIZE_TARGETS = ("PadToStatic", "SliceToDynamic")


def padded_shape(shape: Shape) -> Shape:
    """What the entry takes or gives in place of `shape`, once the pass has run.

    Each dynamic array is a tuple of the padded array and the size of each dynamic dimension.
    """
    if shape.is_tuple:
        return Shape.tuple_of(map(padded_shape, shape.elements))
    return (
        Shape.tuple_of([static(shape), *[_SIZE] * len(shape.dynamic)]) if shape.dynamic else shape
    )


def is_dynamic(shape: Shape) -> bool:
    return bool(shape.dynamic) or any(map(is_dynamic, shape.elements))


def _is_about_sizes(node: Instruction) -> bool:
    return type(node) in _SIZE_OPS or (
        type(node) is ops.CustomCall and node.custom_call_target in _SIZE_TARGETS
    )


@register("remove-dynamic-dimensions")
def remove_dynamic_dimensions(module: Module) -> bool:
    """Leaves only static shapes. Those of the entry change as `padded_shape` says."""
    signature = module.signature
    found = [
        node
        for computation in module.computations
        for node in computation
        if node.shape.dynamic
        or (node.shape.elements and is_dynamic(node.shape))
        or _is_about_sizes(node)
    ]
    if not (found or any(map(is_dynamic, [*signature.parameters, signature.result]))):
        return False
    for node in found:
        if any(UNBOUNDED in leaf.dims for _, leaf in node.shape.leaves()):
            node.unsupported(
                f"{node.shape} has an unbounded dimension",
                "give it a bound, as in f32[<=8], or refine the shapes before converting to HLO",
            )
    inline_calls(module)
    expand_math_calls(module)
    dce(module)  # The sizes of what never runs need not agree.
    old, splitter = module.entry, _SizeSplitter()
    pairs = list(zip(old.parameters, signature.parameters, strict=True))
    parameters = [p.clone(shape=padded_shape(_flagged(p.shape, stated))) for p, stated in pairs]
    module.entry = new = Computation(old.name, parameters)
    arguments = [
        _from_entry(p, shape) for p, shape in zip(parameters, signature.parameters, strict=True)
    ]
    new.root = splitter.to_entry(splitter.run(old, new, arguments), signature.result, old.root)
    module.entry_computation_layout = Signature(
        tuple(map(padded_shape, signature.parameters)), padded_shape(signature.result)
    )
    if any(map(is_dynamic, [*signature.parameters, signature.result])):
        module.input_output_alias = {}  # Paths have changed, and an alias never changes values.
    module.embedded = []
    return True


def _flagged(shape: Shape, like: Shape) -> Shape:
    """`shape`, with the dynamic dimensions of `like`."""
    if shape.is_tuple:
        return Shape.tuple_of(map(_flagged, shape.elements, like.elements))
    return Shape(shape.element_type, shape.dims, shape.layout, like.dynamic)


def _from_entry(node: Instruction, shape: Shape) -> Tree[Padded]:
    if not is_dynamic(shape):
        return node
    parts = [element(node, i) for i in range(len(node.shape.elements))]
    if shape.is_tuple:
        return list(map(_from_entry, parts, shape.elements))
    return Padded(Value(parts[0]), dict(zip(shape.dynamic, map(Value, parts[1:]), strict=True)))


class _SizeSplitter(Splitter[Padded]):
    """Sizes follow the data, not the shapes' marks, which XLA's text may leave out."""

    def is_split(self, shape: Shape) -> bool:
        return bool(shape.dynamic)

    def needs_lowering(self, node: Instruction) -> bool:
        return _is_about_sizes(node) or super().needs_lowering(node)

    def part_shapes(self, shape: Shape) -> list[Shape]:
        return [static(shape), *[_SIZE] * len(shape.dynamic)]

    def join(self, shape: Shape, parts: list[Value]) -> Padded:
        x = Padded(parts[0])
        for d, size in zip(shape.dynamic, parts[1:], strict=True):
            is_own = size != _NO_SIZE
            x = x.resized(d, select(is_own, size, shape.dims[d]), is_own)
        return x

    def parts(self, array: Instruction | Padded, shape: Shape, user: Instruction) -> list[Value]:
        x = Padded.of(array)
        if unmarked := x.sizes.keys() - shape.dynamic:
            user.unsupported(
                f"dimension {min(unmarked)} of {shape} has a dynamic size here",
                "write it as <=N wherever the value enters or leaves a computation",
            )
        sizes = dict.fromkeys(shape.dynamic, constant(_NO_SIZE)) | x.sizes
        sizes |= {d: select(is_own, sizes[d], _NO_SIZE) for d, is_own in x.is_own.items()}
        return [Value(laid_out_as(x.data.node, static(shape))), *sizes.values()]

    def to_entry(self, tree: Tree[Padded], shape: Shape, root: Instruction) -> Instruction:
        if shape.is_tuple:
            pairs = zip(self.elements(tree), shape.elements, strict=True)
            return make_tuple([self.to_entry(part, inner, root) for part, inner in pairs])
        if isinstance(tree, Padded) or (isinstance(tree, Instruction) and shape.dynamic):
            x = Padded.of(tree)  # Callers see all of a dimension that the text calls static.
            data = x.masked(0, sorted(x.sizes.keys() - shape.dynamic))
            tree = Padded(data, {d: x.size(d) for d in shape.dynamic})
        return self.pack(tree, shape, root)

    def lower(self, node: Instruction, operands: list[Tree[Padded]]) -> Tree[Padded]:
        if isinstance(node, ops.Copy | ops.AddDependency | ops.Domain):
            return operands[0]
        rule = next((RULES[op] for op in type(node).__mro__ if op in RULES), None)
        arrays = [Padded.of(x) for x in operands if not isinstance(x, list)]
        if rule is None or len(arrays) < len(operands):
            node.unsupported("it cannot work on dynamic dimensions")
        if any(map(self.affects, node.callees)):
            node.unsupported("the computation that it calls cannot have dynamic dimensions")
        arrays = tied(node, arrays, self.keep)
        given = rule(node, *arrays)
        results = given if isinstance(given, list) else [given]
        for effect in size_checks(node, arrays, results[0]) if results else ():
            self.keep(effect)
        if any(x.is_own for x in arrays) and not isinstance(node, ops.CustomCall):
            results = _with_ownership(node, arrays, results)
        trees: list[Tree[Padded]] = []
        for x, (_, shape) in zip(results, node.shape.leaves(), strict=True):
            data = self.keep(laid_out_as(x.data.node, static(shape)))
            trees.append(Padded(Value(data), x.sizes, x.is_own) if x.sizes else data)
        return trees if node.shape.is_tuple else trees[0]


def _with_ownership(
    node: Instruction, operands: list[Padded], results: list[Padded]
) -> list[Padded]:
    """A result's size is its own if any is that it comes from."""
    certain = sized_dims(node, [x.sizes.keys() - x.is_own for x in operands])
    doubtful = [
        (flag, sized_dims(node, [[d] if other is x else [] for other in operands]))
        for x in operands
        for d, flag in x.is_own.items()
    ]
    return [
        Padded(
            x.data,
            x.sizes,
            {
                d: reduce(operator.or_, [flag for flag, sized in doubtful if d in sized[i]])
                for d in x.sizes.keys() - certain[i]
            },
        )
        for i, x in enumerate(results)
    ]
