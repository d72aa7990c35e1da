"""Turning groups of instructions into fusions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from xla_py.hlo import ops
from xla_py.hlo.attributes import OperandAlias
from xla_py.hlo.computation import Computation, post_order
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES, UPDATES, updated_operands
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Layer, Parts
from xla_py.hlo.shape import Shape
from xla_py.passes.constants import constant, filled
from xla_py.passes.editing import arrays_of, element, make_tuple
from xla_py.passes.inline_calls import CONTROL_FLOW

ALIASES = (ops.Tuple, ops.GetTupleElement, ops.Bitcast)
"""Ops that only give arrays other names."""

_RUN_STEPS = (*CONTROL_FLOW, Layer)


def is_literal(node: Instruction) -> bool:
    """A constant small enough to be written into code."""
    return isinstance(node, ops.Constant) and node.shape.is_array and node.shape.size == 1


def control_flow_computations(module: Module) -> list[Computation]:
    """The computations that run step by step, unlike combiners and fusions; callees first."""
    return post_order([module.entry], _steps_called_by)


def on_one_core(module: Module) -> list[Computation]:
    """Those of them that one thread runs alone, inside a `parts`."""
    nodes = (node for each in control_flow_computations(module) for node in each)
    return post_order([node.body for node in nodes if isinstance(node, Parts)], _steps_called_by)


def _steps_called_by(computation: Computation) -> Iterable[Computation]:
    for node in computation:
        if isinstance(node, _RUN_STEPS):
            yield from node.callees


def rewrite_control_flow(module: Module, rewrite: Callable[[Computation], Computation]) -> bool:
    """Replaces each computation that runs step by step with a new one."""
    module.entry_computation_layout = module.signature
    rewritten: dict[Computation, Computation] = {}
    for computation in control_flow_computations(module):
        rewritten[computation] = rewrite(computation)
        for node in rewritten[computation]:
            node.retarget(rewritten)
    module.entry, module.embedded = rewritten[module.entry], []
    return True


class Outliner:
    """Builds fusions. Those that do the same work share one computation, and so compile once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[Computation]] = {}
        """A list of one, so that a long key is hashed only once."""

    def outline(
        self,
        members: Sequence[Instruction],
        outputs: Sequence[Instruction],
        read: Collection[Instruction],
    ) -> ops.Fusion:
        """An unattached fusion of the members, which come operands first.

        An operand that is not in `read`, such as a piece of a concatenation that is sliced away,
        is not passed in: zeros stand for it.
        """
        operands: list[Instruction] = []
        aliased: list[int] = []
        numbers: dict[Instruction, int] = {}
        """A member's place in `members`, or minus one minus an operand's number."""
        rows = []
        for place, node in enumerate(members):
            updated = len(updated_operands(node)) if isinstance(node, UPDATES) else 0
            arguments: list[int | Shape] = []
            for position, operand in enumerate(node.operands):
                if position < updated:
                    # Its own parameter: writing to an array is apart from any reading of it.
                    aliased.append(len(operands))
                    operands.append(operand)
                    arguments.append(-len(operands))
                    continue
                if operand not in read:
                    arguments.append(operand.shape)
                    continue
                if operand not in numbers:
                    operands.append(operand)
                    numbers[operand] = -len(operands)
                arguments.append(numbers[operand])
            numbers[node] = place
            rows.append((node, tuple(arguments)))
        results = tuple(numbers[output] for output in outputs)
        shapes = tuple(operand.shape.without_layouts() for operand in operands)
        key = shapes, results, *[(signature_of(node), arguments) for node, arguments in rows]
        if not (alike := self._known.setdefault(key, [])):
            alike.append(_computation(f"fused_{outputs[0].opcode}", shapes, rows, results))
        (calls,) = alike
        paths = [path for path, _ in calls.root.shape.leaves()] if aliased else []
        fusion = ops.Fusion(
            *operands,
            shape=calls.root.shape,
            name=outputs[0].name,
            kind="kInput" if isinstance(outputs[0], HEROES) else "kLoop",
            calls=calls,
            output_to_operand_aliasing=tuple(map(OperandAlias, paths, aliased)),
        )
        fusion.location, fusion.annotations = outputs[0].location, metadata_of(outputs[0])
        return fusion


def metadata_of(node: Instruction) -> tuple[tuple[str, str], ...]:
    return node.annotations and tuple(pair for pair in node.annotations if pair[0] == "metadata")


def signature_of(node: Instruction) -> Hashable:
    """All that its value depends on, besides its operands."""
    if isinstance(node, ops.Constant):
        return node.literal.fingerprint()
    return type(node), node.shape, *[getattr(node, key) for key in node.attributes]


def _computation(
    name: str,
    shapes: Sequence[Shape],
    rows: Sequence[tuple[Instruction, tuple[int | Shape, ...]]],
    results: Sequence[int],
) -> Computation:
    parameters = [ops.Parameter(number=i, shape=s, name=f"p{i}") for i, s in enumerate(shapes)]
    computation = Computation(name, parameters)
    copies: list[Instruction] = []

    def operand(source: int | Shape) -> Instruction:
        if isinstance(source, Shape):
            return filled(constant(0, source.element_type), source.dims)
        return copies[source] if source >= 0 else parameters[-1 - source]

    for node, arguments in rows:
        copies.append(computation.add(node.clone([operand(source) for source in arguments])))
    arrays = [array for n in results for array in arrays_of(copies[n])]
    computation.root = arrays[0] if len(arrays) == 1 else make_tuple(arrays)
    return computation


def assemble(
    computation: Computation,
    fusions: Sequence[tuple[Instruction, Sequence[Instruction]]],
    unfused: Collection[Instruction],
) -> Computation:
    """A new computation in which each unattached fusion stands for the outputs listed with it."""
    source: dict[Instruction, Instruction] = {node: node for node in unfused}
    stands_for = dict(fusions)
    for fusion, outputs in fusions:
        source.update(dict.fromkeys(outputs, fusion))
    position = {node: i for i, node in enumerate(computation.instructions)}
    starts = sorted(
        (node for node in source if not is_literal(node) or node is computation.root),
        key=lambda node: position.get(node, -1),
    )
    # A fusion runs where its last output stood; side effects keep their order.
    ordered = reversed(dict.fromkeys(source[node] for node in reversed(starts)))
    result = Computation(computation.name)
    new: dict[Instruction, Instruction] = {}
    for node in post_order(ordered, lambda node: [source[o] for o in node.operands]):
        operands = [new[operand] for operand in node.operands]
        if node not in stands_for:
            new[node] = result.add(_moved(node, operands))
            continue
        arrays = iter(arrays_of(result.add(node.clone(operands))))
        for output in stands_for[node]:
            parts = [next(arrays) for _ in output.shape.leaves()]
            new[output] = make_tuple(parts) if output.shape.is_tuple else parts[0]
    result.root = new[computation.root]
    return result


def _moved(node: Instruction, operands: Sequence[Instruction]) -> Instruction:
    if isinstance(node, ops.Reshape):
        return ops.Bitcast(*operands, shape=node.shape)
    if isinstance(node, ops.GetTupleElement):
        return element(operands[0], node.index)
    return node.clone(operands)
