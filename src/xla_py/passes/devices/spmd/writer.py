"""Writes the program of one partition, step by step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, full
from xla_py.hlo.computation import Computation
from xla_py.hlo.dimensions import Role
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding.axes import Axis
from xla_py.hlo.types import Kind as TypeKind
from xla_py.passes.combiners import operator_of
from xla_py.passes.constants import uniform_number
from xla_py.passes.devices.spmd import indexing, movement, transforms, windows
from xla_py.passes.devices.spmd.choosing import Choice, choose, width_of
from xla_py.passes.devices.spmd.custom import PARTITIONERS
from xla_py.passes.devices.spmd.graph import Kind, Region, Step, Variable
from xla_py.passes.devices.spmd.methods import (
    Job,
    Rule,
    applied,
    local_shape,
    on_shards,
    plain_rule,
)
from xla_py.passes.devices.spmd.nesting import leaves_of, nested_like
from xla_py.passes.devices.spmd.routes import moved_bytes
from xla_py.passes.devices.spmd.shards import Shard, Traffic
from xla_py.passes.devices.spmd.spreads import Cuts, Spread, shard_size
from xla_py.passes.editing import laid_out_as, make_tuple, split_as, with_leaves

_METHODS = indexing.METHODS | movement.METHODS | transforms.METHODS | windows.METHODS

_MOVING = (ops.Slice, ops.Concatenate, ops.Reverse, ops.DynamicSlice, ops.DynamicUpdateSlice)

_KEPT_BYTES = 256 << 10
"""A gathered array larger than this is gathered again for a later use, rather than held."""
_RECENT_STEPS = 16


def rule_of(step: Step) -> Rule | None:
    """None if the step is no plain op, or if it needs all its arrays whole."""
    if step.kind is not Kind.OP or step.regions or step.home is not None:
        return None
    if step.manual.size == len(step.manual.places) or (rule := step.node.dimension_rule()) is None:
        return None
    if any(x.shape.dynamic or 0 in x.shape.dims for x in (*step.inputs, *step.outputs)):
        return None
    method = _METHODS.get(type(step.node))
    return (method.rule if method else plain_rule)(step.node, rule)


def write_region(
    region: Region, results: Sequence[Spread], rules: Mapping[Step, Rule], traffic: Traffic
) -> Computation:
    return _Writer(region, rules, traffic).write(results)


class _Writer:
    def __init__(self, region: Region, rules: Mapping[Step, Rule], traffic: Traffic) -> None:
        self.region, self.rules, self.traffic = region, rules, traffic
        self.computation = Computation(region.computation.name)
        self.held: dict[Variable, list[Shard]] = {}
        """The forms in which each array has been written so far."""
        self.recipes: dict[Variable, Step] = {}
        """Arrays that are cheaper to make again, however they are wanted, than to move."""
        self.expiry: dict[tuple[Variable, Spread], int] = {}
        self.position = 0

    def write(self, results: Sequence[Spread]) -> Computation:
        old = self.region.computation
        given = split_as([node.shape for node in old.parameters], self.region.parameters)
        for node, variables in zip(old.parameters, given, strict=True):
            shapes = (local_shape(x.shape, x.spread.cuts) for x in variables)
            parameter = node.clone(shape=_laid_out_like(node.shape, shapes))
            parameter.sharding = None
            self._define(variables, map(Value, leaves_of(self.computation.add(parameter))))
        for self.position, step in enumerate(self.region.steps):  # noqa: B020
            self.traffic.subject = step.node.name
            self._write(step)
        self.traffic.subject, self.traffic.reason = old.root.name, f"it leaves {old.name} so"
        values = [
            self.get(*pair).value.node for pair in zip(self.region.results, results, strict=True)
        ]
        self.computation.root = nested_like(old.root.shape, iter(values))
        self._remove_unused()
        return self.computation

    def _remove_unused(self) -> None:
        """Our collectives count as side effects, so nothing later would remove them."""
        body = self.computation
        for node in reversed(body.instructions):
            is_unused = node.parent is body and not node.users and node is not body.root
            if is_unused and (node in self.traffic.written or body.is_dead(node)):
                body.remove(node)

    # Arrays

    def _define(self, variables: Sequence[Variable], values: Iterable[Value]) -> None:
        """With values that are spread as planned."""
        pairs = zip(variables, values, strict=True)
        self._hold(variables, [Shard(value, x.shape, x.spread, x.manual) for x, value in pairs])

    def _hold(self, variables: Sequence[Variable], shards: Sequence[Shard]) -> None:
        for x, shard in zip(variables, shards, strict=True):
            self.computation.add(shard.value.node)
            self.held[x] = [shard._replace(manual=x.manual)]

    def _forms(self, x: Variable) -> list[Shard]:
        held = self.held[x]
        return [s for s in held if self.expiry.get((x, s.spread), self.position) >= self.position]

    def _nearest(self, x: Variable, spread: Spread) -> tuple[float, Shard]:
        dims, width = x.shape.dims, width_of(x)
        costs = ((moved_bytes(dims, width, s.spread, spread, x.manual), s) for s in self._forms(x))
        return min(costs, key=lambda pair: (pair[0], pair[1].spread != spread))

    def cost(self, x: Variable, spread: Spread) -> float:
        return 0 if x in self.recipes else self._nearest(x, spread)[0]

    def get(self, x: Variable, spread: Spread) -> Shard:
        """The array in this spread, by the cheapest route from a form that exists."""
        if x in self.recipes and not any(s.spread == spread for s in self.held[x]):
            (made,) = self._run(self.recipes[x], [spread.reduced()])
            self.held[x].append(made._replace(manual=x.manual))
        _, source = self._nearest(x, spread)
        return self._moved(x, source, spread)

    def _moved(self, x: Variable, source: Shard, spread: Spread) -> Shard:
        shard = self.traffic.reshard(source, spread)
        self.computation.add(shard.value.node)
        if shard is not source:
            self.held[x] = [shard, *(s for s in self._forms(x) if s.spread != spread)]
            self.expiry.pop((x, spread), None)
        size = shard_size(x.shape.dims, spread.cuts)
        is_large = size * width_of(x) > _KEPT_BYTES
        if is_large and (size > source.value.shape.size or (x, spread) in self.expiry):
            self.expiry[x, spread] = self.position + _RECENT_STEPS
        return shard

    def _whole(self, x: Variable) -> Shard:
        return self.get(x, Spread((x.manual.nothing,) * x.shape.rank, x.manual.nothing))

    # Steps

    def _write(self, step: Step) -> None:
        node = step.node
        if step.kind is Kind.CONSTRAINT:
            self._constrain(step)
        elif step.border:
            self._cross(step)
        elif step.regions:
            self._control(step)
        elif isinstance(node, ops.CustomCall) and node.custom_call_target in PARTITIONERS:
            self._custom(step, node)
        elif step in self.rules and isinstance(node, ops.Identity):
            spreads = [
                x.spread.reduced() for x in (*step.outputs, *step.inputs[len(step.outputs) :])
            ]
            self._as_it_is(step, list(map(self.get, step.inputs, spreads)), spreads)
        elif step in self.rules and isinstance(node, ops.Broadcast | ops.Iota):
            self.recipes[step.outputs[0]], self.held[step.outputs[0]] = step, []
        elif step in self.rules and step.outputs:
            self._hold(step.outputs, self._run(step, [x.spread for x in step.outputs]))
            for x in step.outputs:
                self._settle(x)
        else:
            self._on_whole_arrays(step)

    def _settle(self, x: Variable) -> None:
        """Partial results are combined at once, unless their one user can take them as they are."""
        (shard,), user = self.held[x], x.users[0] if len(x.users) == 1 else None
        can_wait = user is not None and (user.kind is Kind.CONSTRAINT or x in self._terms(user))
        if shard.spread.partial.size > 1 and not can_wait:
            self.held[x] = [self._moved(x, shard, x.spread)]

    def _constrain(self, step: Step) -> None:
        (x,), (result,) = step.inputs, step.outputs
        self.traffic.reason = "the program asks for that sharding"
        if x in self.recipes and not any(each.shape.dims for each in self.recipes[x].inputs):
            self.recipes[result], self.held[result] = self.recipes[x], []
        else:
            self._hold([result], [self.get(x, result.spread)])

    def _cross(self, step: Step) -> None:
        """The inside sees one part of the array, which may be cut further along the other axes."""
        (x,), (result,), border = step.inputs, step.outputs, step.border
        assert border is not None
        self.traffic.reason = "a manual computation takes and gives it so"
        inner, outer = (result, x) if step.kind is Kind.ENTER else (x, result)
        manual = border.manual_partial.then(*border.manual_cuts).union(inner.manual)
        cuts = tuple(map(Axis.dividing, inner.spread.cuts, inner.shape.dims))
        is_even = border.manual_cuts == tuple(
            map(Axis.dividing, border.manual_cuts, outer.shape.dims)
        )
        if not (is_even and manual.is_apart(manual.nothing.then(*cuts))):
            cuts = (manual.nothing,) * len(cuts)
        inside = Spread(cuts, manual.nothing)
        outside = border.outside.spread._replace(
            cuts=tuple(map(Axis.then, border.manual_cuts, cuts)), partial=border.manual_partial
        )
        source, target = (outside, inside) if inner is result else (inside, outside)
        self._hold(
            [result], [Shard(self.get(x, source).value, result.shape, target, result.manual)]
        )

    def _control(self, step: Step) -> None:
        node, results = step.node, [x.spread for x in step.outputs]
        self.traffic.reason = f"the {node.opcode} takes it so"
        if isinstance(node, ops.While):
            inputs = list(map(self.get, step.inputs, results))
            truth = [Spread((), step.manual.nothing)]
            condition, body = (
                write_region(*pair, self.rules, self.traffic)
                for pair in zip(step.regions, (truth, results), strict=True)
            )
            node = node.clone(condition=condition, body=body)
        else:
            inputs = [
                self._whole(step.inputs[0]),
                *(self.get(x, x.spread) for x in step.inputs[1:]),
            ]
            branches = (write_region(r, results, self.rules, self.traffic) for r in step.regions)
            node = node.clone(branch_computations=tuple(branches))
        self._as_it_is(step, inputs, results, node)

    def _as_it_is(
        self,
        step: Step,
        inputs: Sequence[Shard],
        results: Sequence[Spread],
        node: Instruction | None = None,
    ) -> None:
        """Writes the op on these shards, which gives results in these spreads."""
        pairs = list(zip(step.outputs, results, strict=False))
        shapes = [local_shape(x.shape, spread.cuts) for x, spread in pairs]
        twin = applied(node or step.node, [x.value for x in inputs], shapes)
        values = map(Value, leaves_of(self.computation.add(twin)))
        shards = [Shard(v, x.shape, s, x.manual) for v, (x, s) in zip(values, pairs, strict=True)]
        self._hold(step.outputs, shards)

    def _on_whole_arrays(self, step: Step) -> None:
        self.traffic.reason = (
            f"the {_kind_of(step.node)} has no dimension rule"
            if step.home is None
            else f"the {_kind_of(step.node)} runs on device {step.home} alone"
        )
        inputs, none = list(map(self._whole, step.inputs)), step.manual.nothing
        results = [Spread((none,) * x.shape.rank, none) for x in step.outputs]
        if step.home is None:
            return self._as_it_is(step, inputs, results)
        values = leaves_of(self.computation.add(_at_home(step, inputs)))
        shards = [
            Shard(Value(value), x.shape, spread, x.manual)
            for value, x, spread in zip(values, step.outputs, results, strict=True)
        ]
        for i, shard in enumerate(shards):
            if shard.shape.is_array:
                shards[i] = shard._replace(value=self.traffic.broadcast(shard, step.home))
        return self._hold(step.outputs, shards)

    def _custom(self, step: Step, node: ops.CustomCall) -> None:
        self.traffic.reason = f"the partitioner of {node.custom_call_target} asks for it"
        given, wanted = ([x.spread.placement for x in side] for side in (step.inputs, step.outputs))
        body, operands, results = PARTITIONERS[node.custom_call_target](node, given, wanted)
        inputs = list(map(self.get, step.inputs, map(Spread.of, operands)))
        values = [x.value.node for x in inputs]
        if body is not None:
            values = list(leaves_of(self.computation.add(ops.Call(*values, to_apply=body))))
        shards = [
            Shard(Value(value), x.shape, Spread.of(placement), x.manual)
            for x, value, placement in zip(step.outputs, values, results, strict=False)
        ]
        self._hold(step.outputs, shards)

    def _run(self, step: Step, wanted: Sequence[Spread]) -> list[Shard]:
        """Writes an op that has a rule."""
        rule, none = self.rules[step], step.manual.nothing
        pending = self._pending_sum(step)
        fixed = step.manual.then(pending)

        def cost(x: Variable, cuts: Cuts) -> float:
            return self.cost(x, spread_of(x, cuts))

        def spread_of(x: Variable, cuts: Cuts) -> Spread:
            return Spread(cuts, pending if x in self._terms(step) else none)

        choice = choose(step, rule, wanted, pending, cost)
        inputs = []
        for i, (x, cuts) in enumerate(zip(step.inputs, choice.operands, strict=True)):
            self.traffic.reason = _reason(step, rule, i, choice)
            inputs.append(self.get(x, spread_of(x, cuts))._replace(manual=fixed))
        inputs = [x._replace(spread=x.spread.reduced()) for x in inputs]
        self.traffic.reason = ""
        job = Job(step.node, rule, inputs, choice.results, choice.summed, fixed, self.traffic)
        is_special = any(factor in choice.assignment for factor in rule.special)
        results = _METHODS[type(step.node)].write(job) if is_special else on_shards(job)
        return [
            x._replace(spread=x.spread._replace(partial=pending.then(x.spread.partial)))
            for x in results
        ]

    @staticmethod
    def _terms(step: Step) -> Sequence[Variable]:
        """The inputs in which the op is linear. Some ops count only for unreduced values."""
        node = step.node if step.kind is Kind.OP else None
        if isinstance(node, ops.Add | ops.Subtract | ops.Negate | ops.Reshape | ops.Transpose):
            return step.inputs
        unreduced = [x for x in step.inputs if x.spread.partial.size > 1]
        if isinstance(node, _MOVING) and any(x.shape.dims for x in unreduced):
            return [x for x in step.inputs if x.shape.dims]
        if isinstance(node, ops.Multiply | ops.Dot) and len(unreduced) == 1:
            return unreduced
        if isinstance(node, ops.Convert) and node.element_type.kind is TypeKind.FLOAT:
            return [x for x in unreduced if x.shape.element_type.kind is TypeKind.FLOAT]
        if isinstance(node, ops.Reduce) and operator_of(node.to_apply) is ops.Add:
            return step.inputs[:1] if uniform_number(node.operands[1]) == 0 else ()
        return ()

    def _pending_sum(self, step: Step) -> Axis:
        """Partial sums go through a linear op as they are, so that fewer need combining."""
        none, partials = step.manual.nothing, set()
        for x in self._terms(step):
            forms = self.held[x]
            is_wanted = len(x.users) == 1 or x.spread.partial.size > 1
            if not (forms and is_wanted) or forms[0].spread.operator is not ops.Add:
                return none
            if forms[0].value.element_type is not x.shape.element_type:
                return none  # It must be rounded first.
            partials.add(forms[0].spread.partial)
        partial = partials.pop() if len(partials) == 1 else none
        return partial if partial.is_apart(step.manual) else none


def _reason(step: Step, rule: Rule, i: int, choice: Choice) -> str:
    dims, own = rule.dimensions.operands[i], step.inputs[i].spread.cuts
    for d, dim in enumerate(dims):
        if own[d].size > choice.operands[i][d].size and (not dim or dim[0].role is Role.WHOLE):
            return f"the {_kind_of(step.node)} needs all of dimension {d} of operand {i}"
    return f"any other cut of the {_kind_of(step.node)} would cost more"


def _kind_of(node: Instruction) -> str:
    return f"call of {node.custom_call_target}" if isinstance(node, ops.CustomCall) else node.opcode


def _laid_out_like(model: Shape, leaves: Iterable[Shape]) -> Shape:
    pairs = zip(leaves, model.leaves(), strict=True)
    return with_leaves(model, (x.with_layout(y.layout) if x.is_array else x for x, (_, y) in pairs))


def _at_home(step: Step, inputs: Sequence[Shard]) -> Instruction:
    """Runs the op on one partition, and gives zeros on the others."""
    assert step.home is not None
    node, state = step.node, make_tuple([x.value.node for x in inputs])

    def branch(name: str, body: Callable[[Instruction], Instruction]) -> Computation:
        parameter = ops.Parameter(number=0, shape=state.shape)
        return Computation(name, [parameter, laid_out_as(body(parameter), node.shape)])

    def call(parameter: Instruction) -> Instruction:
        values = list(map(Value, leaves_of(parameter)))
        return applied(node, values, [x.shape for x in step.outputs])

    branches = branch("here", call), branch("elsewhere", lambda _: full(node.shape, 0).node)
    is_away = (Value(ops.PartitionId()) != step.home).astype("s32").node
    return ops.Conditional(is_away, state, state, branch_computations=branches, shape=node.shape)
