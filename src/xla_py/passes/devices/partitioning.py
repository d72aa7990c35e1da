"""Turns a program on whole arrays into the program of one partition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.device_groups import Grid
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module, Signature
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import Placement
from xla_py.hlo.sharding.axes import Axis
from xla_py.passes.dce import dce
from xla_py.passes.devices.spmd.graph import Graph, Variable, is_border
from xla_py.passes.devices.spmd.preparing import prepare
from xla_py.passes.devices.spmd.propagation import propagate
from xla_py.passes.devices.spmd.shards import Traffic
from xla_py.passes.devices.spmd.spreads import Spread
from xla_py.passes.devices.spmd.writer import rule_of, write_region
from xla_py.passes.editing import with_leaves
from xla_py.passes.registry import register


class Boundary(NamedTuple):
    """The placement of each leaf of the parameters and of the result, depth first."""

    parameters: tuple[Placement, ...]
    results: tuple[Placement, ...]


def is_whole_program(module: Module) -> bool:
    """Whether its shapes are of whole arrays, rather than of shards as after XLA's partitioner."""
    nodes = [node for computation in module.computations for node in computation]
    if any(map(is_border, nodes)):
        return True
    if module.annotations.get("is_scheduled") == "true" or any(map(_sees_partitions, nodes)):
        return False
    return any(node.annotation("sharding") for node in nodes)


def needs_devices(module: Module) -> bool:
    """Whether it states several devices, and could tell if it ran on only one."""
    return Grid.of(module).size > 1 and sees_devices(module)


def sees_devices(module: Module) -> bool:
    return any(
        isinstance(node, ops.Collective | ops.ReplicaId | ops.PartitionId | ops.Send)
        or is_border(node)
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
    grid, whole = Grid.of(module), module.signature
    dce(module)
    prepare(module)
    graph = Graph(module, grid.partitions)
    rules = {step: rule for step in graph.entry.walk() if (rule := rule_of(step))}
    may_pad = any(map(_has_padding, graph.entry.parameters))  # Then the caller knows padding.
    propagate(graph, rules)
    results = _settle_boundary(graph, may_pad)
    module.entry = write_region(graph.entry, results, rules, Traffic(grid))

    parameters = tuple(x.spread.placement for x in graph.entry.parameters)
    boundary = Boundary(parameters, tuple(spread.placement for spread in results))
    given = _shard_shape(Shape.tuple_of(whole.parameters), boundary.parameters)
    local = Signature(given.elements, _shard_shape(whole.result, boundary.results))
    module.entry_computation_layout = local
    module.input_output_alias = {
        alias: kind
        for alias, kind in module.input_output_alias.items()
        if local.result.at(alias.output_path)
        == local.parameters[alias.operand].at(alias.operand_path)
    }
    return boundary


def _settle_boundary(graph: Graph, may_pad: bool) -> list[Spread]:
    """Gives the spreads of the results. JAX can hold only arrays that are cut evenly, along whole
    axes of its mesh, so where the choice is ours we make no other kind."""
    mesh_axes = graph.statements.mesh_axes()

    def settled(x: Variable, is_ours: bool) -> Spread:
        cuts = []
        for d, (length, cut) in enumerate(zip(x.shape.dims, x.spread.cuts, strict=True)):
            if not may_pad and (is_ours or d in x.open):
                cut = cut.dividing(length)
            if d in x.open or cut != x.spread.cuts[d]:
                cut = next(filter(has_whole_axes, cut.prefixes()))
            cuts.append(cut)
        return x.spread._replace(cuts=tuple(cuts))

    def has_whole_axes(cut: Axis) -> bool:
        return all(cut.contains(axis) or cut.is_apart(axis) for axis in mesh_axes)

    for x in graph.entry.parameters:
        x.spread = settled(x, is_ours=False)
    is_open = bool(mesh_axes) or graph.entry.computation.root.sharding is None
    return [settled(x, is_open) for x in graph.entry.results]


def _has_padding(x: Variable) -> bool:
    return x.spread.cuts != tuple(map(Axis.dividing, x.spread.cuts, x.shape.dims))


def _shard_shape(shape: Shape, placed: Sequence[Placement]) -> Shape:
    pairs = zip(placed, shape.leaves(), strict=True)
    return with_leaves(shape, (placement.shard_shape(leaf) for placement, (_, leaf) in pairs))
