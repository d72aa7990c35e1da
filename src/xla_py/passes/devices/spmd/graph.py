"""A module as steps on single arrays. It has no tuples or calls, only loops and branches."""

from __future__ import annotations

import enum
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.targets import MARKERS, TO_SHARDS, TO_WHOLE
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import shardy
from xla_py.hlo.sharding.axes import Axis
from xla_py.passes.devices.spmd.spreads import Spread
from xla_py.passes.devices.spmd.stated import Border, Stated, Statements
from xla_py.passes.editing import split_as
from xla_py.passes.expand.markers import drop_marker

_MANUAL_BODY = "xla.sdy.manual_computation_body"


class Variable:
    """One array, or a token, and how it should be spread."""

    __slots__ = ("manual", "open", "replicated", "shape", "spread", "users")

    def __init__(self, shape: Shape, manual: Axis) -> None:
        none = manual.nothing
        self.shape = shape
        self.manual = manual
        """Across this, partitions have arrays of their own, as inside a `shard_map`."""
        self.spread = Spread((none,) * shape.rank, none)
        self.open = frozenset(() if shape.dynamic or not shape.size else range(shape.rank))
        self.replicated = none
        self.users: list[Step | None] = []
        """None stands for the end of a region."""

    def take(self, stated: Stated) -> None:
        """Whatever a statement says of the manual axes is true already."""
        cuts, partial, operator = stated.spread
        cuts = tuple(cut.apart_from(self.manual) for cut in cuts)
        self.spread = Spread(cuts, partial.apart_from(self.manual), operator)
        self.open &= stated.open
        self.replicated = stated.replicated


class Kind(enum.Enum):
    OP = enum.auto()
    CONSTRAINT = enum.auto()
    """Gives its one input, spread as its output says."""
    ENTER = enum.auto()
    LEAVE = enum.auto()


@dataclass(eq=False, slots=True)
class Step:
    node: Instruction
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    manual: Axis
    kind: Kind = Kind.OP
    regions: Sequence[Region] = ()
    border: Border | None = None
    home: int | None = None
    """The partition that runs it, if only one does."""


@dataclass(eq=False)
class Region:
    computation: Computation
    parameters: Sequence[Variable]
    steps: list[Step] = field(default_factory=list)
    results: Sequence[Variable] = ()

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for region in step.regions:
                yield from region.walk()


