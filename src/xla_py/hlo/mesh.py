"""Devices laid out along named axes, and the text that shardings and replica groups share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xla_py.errors import suggest
from xla_py.hlo.lexer import Scanner, pattern
from xla_py.hlo.types import Array

MAX_DEVICES = 65535

_BARE_NAME = pattern(r"\w++")
_ONE_DEVICE = pattern(r"(?:maximal_mesh|single_device)\s*+\[\s*+device_id\s*+=")
_DEVICE_IDS = pattern(r",?\s*+device_ids\s*+=")


class MeshAxis(NamedTuple):
    """An axis of a mesh, or the part of one that comes after a major part of size `before`."""

    name: str
    before: int
    size: int

    def overlaps(self, other: MeshAxis) -> bool:
        """Parts of one axis can be used together only if one's end divides the other's start."""
        a, b = sorted((self, other))
        return a.name == b.name and (a == b or b.before % (a.before * a.size) != 0)


class Mesh(NamedTuple):
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    devices: tuple[int, ...]
    """In the row-major order of the axes."""

    @property
    def axes(self) -> tuple[MeshAxis, ...]:
        return tuple(MeshAxis(name, 1, n) for name, n in zip(self.names, self.sizes, strict=True))

    def groups(self, axes: Sequence[MeshAxis]) -> Array:
        """One row for each set of devices that differ only along `axes`, the first slowest."""
        axes = [axis for axis in axes if axis.size > 1]
        dims: list[int] = []
        places = {}
        for name, _, size in self.axes:
            covered = 1
            for axis in sorted(axis for axis in axes if axis.name == name):
                dims += [axis.before // covered, axis.size]
                places[axis], covered = len(dims) - 1, axis.before * axis.size
            dims += [size // covered] * (size > covered)
        chosen = [places[axis] for axis in axes]
        moved = np.moveaxis(np.reshape(self.devices, dims), chosen, range(-len(chosen), 0))
        return moved.reshape(-1, math.prod(axis.size for axis in axes))

    def spell(self, axis: MeshAxis) -> str:
        return _quoted(axis.name) + ("" if axis in self.axes else f":({axis.before}){axis.size}")

    def __str__(self) -> str:
        axes = ",".join(f"{_quoted(name)}={size}" for name, _, size in self.axes)
        if self.devices == tuple(range(len(self.devices))):
            return f"mesh[{axes}]"
        return f"mesh[{axes}], device_ids=({','.join(map(str, self.devices))})"


def _quoted(name: str) -> str:
    return "'" + name.replace("\\", "\\\\").replace("'", "\\'") + "'"


class MeshReader(Scanner):
    def sizes(self) -> tuple[int, ...]:
        """`[2,4]`: an arrangement of devices."""
        start, sizes = self.position, self.sequence("[]", self.integer)
        self._check_sizes(sizes, start)
        return sizes

    def _check_sizes(self, sizes: Sequence[int], start: int) -> None:
        if min(sizes, default=1) < 1 or math.prod(sizes) > MAX_DEVICES:
            self.fail(f"there can be from 1 to {MAX_DEVICES} devices", start)

    def iota_devices(self) -> tuple[int, ...]:
        """`[2,4]T(1,0)`: a count from zero, reshaped and transposed."""
        sizes = self.sizes()
        start = self.position
        order = self.sequence("()", self.integer) if self.accept("T") else range(len(sizes))
        if sorted(order) != list(range(len(sizes))):
            self.fail(f"this must list each of the {len(sizes)} dimensions once", start)
        long = [d for d, size in enumerate(sizes) if size > 1]  # NumPy limits the rank.
        count = np.arange(math.prod(sizes)).reshape([sizes[d] for d in long])
        return tuple(count.transpose([long.index(d) for d in order if d in long]).ravel().tolist())

    def check_devices(self, devices: Sequence[int], sizes: Sequence[int], start: int) -> None:
        if len(devices) != (count := math.prod(sizes)):
            self.fail(f"expected {count} devices, but found {len(devices)}", start)
        if len(set(devices)) != count or min(devices) < 0:
            self.fail("a device is negative, or is listed twice", start)

    def one_device(self) -> int | None:
        """The device of `maximal_mesh[device_id=3]`, if such a mesh comes next."""
        if not self.accept_match(_ONE_DEVICE):
            return None
        device = self.integer()
        self.expect("]")
        return device

    def mesh(self) -> Mesh:
        """After the word `mesh`: `['x'=2,'y'=2], device_ids=(3,2,1,0)`."""
        start = self.position
        axes = self.sequence("[]", self._declared_axis)
        names, sizes = tuple(name for name, _ in axes), tuple(size for _, size in axes)
        self._check_sizes(sizes, start)
        if len(set(names)) != len(names):
            self.fail("two axes of this mesh have one name", start)
        if not self.accept_match(_DEVICE_IDS):
            return Mesh(names, sizes, tuple(range(math.prod(sizes))))
        start, devices = self.position, self.device_ids()
        self.check_devices(devices, sizes, start)
        return Mesh(names, sizes, devices)

    def device_ids(self) -> tuple[int, ...]:
        start = self.position
        if self.accept("(") and self.looks_at("["):
            devices = self.iota_devices()
            self.expect(")")
            return devices
        self.move_to(start)
        return self.sequence("()", self.integer)

    def _declared_axis(self) -> tuple[str, int]:
        name = self.axis_name()
        self.expect("=", "and the size of the axis")
        return name, self.integer()

    def axis_name(self) -> str:
        bare = self.accept_match(_BARE_NAME)
        return bare[0] if bare else self.string()

    def axis(self, mesh: Mesh, used: list[MeshAxis]) -> MeshAxis:
        """`'x'` or `'x':(2)4`, which joins the axes that are `used`."""
        start, name = self.position, self.axis_name()
        if name not in mesh.names:
            self.fail(f"the mesh has no axis {name}", start, suggest(name, mesh.names))
        axis = full = mesh.axes[mesh.names.index(name)]
        if self.accept(":"):
            self.expect("(", "as in 'x':(2)4")
            before = self.integer()
            self.expect(")")
            axis = MeshAxis(name, before, self.integer())
            if min(before, axis.size) < 1 or full.size % (before * axis.size):
                self.fail(f"this is no part of the axis {name}, of size {full.size}", start)
        if any(map(axis.overlaps, used)):
            self.fail(f"the axis {name} is used twice", start)
        used.append(axis)
        return axis

    def axes(self, mesh: Mesh, used: list[MeshAxis]) -> tuple[MeshAxis, ...]:
        return self.sequence("{}", lambda: self.axis(mesh, used))

    def end(self) -> None:
        if not self.at_end:
            self.fail_expecting("the end of the attribute")
