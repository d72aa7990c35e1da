"""Reads a sharding in XLA's notation."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

from xla_py.errors import Source, suggest
from xla_py.hlo.lexer import pattern
from xla_py.hlo.mesh import Mesh, MeshAxis, MeshReader
from xla_py.hlo.sharding.values import (
    ArraySharding,
    Cut,
    Manual,
    Maximal,
    OnMesh,
    Replicated,
    ShardGroup,
    Sharding,
    Subgroup,
    Tiled,
    TupleSharding,
    Unknown,
    Unreduced,
)

_WORD = pattern(r"[a-z_]++")
_TUPLE = pattern(r"\{\s*+(?:/\*.*?\*/\s*+)*+[{}]")
_AXIS_LIST = pattern(r",?\s*+(replicated|unreduced|manual)\s*+=")
_REDUCTION = pattern(r"sum|max|min")
_METADATA = pattern(r",?\s*+metadata\s*+=")

_PLAIN = {"replicated": Replicated, "manual": Manual, "unreduced": Unreduced, "unknown": Unknown}
_KINDS = (*_PLAIN, "maximal")
_FIELDS = ("device", "devices", "last_tile_dims", "metadata")
_KEYS = (*_KINDS, *_FIELDS, "last_tile_dim_replicate", "shard_as", "shard_like")


@lru_cache(maxsize=256)  # A module repeats a few shardings many times.
def parse_sharding(text: str) -> Sharding:
    """The sharding written as `{devices=[2,1]<=[2]}`, or in any other form that XLA prints."""
    reader = ShardingReader(Source("<sharding>", text))
    sharding = reader.sharding()
    reader.end()
    return sharding


class ShardingReader(MeshReader):
    def sharding(self) -> Sharding:
        if self.matches(_TUPLE):
            return TupleSharding(self.sequence("{}", self._of_array))
        return self._of_array()

    def _of_array(self) -> ArraySharding:
        start = self.position
        self.expect("{", "to open a sharding")
        sharding: ArraySharding
        if (device := self.one_device()) is not None:
            sharding = Maximal(device)
        elif self.accept("mesh"):
            sharding = self._on_mesh(self.mesh())
        else:
            return self._from_fields(self._fields(), start)
        if self.accept_match(_METADATA):
            sharding = replace(sharding, metadata=self._metadata())
        self.expect("}", "to close the sharding")
        return sharding

    def _choice(self, known: tuple[str, ...]) -> str:
        start, expected = self.position, f"one of {', '.join(known)}"
        word = self.expect_match(_WORD, expected)[0]
        if word not in known:
            self.fail(f"expected {expected}, but found {word}", start, suggest(word, known))
        return word

    def _metadata(self) -> str:
        if not self.looks_at("{"):
            self.fail_expecting("'{' to open the metadata")
        start, end = self.position, self.end_of_brackets(self.position)
        self.move_to(end)
        return self.text[start:end]

    # Tiles and devices

    def _fields(self) -> dict[str, Any]:
        """They come in any order."""
        fields: dict[str, Any] = {}
        while not self.accept("}"):
            start, key = self.position, self._choice(_KEYS)
            if key in _FIELDS:
                self.expect("=", f"after {key}")
            name, value = self._field(key)
            if name in fields:
                self.fail(f"this sharding already has its {name}", start)
            fields[name] = value
        return fields

    def _field(self, key: str) -> tuple[str, Any]:
        match key:
            case "device":
                return "devices", (None, (self.integer(),))
            case "devices":
                return "devices", self._devices()
            case "last_tile_dim_replicate":
                return "subgroups", (Subgroup.REPLICATED,)
            case "last_tile_dims":
                kinds = tuple(kind.value for kind in Subgroup)
                return "subgroups", self.sequence("{}", lambda: Subgroup(self._choice(kinds)))
            case "shard_as" | "shard_like":
                return "group", ShardGroup(self.integer(), key == "shard_as")
            case "metadata":
                return "metadata", self._metadata()
        return "kind", key

    def _devices(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        sizes = self.sizes()
        start = self.position
        if self.accept("<="):
            devices = [*self.iota_devices()]
        else:
            devices = [self.integer()]
            while self.accept(","):
                devices.append(self.integer())
        self.check_devices(devices, sizes, start)
        return sizes, tuple(devices)

    def _from_fields(self, fields: dict[str, Any], start: int) -> ArraySharding:
        kind, subgroups = fields.pop("kind", None), fields.pop("subgroups", ())
        sizes, devices = fields.pop("devices", (None, ()))
        if kind in _PLAIN:
            if devices or subgroups:
                self.fail(f"a sharding that is {kind} has no devices and no tiles", start)
            return _PLAIN[kind](**fields)
        if kind == "maximal":
            if len(devices) != 1 or subgroups:
                self.fail("a maximal sharding has one device, as in {maximal device=0}", start)
            return Maximal(devices[0], **fields)
        if sizes is None:
            self.fail(f"a sharding needs devices=[...], or one of {', '.join(_KINDS)}", start)
        if (rank := len(sizes) - len(subgroups)) < 0:
            self.fail(f"it has {len(subgroups)} subgroups, but {len(sizes)} sizes", start)
        paired = tuple(zip(subgroups, sizes[rank:], strict=True))
        return Tiled(sizes[:rank], devices, paired, **fields)

    # Meshes

    def _on_mesh(self, mesh: Mesh) -> OnMesh:
        self.accept(",")
        if self.looks_at("["):
            return self.cuts_on(mesh)
        match self._choice(("replicated", "unreduced", "manual")):
            case "unreduced":
                reduction = self._reduction() if self.accept("=") else "sum"
                return OnMesh(mesh, unreduced=mesh.axes, reduction=reduction)
            case "manual":
                return OnMesh(mesh, manual=mesh.axes)
        return OnMesh(mesh)

    def cuts_on(self, mesh: Mesh) -> OnMesh:
        """`[{'x'}, {?}], unreduced={'y'}`, which Shardy writes in the same way."""
        used: list[MeshAxis] = []
        cuts = self.sequence("[]", lambda: self._cut(mesh, used))
        lists: dict[str, Any] = {}
        while found := self.accept_match(_AXIS_LIST):
            if (key := found[1]) in lists:
                self.fail(f"{key} is given twice", found.start(1))
            if key == "unreduced" and not self.looks_at("{"):
                lists["reduction"] = self._reduction()
            lists[key] = self.axes(mesh, used)
        return OnMesh(mesh, cuts, **lists)

    def _reduction(self) -> str:
        return self.expect_match(_REDUCTION, "sum, max or min")[0]

    def _cut(self, mesh: Mesh, used: list[MeshAxis]) -> Cut:
        start = self.position
        entries = self.sequence("{}", lambda: None if self.accept("?") else self.axis(mesh, used))
        if None in entries[:-1]:
            self.fail("a ? must come after the axes", start)
        priority = self.integer() if self.accept("p") else None
        return Cut(tuple(filter(None, entries)), None in entries, priority)
