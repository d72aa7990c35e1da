"""Turning groups of fusions into `blocks` kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.attributes import OperandAlias
from xla_py.hlo.computation import Computation
from xla_py.hlo.decisions import Decision
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Blocks
from xla_py.passes.editing import element, make_tuple
from xla_py.passes.fusion.accesses import Accesses
from xla_py.passes.fusion.outlining import ALIASES, assemble

Result = tuple[Instruction, int]
"""An instruction, and one of its arrays."""


class Group(NamedTuple):
    fusions: dict[ops.Fusion, Accesses]
    """In the order in which they run."""
    rows: int
    block_rows: int
    decisions: tuple[Decision, ...]


def result_of(node: Instruction) -> Result:
    """The array that `node` is another name for."""
    while isinstance(node, ops.Bitcast) and node.element_type is node.operand.element_type:
        node = node.operand
    if isinstance(node, ops.GetTupleElement) and isinstance(node.operand, ops.Fusion):
        return node.operand, node.index
    return node, 0


def results_of(fusion: Instruction) -> list[Result]:
    return [(fusion, i) for i in range(max(1, len(fusion.shape.elements)))]


def wrap_groups(computation: Computation, groups: Sequence[Group]) -> Computation:
    """A computation with a kernel for each group, which yields only what is used outside it."""
    group_of = {fusion: group for group in groups for fusion in group.fusions}
    order = computation.instructions
    steps = [node for node in order if not isinstance(node, (ops.Fusion, *ALIASES))]
    used = [computation.root, *(operand for node in steps for operand in node.operands)]
    for fusion, group in group_of.items():
        used += (x for x in fusion.operands if result_of(x)[0] not in group.fusions)
    outside = set(_with_aliases(used))
    names: dict[Result, Instruction] = {
        result_of(node): node
        for node in outside
        if (isinstance(node, ops.Fusion) and not node.shape.is_tuple)
        or (isinstance(node, ops.GetTupleElement) and isinstance(node.operand, ops.Fusion))
    }
    kernels = [_wrap(group, names) for group in groups]
    unfused = outside.union(steps).difference(names.values(), group_of)
    return assemble(computation, kernels, unfused)


def _with_aliases(nodes: Iterable[Instruction]) -> dict[Instruction, None]:
    """The nodes, and what they are other names for."""
    found = dict.fromkeys(nodes)
    pending = list(found)
    while pending:
        if isinstance(node := pending.pop(), ALIASES):
            pending += (operand for operand in node.operands if operand not in found)
            found.update(dict.fromkeys(node.operands))
    return found


def _wrap(group: Group, names: dict[Result, Instruction]) -> tuple[Blocks, list[Instruction]]:
    """An unattached kernel, and the instructions that its results stand for."""
    *_, last = group.fusions
    body = Computation(f"kernel_{last.name}")
    operands: list[Instruction] = []
    shared: dict[Instruction, ops.Parameter] = {}
    arrays: dict[Result, Instruction] = {}
    updated: dict[Result, int] = {}

    def parameter(operand: Instruction) -> ops.Parameter:
        operands.append(operand)
        shape = operand.shape.without_layouts()
        return body.add(ops.Parameter(number=len(operands) - 1, shape=shape, name=operand.name))

    for fusion in group.fusions:
        aliases = {a.operand: sum(a.output_path) for a in fusion.output_to_operand_aliasing}
        arguments: list[Instruction] = []
        for number, operand in enumerate(fusion.operands):
            if number in aliases:
                updated[fusion, aliases[number]] = len(operands)
                arguments.append(parameter(operand))
            elif inside := arrays.get(result_of(operand)):
                is_same = inside.shape == operand.shape
                arguments.append(inside if is_same else ops.Bitcast(inside, shape=operand.shape))
            else:
                arguments.append(
                    shared.get(operand) or shared.setdefault(operand, parameter(operand))
                )
        copy = body.add(fusion.clone(arguments))
        for result in results_of(fusion):
            arrays[result] = element(copy, result[1]) if fusion.shape.is_tuple else copy

    results = [result for result in arrays if result in names or result in updated]
    outputs = [arrays[result] for result in results]
    body.root = outputs[0] if len(outputs) == 1 else make_tuple(outputs)
    paths = dict(zip(results, (path for path, _ in body.root.shape.leaves()), strict=True))
    kernel = Blocks(
        *operands,
        shape=body.root.shape,
        name=last.name,
        calls=body,
        rows=group.rows,
        block_rows=group.block_rows,
        output_to_operand_aliasing=tuple(OperandAlias(paths[r], n) for r, n in updated.items()),
        may_overwrite=tuple(
            OperandAlias(path, shared[operand].number)
            for result, path in paths.items()
            for operand in _overwritable(result, group)
            if operand in shared
        ),
    )
    kernel.location, kernel.annotations = last.location, last.annotations
    kernel.decisions = group.decisions
    return kernel, [names.get(result) or element(*result) for result in results]


def _overwritable(result: Result, group: Group) -> Iterator[Instruction]:
    """The operands that a result may share its buffer with."""
    writer, index = result
    assert isinstance(writer, ops.Fusion)
    others = {x for fusion in group.fusions if fusion is not writer for x in fusion.operands}
    for number, operand in enumerate(writer.operands):
        if operand not in others and group.fusions[writer].can_overwrite(index, number):
            yield operand
