"""Which devices take part in a collective: the text of `replica_groups`, and its four modes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xla_py.hlo import ops
from xla_py.hlo.module import Module
from xla_py.hlo.ops.collective import is_chaining
from xla_py.hlo.types import Array

Groups = tuple[tuple[int, ...], ...]

MAX_DEVICES = 65535

_IOTA = re.compile(r"\[([\d,]+)\](?:T\(([\d,]+)\))?")
_MESH = re.compile(r"mesh\[(.*?)\](?:,device_ids=\((.*)\))?\{(.*)\}")
_MESH_AXIS = re.compile(r"""(?:^|,)['"]?([^'",=]+)['"]?=(\d+)""")
_AXIS_REFERENCE = re.compile(r"""('[^']*'|"[^"]*"|\w+)(?::\((\d+)\)(\d+))?""")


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


def integers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d+", text)]


def iota_order(text: str) -> Array:
    """The devices that `[2,4]T(1,0)` lists: a count from zero, reshaped and transposed."""
    if not (match := _IOTA.fullmatch(text)):
        raise ValueError(f"{text} is not of the form [2,4]T(1,0)")
    dims = integers(match[1])
    order = _count(dims).reshape(dims)
    return (order.transpose(integers(match[2])) if match[2] else order).ravel()


def _count(dims: Sequence[int]) -> Array:
    if not 0 < math.prod(dims) <= MAX_DEVICES:
        raise ValueError(f"there can be from 1 to {MAX_DEVICES} devices")
    return np.arange(math.prod(dims))


class Mesh:
    """Devices laid out along named axes."""

    def __init__(self, axes: str, devices: Sequence[int] | Array = ()) -> None:
        """`axes` is text such as `'x'=2,'y'=4`."""
        self.sizes = {name: int(size) for name, size in _MESH_AXIS.findall(axes)}
        self.devices = np.array(devices) if len(devices) else _count(list(self.sizes.values()))

    def axes(self, text: str) -> list[tuple[str, int, int]]:
        """Each axis of `'x','y':(2)4`: its name, the size of what it skips, and its own size."""
        found = []
        for quoted, before, size in _AXIS_REFERENCE.findall(text):
            if (name := quoted.strip("'\"")) not in self.sizes:
                raise ValueError(f"the mesh has no axis {name}")
            found.append((name, int(before or 1), int(size or self.sizes[name])))
        return found

    def groups(self, axes: Sequence[tuple[str, int, int]]) -> Array:
        """One row for each set of devices that differ only along `axes`, the first slowest."""
        dims: list[int] = []
        places = {}
        for name, whole in self.sizes.items():
            covered = 1
            for axis in sorted(axis for axis in axes if axis[0] == name):
                dims += [axis[1] // covered, axis[2]]
                places[axis], covered = len(dims) - 1, max(axis[1] * axis[2], 1)
            dims.append(whole // covered)
        chosen = [places[axis] for axis in axes]
        moved = np.moveaxis(self.devices.reshape(dims), chosen, range(-len(chosen), 0))
        return moved.reshape(-1, math.prod(axis[2] for axis in axes))


def parse_groups(text: str) -> list[list[int]]:
    """Listed, iota or mesh groups. Raises ValueError."""
    text = "".join(text.split())
    rows: Array
    if text.startswith("{"):
        return [integers(group) for group in re.findall(r"\{([^{}]+)\}", text)]
    if text.startswith("maximal_mesh"):
        return [integers(text)]
    if match := _MESH.fullmatch(text):
        order = match[2] or ""
        mesh = Mesh(match[1], iota_order(order) if order.startswith("[") else integers(order))
        rows = mesh.groups(mesh.axes(match[3]))
    else:
        dims, _, order = text.partition("<=")
        count, size = integers(dims)
        rows = iota_order(order).reshape(count, size)
    return [row.tolist() for row in rows]


def device_groups(node: ops.Collective, grid: Grid) -> Groups:
    """The groups of `node` as device numbers, checked against the grid and the node's shapes."""
    if any(leaf.dynamic for x in (node, *node.operands) for _, leaf in x.shape.leaves()):
        node.unsupported("dynamic dimensions cannot cross devices")
    if isinstance(node, ops.RaggedAllToAll) or node.attribute_values.get("slice_sizes"):
        node.unsupported("this form runs on one device only")
    devices = np.arange(grid.size).reshape(grid)
    is_global = getattr(node, "use_global_device_ids", None)
    # Each of these is indexed by an independent copy of the groups, and then by the stated ids.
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
    if isinstance(node, ops.AllToAll):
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
