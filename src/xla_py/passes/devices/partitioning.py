"""Turns a program on whole arrays into the program of one partition.

A manual computation (`shard_map`) already works on shards. Outside one, every partition computes
the whole of each array, except that elementwise ops stay on the shards that they are given.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.builder import Value, full
from xla_py.hlo.computation import Computation, post_order
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.ops.targets import TO_SHARDS, TO_WHOLE, math_op
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import (
    ArraySharding,
    Maximal,
    OnMesh,
    Placement,
    Sharding,
    TupleSharding,
    placements,
    shardy,
)
from xla_py.passes.dce import dce
from xla_py.passes.devices.shards import Whole, gathered, shard_of, whole_of
from xla_py.passes.editing import element, laid_out_as, make_tuple
from xla_py.passes.expand.markers import drop_marker
from xla_py.passes.inline_calls import inline_calls
from xla_py.passes.registry import register
from xla_py.passes.rules import RuleSet
from xla_py.passes.simplify.plumbing import forward_element

_MANUAL_BODY = "xla.sdy.manual_computation_body"


class Boundary(NamedTuple):
    """The placement of each leaf of the parameters and of the result, depth first."""

    parameters: tuple[Placement, ...]
    results: tuple[Placement, ...]


def is_whole_program(module: Module) -> bool:
    """Whether its shapes are of whole arrays, rather than of shards as after XLA's partitioner."""
    nodes = [node for computation in module.computations for node in computation]
    if any(_target(node) in TO_SHARDS + TO_WHOLE for node in nodes):
        return True
    if module.annotations.get("is_scheduled") == "true" or any(map(_sees_partitions, nodes)):
        return False
    return any(node.annotation("sharding") for node in nodes)


def needs_devices(module: Module) -> bool:
    """Whether it states several devices, and could tell if it ran on only one."""
    return Grid.of(module).size > 1 and sees_devices(module)


def sees_devices(module: Module) -> bool:
    return any(
        isinstance(node, ops.Collective | ops.ReplicaId | ops.PartitionId)
        or _target(node) in TO_SHARDS + TO_WHOLE
        for computation in module.computations
        for node in computation
    )


@register("partition")
def partition_if_whole(module: Module) -> bool:
    """Turns a sharded program on whole arrays into the program of one partition."""
    if is_whole := is_whole_program(module):
        partition(module)
    return is_whole


def _sees_partitions(node: Instruction) -> bool:
    if isinstance(node, ops.Collective):
        return node.channel_id is not None
    return isinstance(node, ops.PartitionId)


def partition(module: Module) -> Boundary:
    """Rewrites the module in place, for the number of partitions that it states."""
    grid, whole, root = Grid.of(module), module.signature, module.entry.root
    stated_results = _stated(root, root.sharding, root.shape, grid)
    _place_random_draws(module)
    inline_calls(module)
    entry = module.entry
    _note_shardings_of_operands(module)
    parameters = [_shard_parameter(entry, node, grid) for node in entry.parameters]

    rules = RuleSet("partition")
    rules.rule(ops.CustomCall)(partial(_cross_border, module, grid))
    rules.rule(ops.CustomCall)(drop_marker)
    rules.rule(ops.CustomCall)(math_op)
    rules.rule(ops.CustomCall, ops.Rng)(partial(_run_on_one_device, grid))
    rules.rule(ops.GetTupleElement)(forward_element)
    rules.rule(ops.Elementwise)(_stay_on_shards)
    rules.apply(module)

    leaves = list(_leaves(entry.root))
    results = [
        stated or (x.placement if isinstance(x, Whole) else _replicated(x.shape, grid))
        for x, stated in zip(leaves, stated_results, strict=True)
    ]
    entry.root = _packed(entry.root.shape, map(shard_of, leaves, results))
    dce(module)
    gathers = RuleSet("gather-shards")
    gathers.rule(Whole)(partial(gathered, grid=grid))
    gathers.apply(module)

    local = Signature(
        tuple(map(_shard_shape, whole.parameters, map(iter, parameters))),
        _shard_shape(whole.result, iter(results)),
    )
    module.entry_computation_layout = local
    module.input_output_alias = {
        alias: kind
        for alias, kind in module.input_output_alias.items()
        if local.result.at(alias.output_path)
        == local.parameters[alias.operand].at(alias.operand_path)
    }
    for computation in module.computations:
        for node in computation:
            node.sharding = None
    return Boundary(tuple(leaf for each in parameters for leaf in each), tuple(results))


def _shard_parameter(entry: Computation, node: ops.Parameter, grid: Grid) -> list[Placement]:
    shapes = [leaf for _, leaf in node.shape.leaves()]
    placed = _placed(node, node.sharding, node.shape, grid)
    if not all(placement.is_replicated for placement in placed):
        local = entry.add(node.clone(shape=_shard_shape(node.shape, iter(placed))))
        entry.replace(node, _packed(node.shape, map(whole_of, _leaves(local), placed, shapes)))
        entry.remove(node)
    return placed


def _place_random_draws(module: Module) -> None:
    """Outside manual computations, all partitions must see the same draw."""

    def automatic_callees(computation: Computation) -> Iterator[Computation]:
        callees = (callee for node in computation for callee in node.callees)
        return (callee for callee in callees if _MANUAL_BODY not in callee.name)

    for computation in post_order([module.entry], automatic_callees):
        for node in computation:
            if isinstance(node, ops.Rng) and not any(s.is_manual for s in _entries(node)):
                node.sharding = Maximal(0)


def _note_shardings_of_operands(module: Module) -> None:
    """`SPMDFullToShardShape` cuts as its operand is annotated, and that marker will be dropped."""
    for computation in module.computations:
        for node in computation:
            if _target(node) == "SPMDFullToShardShape" and node.operands:
                node.sharding = node.operands[0].sharding