class Graph:
    def __init__(self, module: Module, partitions: int) -> None:
        self.statements = Statements(module, partitions)
        self.alike: list[Sequence[Variable]] = []
        """Arrays that had best be spread alike, though no step says so."""
        self._groups: dict[tuple[int, tuple[int, ...]], list[Variable]] = defaultdict(list)
        self._none = Axis.none(partitions)
        entry = module.entry
        self._unread: set[Instruction] = {*entry.parameters}
        """Instructions whose shardings say nothing new."""
        if self.statements.meshes and isinstance(entry.root, ops.Tuple):
            self._unread.add(entry.root)  # With Shardy, it calls open results replicated.
        parameters = self._parameters(module)
        self.entry = self._region(entry, parameters, self._none)
        self.alike += self._groups.values()

    def _parameters(self, module: Module) -> list[Variable]:
        """One with no sharding is replicated, unless the header leaves the choice to us."""
        allowed = module.annotations.get("allow_spmd_sharding_propagation_to_parameters", "")
        choices = itertools.cycle(re.findall("true|false", allowed) or ["false"])
        parameters = []
        for node in module.entry.parameters:
            variables = _fresh(node.shape, self._none)
            for x, stated in itertools.zip_longest(variables, self.statements.of(node)):
                if next(choices) == "false" or stated:
                    x.take(stated or self.statements.replicated(x.shape))
            parameters += variables
        return parameters

    def _region(self, body: Computation, parameters: Sequence[Variable], manual: Axis) -> Region:
        region = Region(body, parameters)
        region.results = self._read(body, parameters, manual, region.steps)
        for x in region.results:
            x.users.append(None)
        return region

    def _read(
        self, body: Computation, arguments: Sequence[Variable], manual: Axis, steps: list[Step]
    ) -> Sequence[Variable]:
        """Adds the steps of a computation, and gives its results."""
        shapes = [parameter.shape for parameter in body.parameters]
        given: Sequence[Sequence[Variable]] = split_as(shapes, arguments)
        arrays: dict[Instruction, Sequence[Variable]] = {}
        elements: dict[Instruction, list[list[Variable]]] = {}
        for node in body:
            is_new = False
            if isinstance(node, ops.Parameter):
                results = given[node.number]
            elif isinstance(node, ops.GetTupleElement):
                if node.operand not in elements:
                    whole = node.operand
                    elements[whole] = split_as(whole.shape.elements, arrays[whole])
                results = elements[node.operand][node.index]
            else:
                inputs = [x for operand in node.operands for x in arrays[operand]]
                results, is_new = self._read_op(node, inputs, manual, steps)
            arrays[node] = self._as_stated(node, results, is_new, steps)
        return arrays[body.root]

    def _read_op(
        self, node: Instruction, inputs: Sequence[Variable], manual: Axis, steps: list[Step]
    ) -> tuple[Sequence[Variable], bool]:
        """Its results, and whether they are variables of its own."""
        if isinstance(node, ops.Tuple):
            return inputs, False
        if isinstance(node, ops.Call | ops.Fusion):
            (callee,) = node.callees
            inside = (
                manual.union(self._manual_axis(node)) if _MANUAL_BODY in callee.name else manual
            )
            return self._read(callee, inputs, inside, steps), False
        if isinstance(node, ops.CustomCall) and node.custom_call_target in MARKERS:
            return self._read_marker(node, inputs, manual, steps), False
        if isinstance(node, ops.PartitionId) and manual.size == 1:
            manual = manual.spare
        manual = _manual_of(inputs, manual.union(self._stated_manual(node)))
        step = Step(node, inputs, _fresh(node.shape, manual), manual)
        if isinstance(node, ops.While):
            step.regions = [
                self._region(c, step.outputs, manual) for c in (node.condition, node.body)
            ]
            self._join(step.outputs, [inputs, step.regions[1].results])
        elif isinstance(node, ops.Conditional):
            given = split_as([x.shape for x in node.branch_operands], inputs[1:])
            branches = zip(node.branch_computations, given, strict=True)
            step.regions = [self._region(*branch, manual) for branch in branches]
            self._join(step.outputs, [region.results for region in step.regions])
        elif isinstance(node, ops.CustomCall | ops.Rng):
            step.home = self.statements.home(node)
            if step.home is None and isinstance(node, ops.Rng) and manual.size == 1:
                step.home = 0  # All partitions must see the same draw.
        _add(steps, step)
        return step.outputs, not step.regions

    def _join(self, targets: Sequence[Variable], sources: list[Sequence[Variable]]) -> None:
        """Each target takes the value of one of its sources."""
        for target, *others in zip(targets, *sources, strict=True):
            self.alike += ((x, target) for x in others if x is not target)
            for x in others:
                if x.spread.partial.size > 1 and x.spread.partial.is_apart(target.manual):
                    target.spread = x.spread._replace(cuts=target.spread.cuts)

    def _as_stated(
        self, node: Instruction, results: Sequence[Variable], is_new: bool, steps: list[Step]
    ) -> Sequence[Variable]:
        if not node.annotations or node in self._unread or is_border(node):
            return results
        results = list(results)
        for i, stated in enumerate(self.statements.of(node)):
            if stated is None:
                continue
            if not is_new:
                results[i] = _constrained(node, results[i], steps)
            results[i].take(stated)
        for i, group in self.statements.groups(node):
            for x in results[i : i + 1]:
                self._groups[-1 - group, x.shape.dims].append(x)
        return results

    def _stated_manual(self, node: Instruction) -> Axis:
        is_stated = "manual" in node.annotation("sharding")
        return self.statements.manual_axis(node) if is_stated else self._none

    def _manual_axis(self, call: Instruction) -> Axis:
        """Only the markers round the call of a manual computation say which axes it has."""
        near = [*call.operands, *call.users]
        near += [x.operand for x in call.operands if isinstance(x, ops.GetTupleElement)]
        near += [y for x in call.users if isinstance(x, ops.GetTupleElement) for y in x.users]
        border = next(filter(is_border, near), None)
        return self.statements.manual_axis(border) if border else self._none.spare

    def _read_marker(
        self, node: ops.CustomCall, inputs: Sequence[Variable], manual: Axis, steps: list[Step]
    ) -> Sequence[Variable]:
        count = len(list(node.shape.leaves()))
        if is_border(node):
            return self._cross(node, inputs, manual, steps) if count else ()
        drop_marker(node)  # It refuses a marker that does not give its operands.
        if (group := shardy.attributes_of(node, self.statements.meshes).group) is not None:
            for x in inputs:
                self._groups[group, x.shape.dims].append(x)
        return inputs[:count]

    def _cross(
        self, node: ops.CustomCall, inputs: Sequence[Variable], manual: Axis, steps: list[Step]
    ) -> list[Variable]:
        """Enters or leaves a manual computation."""
        entering = node.custom_call_target in TO_SHARDS
        given, shapes = [x.shape for x in inputs], [leaf for _, leaf in node.shape.leaves()]
        if len(given) != len(shapes):
            node.fail(f"has {len(given)} operands, but {len(shapes)} results")
        wholes, shards = (given, shapes) if entering else (shapes, given)
        borders = self.statements.borders(node, entering, wholes, shards)
        stated = self.statements.manual_axis(node)
        results = []
        for x, shape, border in zip(inputs, shapes, borders, strict=True):
            if entering:
                x = _constrained(node, x, steps)
                x.take(border.outside)
                cut = border.manual_partial.then(*border.manual_cuts)
                result = Variable(shape, _manual_of([x], manual.union(stated).union(cut)))
            else:
                is_own_notation = node.custom_call_target.startswith("SPMD")
                result = Variable(shape, manual.union(stated) if is_own_notation else manual)
                result.take(border.outside)
            kind = Kind.ENTER if entering else Kind.LEAVE
            _add(steps, Step(node, [x], [result], result.manual, kind, border=border))
            results.append(result)
        return results


def is_border(node: Instruction) -> bool:
    return isinstance(node, ops.CustomCall) and node.custom_call_target in TO_SHARDS + TO_WHOLE


def _constrained(node: Instruction, x: Variable, steps: list[Step]) -> Variable:
    result = Variable(x.shape, x.manual)
    _add(steps, Step(node, [x], [result], x.manual, Kind.CONSTRAINT))
    return result


def _add(steps: list[Step], step: Step) -> None:
    steps.append(step)
    for x in step.inputs:
        x.users.append(step)


def _manual_of(inputs: Iterable[Variable], manual: Axis) -> Axis:
    for x in inputs:
        manual = manual.union(x.manual)
    return manual


def _fresh(shape: Shape, manual: Axis) -> list[Variable]:
    return [Variable(leaf, manual) for _, leaf in shape.leaves()]
