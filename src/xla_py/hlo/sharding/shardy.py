"""Reads what Shardy states in `frontend_attributes`, under names that start with `xla.sdy.`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from xla_py.errors import Location, ParseError, Source, suggest
from xla_py.hlo.annotations import frontend_attribute, read_in_place
from xla_py.hlo.dimensions import Dimension, DimensionRule, Factor, Role
from xla_py.hlo.lexer import STRING, pattern
from xla_py.hlo.mesh import Mesh
from xla_py.hlo.sharding.reader import ShardingReader
from xla_py.hlo.sharding.values import Maximal, OnMesh

if TYPE_CHECKING:
    from xla_py.hlo.instruction import Instruction
    from xla_py.hlo.module import Module

Item = TypeVar("Item")
Shardings = tuple[OnMesh | Maximal, ...]
Meshes = Mapping[str, Mesh | Maximal]

_STRING = pattern(STRING)
_SYMBOL = pattern(r"[\w.$-]++")
_ESCAPE = pattern(r'\\([0-9A-Fa-f]{2}|["\\])')
_NO_AXES = pattern(r"\[\s*+\]\s*+,\s*+device_ids\s*+=")
_FACTOR = pattern(r"z_\d++|[i-z]")
_FACTOR_LIST = pattern(r"(reduction|need_replication|permutation|blocked_propagation)\s*+=")
_ROLES = {
    "reduction": Role.CONTRACTED,
    "need_replication": Role.WHOLE,
    "permutation": Role.PERMUTED,
}


class ShardyAttributes(NamedTuple):
    """What one instruction states. Shardings come one for each array."""

    shardings: Shardings
    """Of its result. Unlike `node.sharding`, these say which dimensions are open."""
    in_shardings: Shardings
    """Of the arrays that enter a manual computation here."""
    out_shardings: Shardings
    """Of those that leave one."""
    manual_axes: tuple[str, ...]
    group: int | None
    """The group, of arrays with one sharding, that its operand joins."""


def meshes_of(module: Module) -> Meshes:
    attributes, entry = module.annotations.get("frontend_attributes", ""), module.entry.location
    header = entry and Location(entry.source, 0)
    return _read(attributes, header, "meshes", _Reader.meshes) or {}


def attributes_of(node: Instruction, meshes: Meshes) -> ShardyAttributes:
    attributes = node.annotation("frontend_attributes")

    def shardings(key: str) -> Shardings:
        return _read(attributes, node.location, key, lambda r: r.shardings(meshes)) or ()

    return ShardyAttributes(
        shardings("sharding"),
        shardings("in_shardings"),
        shardings("out_shardings"),
        _read(attributes, node.location, "manual_axes", _Reader.manual_axes) or (),
        _read(attributes, node.location, "sharding_group_id", _Reader.group),
    )


def stated_rule(node: Instruction) -> DimensionRule | None:
    """The rule that a custom call carries, as `custom_partitioning` writes one."""
    attributes = node.annotation("frontend_attributes")
    return _read(attributes, node.location, "sharding_rule", lambda reader: reader.rule(node))


def _read(
    attributes: str, owner: Location | None, key: str, read: Callable[[_Reader], Item]
) -> Item | None:
    def parse(attributes: str) -> Item | None:
        found = frontend_attribute(attributes, f"xla.sdy.{key}")
        if found is None:
            return None
        try:
            reader = _Reader(Source(key, found.value))
            item = read(reader)
            reader.end()
        except ParseError as error:
            assert error.location
            error.location = found.location(error.location.offset)
            raise
        return item

    return read_in_place(attributes, owner, parse) if f"xla.sdy.{key}" in attributes else None


class _Reader(ShardingReader):
    def axis_name(self) -> str:
        """MLIR escapes a byte as two hexadecimal digits."""
        quoted = self.expect_match(_STRING, "a name between quotes")[0]
        raw = quoted[1:-1].encode(errors="surrogateescape").decode("latin-1")
        raw = _ESCAPE.sub(lambda m: m[1] if len(m[1]) == 1 else chr(int(m[1], 16)), raw)
        return raw.encode("latin-1").decode(errors="surrogateescape")

    def _symbol(self) -> str:
        if self.looks_at('"'):
            return self.axis_name()
        return self.expect_match(_SYMBOL, "the name of a mesh")[0]

    def device_ids(self) -> tuple[int, ...]:
        return self.sequence("[]", self.integer)

    def meshes(self) -> Meshes:
        def entry() -> tuple[str, Mesh | Maximal]:
            name = self._symbol()
            self.expect("=")
            self.expect("#sdy.mesh")
            return name, self._mesh()

        return dict(self.sequence("{}", entry))

    def _mesh(self) -> Mesh | Maximal:
        """A mesh with no axes but a device stands for that device."""
        self.expect("<")
        is_one_device = self.matches(_NO_AXES)
        mesh = self.mesh()
        self.expect(">", "to close the mesh")
        return Maximal(mesh.devices[0]) if is_one_device else mesh

    def shardings(self, meshes: Meshes) -> Shardings:
        self.expect("#sdy.sharding")
        if not self.accept("_per_value"):
            return (self._sharding(meshes),)
        self.expect("<")
        shardings = self.sequence("[]", lambda: self._sharding(meshes))
        self.expect(">")
        return shardings

    def _sharding(self, meshes: Meshes) -> OnMesh | Maximal:
        self.expect("<", "to open a sharding")
        start = self.position
        if self.accept("mesh"):
            mesh = self._mesh()
        else:
            self.expect("@", "and the name of a mesh")
            if (name := self._symbol()) not in meshes:
                self.fail(f"the module defines no mesh {name}", start, suggest(name, meshes))
            mesh = meshes[name]
        self.expect(",")
        sharding = self.cuts_on(Mesh((), (), (0,)) if isinstance(mesh, Maximal) else mesh)
        self.expect(">", "to close the sharding")
        return mesh if isinstance(mesh, Maximal) else sharding

    def manual_axes(self) -> tuple[str, ...]:
        for piece in ("#sdy", "<", "manual_axes"):
            self.expect(piece)
        names = self.sequence("{}", self.axis_name)
        self.expect(">")
        return names

    def group(self) -> int:
        number = self.integer()
        if self.accept(":"):
            self.expect("i64")
        return number

    def rule(self, node: Instruction) -> DimensionRule:
        """`<([i, jk])->([i]) {i=4, j=2, k=2} reduction={j, k}, custom>`."""
        self.expect("#sdy.op_sharding_rule")
        self.expect("<")
        factors: dict[str, Factor] = {}

        def factor() -> Factor:
            name = self.expect_match(_FACTOR, "a factor, from i to z")[0]
            return factors.setdefault(name, Factor(-1, Role.KEPT))

        def dimension() -> Dimension:
            found = [factor()]
            while self.matches(_FACTOR):
                found.append(factor())
            return tuple(found)

        def arrays(owners: tuple[Instruction, ...]) -> tuple[tuple[Dimension, ...], ...]:
            start, found = (
                self.position,
                self.sequence("()", lambda: self.sequence("[]", dimension)),
            )
            ranks = [leaf.rank for owner in owners for _, leaf in owner.shape.leaves()]
            if list(map(len, found)) != ranks:
                self.fail(f"the arrays of {node.name} have the ranks {ranks}", start)
            return found

        def size() -> None:
            sized = factor()
            self.expect("=")
            sized.size = self.integer()

        operands = arrays(node.operands)
        self.expect("->")
        results = arrays((node,))
        start = self.position
        if self.looks_at("{"):
            self.sequence("{}", size)
        while found := self.accept_match(_FACTOR_LIST):
            for each in self.sequence("{}", factor):
                each.role = _ROLES.get(found[1], each.role)
        if unsized := [name for name, each in factors.items() if each.size < 0]:
            self.fail(f"the factor {unsized[0]} has no size", start)
        if self.accept(","):
            self.expect("custom")
        self.expect(">")
        return DimensionRule(operands, results)