def _cross_border(module: Module, grid: Grid, node: ops.CustomCall) -> Instruction | None:
    """Enters or leaves a manual computation."""
    entering = node.custom_call_target in TO_SHARDS
    if not entering and node.custom_call_target not in TO_WHOLE:
        return None
    given = [leaf for operand in node.operands for leaf in _leaves(operand)]
    shapes = [leaf for _, leaf in node.shape.leaves()]
    if not shapes:
        return make_tuple([])
    if len(given) != len(shapes):
        node.fail(f"has {len(given)} operands, but {len(shapes)} results")
    wholes = [x.shape for x in given] if entering else shapes
    placed = _border_placements(module, grid, node, entering, wholes)
    results = []
    for x, shape, placement in zip(given, shapes, placed, strict=True):
        whole, shard = (x.shape, shape) if entering else (shape, x.shape)
        if placement.shard_shape(whole) != shard:
            node.unsupported(f"{placement} does not cut {whole} into shards of {shard}")
        result = shard_of(x, placement) if entering else whole_of(x, placement, shape)
        # Inside, values differ between partitions, so no op there may be moved to a shard.
        results.append(ops.Copy(result) if entering and isinstance(result, Whole) else result)
    return _packed(node.shape, iter(results))


def _border_placements(
    module: Module, grid: Grid, node: ops.CustomCall, entering: bool, wholes: list[Shape]
) -> list[Placement]:
    if node.custom_call_target.startswith("SPMD"):
        sharding = node.sharding
    else:
        stated = shardy.attributes_of(node, shardy.meshes_of(module))
        sharding = TupleSharding(
            tuple(
                each.along(stated.manual_axes) if isinstance(each, OnMesh) else each
                for each in (stated.in_shardings if entering else stated.out_shardings)
            )
        )
        if len(sharding.leaves) != len(wholes):
            node.fail(f"has {len(wholes)} arrays, but {len(sharding.leaves)} shardings")
    return _placed(node, sharding, Shape.tuple_of(wholes), grid)


def _stay_on_shards(node: ops.Elementwise) -> Instruction | None:
    source = next((x for x in node.operands if isinstance(x, Whole)), None)
    if source is None:
        return None
    shards = [shard_of(x, source.placement) if x.dims else x for x in node.operands]
    local = node.clone(shards, Shape(node.element_type, source.operand.dims))
    return whole_of(local, source.placement, node.shape)


def _run_on_one_device(grid: Grid, node: Instruction) -> Instruction | None:
    """An op that is placed on one device, as JAX's callbacks are, runs there and only there."""
    home = next((s.device for s in _entries(node) if isinstance(s, Maximal)), None)
    if home is None:
        return None
    if not 0 <= home < grid.partitions:
        node.fail(f"is placed on device {home}, but num_partitions is {grid.partitions}")
    state = make_tuple(node.operands)

    def branch(name: str, body: Callable[[Instruction], Instruction]) -> Computation:
        parameter = ops.Parameter(number=0, shape=state.shape)
        return Computation(name, [parameter, laid_out_as(body(parameter), node.shape)])

    def call(parameter: Instruction) -> Instruction:
        operands = [element(parameter, i) for i in range(len(node.operands))]
        return node.clone(operands, annotations=())

    branches = branch("here", call), branch("elsewhere", lambda _: full(node.shape, 0).node)
    is_away = (Value(ops.PartitionId()) != home).astype("s32").node
    result = ops.Conditional(is_away, state, state, branch_computations=branches, shape=node.shape)
    order = ",".join(map(str, sorted(range(grid.partitions), key=lambda p: p != home)))
    share = partial(ops.CollectiveBroadcast, channel_id=1, replica_groups="{{" + order + "}}")
    if not (leaves := list(_leaves(result))):
        return result
    return _packed(node.shape, (share(x) if x.shape.is_array else x for x in leaves))


def _entries(node: Instruction) -> tuple[ArraySharding, ...]:
    return sharding.leaves if (sharding := node.sharding) else ()


def _stated(
    node: Instruction, sharding: Sharding | None, shape: Shape, grid: Grid
) -> list[Placement | None]:
    try:
        return placements(sharding, shape, grid.partitions)
    except ValueError as error:
        node.unsupported(f"cannot use sharding={sharding}: {error}")


def _placed(
    node: Instruction, sharding: Sharding | None, shape: Shape, grid: Grid
) -> list[Placement]:
    """What is left open is replicated."""
    pairs = zip(_stated(node, sharding, shape, grid), shape.leaves(), strict=True)
    return [stated or _replicated(leaf, grid) for stated, (_, leaf) in pairs]


def _replicated(shape: Shape, grid: Grid) -> Placement:
    return Placement.replicated(shape.rank, grid.partitions)


def _shard_shape(shape: Shape, placed: Iterator[Placement]) -> Shape:
    if shape.is_tuple:
        return Shape.tuple_of([_shard_shape(each, placed) for each in shape.elements])
    return next(placed).shard_shape(shape)


def _leaves(node: Instruction) -> Iterator[Instruction]:
    if not node.shape.is_tuple:
        yield node
    for i in range(len(node.shape.elements)):
        yield from _leaves(element(node, i))


def _packed(model: Shape, leaves: Iterator[Instruction]) -> Instruction:
    """The leaves in tuples, nested as in `model`."""
    if model.is_tuple:
        return make_tuple([_packed(each, leaves) for each in model.elements])
    return next(leaves)


def _target(node: Instruction) -> str:
    return node.custom_call_target if isinstance(node, ops.CustomCall) else ""
