"""What a module says about its arrays, in either notation, as axes."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.mesh import Mesh, MeshAxis
from xla_py.hlo.module import Module
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import (
    ArraySharding,
    Maximal,
    OnMesh,
    Sharding,
    Subgroup,
    Tiled,
    TupleSharding,
    shardy,
)
from xla_py.hlo.sharding.axes import Axis, numbering
from xla_py.hlo.sharding.placement import by_array, placement_of
from xla_py.passes.devices.spmd.spreads import Cuts, Spread, shard_length


class Stated(NamedTuple):
    spread: Spread
    open: frozenset[int]
    """The dimensions that the compiler may cut further."""
    replicated: Axis
    """What they may not be cut along."""


class Border(NamedTuple):
    """Where one array enters or leaves a manual computation."""

    outside: Stated
    manual_cuts: Cuts
    """The first part of each cut, which makes the shape that the inside sees."""
    manual_partial: Axis


class Statements:
    def __init__(self, module: Module, partitions: int) -> None:
        self.partitions = partitions
        self.meshes = shardy.meshes_of(module)
        self._none = Axis.none(partitions)
        self._read = functools.cache(self._read_array)

    def of(self, node: Instruction) -> list[Stated | None]:
        """For each array of its result; or nothing, if it states nothing."""
        if not node.annotations:
            return []
        given = shardy.attributes_of(node, self.meshes).shardings
        sharding = TupleSharding(given) if given else node.sharding
        if sharding is None or next(node.shape.leaves(), None) is None:
            return []
        if isinstance(node, ops.GetTupleElement) and len(given) > 1 and not node.shape.is_tuple:
            return []  # JAX copies the shardings of a callback's whole tuple to each element.
        stated = self._arrays(node, sharding, node.shape)
        if isinstance(node, ops.CustomCall) and "unspecified_dims" in node.backend_config:
            dims = frozenset(map(int, re.findall(r"\d+", node.backend_config)))
            return [each and each._replace(open=each.open | dims) for each in stated]
        return stated

    def home(self, node: Instruction) -> int | None:
        """The one partition that runs it, as with JAX's callbacks."""
        entries = sharding.leaves if (sharding := node.sharding) else ()
        home = next((entry.device for entry in entries if isinstance(entry, Maximal)), None)
        if home is not None and not 0 <= home < self.partitions:
            node.fail(f"is placed on device {home}, but num_partitions is {self.partitions}")
        return home

    def groups(self, node: Instruction) -> list[tuple[int, int]]:
        """Pairs of an array of its result and the group with which that shares a sharding."""
        entries = sharding.leaves if (sharding := node.sharding) else ()
        return [(i, entry.group.number) for i, entry in enumerate(entries) if entry.group]

    def manual_axis(self, node: Instruction) -> Axis:
        """The axis across which it says that shapes are those of shards."""
        stated = shardy.attributes_of(node, self.meshes)
        for sharding in (*stated.in_shardings, *stated.out_shardings):
            if isinstance(sharding, OnMesh) and sharding.mesh.names:
                manual = [axis for axis in sharding.mesh.axes if axis.name in stated.manual_axes]
                return self._along(sharding.mesh, manual)
        for entry in sharding_.leaves if (sharding_ := node.sharding) else ():
            if entry.is_manual:
                return self._manual_subgroup(entry.tiled() if isinstance(entry, OnMesh) else entry)
        return self._none

    def borders(
        self, node: ops.CustomCall, entering: bool, wholes: Sequence[Shape], shards: Sequence[Shape]
    ) -> list[Border]:
        shape = Shape.tuple_of(wholes)
        if node.custom_call_target.startswith("SPMD"):
            outside = self._fixed(node, (node.operand if entering else node).sharding, shape)
            manual = list(map(_explaining, (each.spread for each in outside), wholes, shards))
        else:
            stated = shardy.attributes_of(node, self.meshes)
            given = stated.in_shardings if entering else stated.out_shardings
            if len(given) != len(wholes):
                node.fail(f"has {len(wholes)} arrays, but {len(given)} shardings")
            inner = (s.along(stated.manual_axes) if isinstance(s, OnMesh) else s for s in given)
            outside = self._fixed(node, TupleSharding(given), shape)
            manual = [each.spread for each in self._fixed(node, TupleSharding((*inner,)), shape)]
        for spread, whole, shard in zip(manual, wholes, shards, strict=True):
            if spread.placement.shard_shape(whole) != shard:
                node.unsupported(f"{spread.placement} does not cut {whole} into shards of {shard}")
        return [Border(a, b.cuts, b.partial) for a, b in zip(outside, manual, strict=True)]

    def replicated(self, shape: Shape) -> Stated:
        return Stated(Spread((self._none,) * shape.rank, self._none), frozenset(), self._none)

    def mesh_axes(self) -> list[Axis]:
        """Each whole axis of the module's meshes."""
        meshes = [mesh for mesh in self.meshes.values() if isinstance(mesh, Mesh)]
        return [self._along(mesh, [axis]) for mesh in meshes for axis in mesh.axes]

    def _fixed(self, node: Instruction, sharding: Sharding | None, shape: Shape) -> list[Stated]:
        pairs = zip(self._arrays(node, sharding, shape), shape.leaves(), strict=True)
        return [stated or self.replicated(array) for stated, (_, array) in pairs]

    def _arrays(
        self, node: Instruction, sharding: Sharding | None, shape: Shape
    ) -> list[Stated | None]:
        try:
            return [self._read(*pair) for pair in by_array(sharding, shape)]
        except ValueError as error:
            node.unsupported(f"cannot use sharding={sharding}: {error}")

    def _read_array(self, sharding: ArraySharding, array: Shape) -> Stated | None:
        placement = placement_of(sharding, array, self.partitions)
        if placement is None:
            return None
        if not isinstance(sharding, OnMesh):
            return Stated(Spread.of(placement), frozenset(), self._none)
        open_dims = frozenset(d for d, cut in enumerate(sharding.cuts) if cut.is_open)
        return Stated(
            Spread.of(placement), open_dims, self._along(sharding.mesh, sharding.replicated)
        )

    def _along(self, mesh: Mesh, axes: Sequence[MeshAxis]) -> Axis:
        if sorted(mesh.devices) != list(range(self.partitions)):
            return self._none  # A sharding that cuts along such a mesh is refused.
        return numbering(mesh.groups(axes).T.tolist())

    def _manual_subgroup(self, sharding: ArraySharding) -> Axis:
        if not isinstance(sharding, Tiled) or sorted(sharding.devices) != [*range(self.partitions)]:
            return Axis.every(self.partitions)
        kinds, sizes = zip(*sharding.subgroups, strict=True)
        position = kinds.index(Subgroup.MANUAL)
        devices = np.moveaxis(np.reshape(sharding.devices, (-1, *sizes)), 1 + position, 0)
        return numbering(devices.reshape(sizes[position], -1).tolist())


def _explaining(spread: Spread, whole: Shape, shard: Shape) -> Spread:
    """XLA's own notation leaves it to the shapes to say how much of each cut is manual."""
    cuts = (
        next((part for part in cut.prefixes() if shard_length(length, part) == held), cut)
        for cut, length, held in zip(spread.cuts, whole.dims, shard.dims + whole.dims, strict=False)
    )
    return spread._replace(cuts=tuple(cuts))
