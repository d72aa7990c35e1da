"""Which devices take part in a collective: the text of `replica_groups`, and its four modes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xla_py.errors import ParseError, Source
from xla_py.hlo import ops
from xla_py.hlo.mesh import MeshReader
from xla_py.hlo.module import Module
from xla_py.hlo.ops.collective import is_chaining

Groups = tuple[tuple[int, ...], ...]


class Grid(NamedTuple):
    """The devices that run a module, numbered `replica * partitions + partition`."""

    replicas: int = 1
    partitions: int = 1

    @staticmethod
    def of(module: Module) -> Grid:
        stated = (module.annotations.get(key, "1") for key in ("replica_count", "num_partitions"))
        return Grid(*(max(int(count), 1) for count in stated))

    @property
    def size(self) -> int:
        return self.replicas * self.partitions


def parse_groups(text: str) -> list[list[int]]:
    """Listed, iota or mesh groups. Raises ValueError."""
    try:
        reader = MeshReader(Source("<replica_groups>", text))
        groups = _read_groups(reader)
        reader.end()
    except ParseError as error:
        raise ValueError(error.message) from None
    return [group for group in groups if group]


def spell_groups(groups: Iterable[Iterable[int]]) -> str:
    return "{" + ",".join("{" + ",".join(map(str, group)) + "}" for group in groups) + "}"


def _read_groups(reader: MeshReader) -> list[list[int]]:
    if reader.looks_at("{"):
        return list(reader.sequence("{}", lambda: list(reader.sequence("{}", reader.integer))))
    if (device := reader.one_device()) is not None:
        if reader.accept("{"):
            reader.expect("}")
        return [[device]]
    if reader.accept("mesh"):
        mesh = reader.mesh()
        return [row.tolist() for row in mesh.groups(reader.axes(mesh, []))]
    start, sizes = reader.position, reader.sizes()
    if len(sizes) != 2:
        reader.fail("expected a number of groups and their size, as in [2,4]<=[8]", start)
    reader.expect("<=")
    devices = reader.iota_devices()
    reader.check_devices(devices, sizes, start)
    return [row.tolist() for row in np.reshape(devices, sizes)]


def device_groups(node: ops.Collective, grid: Grid) -> Groups:
    """The groups of `node` as device numbers, checked against the grid and the node's shapes."""
    if any(leaf.dynamic for x in (node, *node.operands) for _, leaf in x.shape.leaves()):
        node.unsupported("dynamic dimensions cannot cross devices")
    if node.attribute_values.get("slice_sizes"):
        node.unsupported("this form runs on one device only")
    devices = np.arange(grid.size).reshape(grid)
    is_global = getattr(node, "use_global_device_ids", None)
    # Each of these is indexed by an independent copy of the groups, and then by the stated ids.
    copies: np.ndarray
    if node.channel_id is None:
        noun, copies = "replicas", devices.T
    elif is_global is None:
        noun, copies = "partitions", devices
    elif is_global:
        noun, copies = "devices", devices.reshape(1, -1)
    else:
        noun, copies = "replicas", devices[np.newaxis]
    stated = _stated_groups(node, copies.shape[1], noun)
    groups = tuple(tuple(copy[ids].ravel().tolist()) for copy in copies for ids in stated)
    for size in {len(group) for group in groups}:
        _check_group_size(node, size)
    return groups


def _stated_groups(node: ops.Collective, count: int, noun: str) -> list[list[int]]:
    everyone = list(range(count))
    if isinstance(node, ops.CollectivePermute | ops.CollectivePermuteStart):
        if any(max(pair) >= count for pair in node.source_target_pairs):
            node.fail(f"source_target_pairs go beyond the module's {count} {noun}")
        return [everyone]
    text = node.attribute_values["replica_groups"]
    try:
        groups = parse_groups(text) or [everyone]
    except ValueError as error:
        node.fail(f"cannot read replica_groups={text}: {error}")
    members = sorted(member for group in groups for member in group)
    if isinstance(node, ops.CollectiveBroadcast):  # It alone may leave devices out.
        everyone = sorted(set(everyone).intersection(members))
    if members != everyone:
        node.fail(f"replica_groups={text} must hold each of the module's {count} {noun} once")
    return groups


def _check_group_size(node: ops.Collective, size: int) -> None:
    if isinstance(node, ops.RaggedAllToAll):
        fits = node.input_offsets.shape.size % size == 0
    elif isinstance(node, ops.AllToAll):
        if node.dimensions:
            arrays = (x for x in node.operands if not is_chaining(x))
            fits = all(x.dims[node.dimensions[0]] % size == 0 for x in arrays)
        else:
            fits = [x.shape for x in node.operands] == [node.operand.shape] * size
    elif isinstance(node, ops.AllGather | ops.AllGatherStart | ops.ReduceScatter):
        result = node.shape.elements[1] if isinstance(node, ops.AllGatherStart) else node.shape
        pairs = zip(node.operands, result.leaves(), strict=True)
        axis = node.dimensions[0]
        sizes = [(x.dims[axis], y.dims[axis]) for x, (_, y) in pairs if not is_chaining(x)]
        grows = not isinstance(node, ops.ReduceScatter)
        fits = all(a * size == b if grows else a == b * size for a, b in sizes)
    else:
        return
    if not fits:
        given = ", ".join(str(x.shape.without_layouts()) for x in node.operands)
        node.fail(f"a group of {size} cannot turn {given} into {node.shape.without_layouts()}")
