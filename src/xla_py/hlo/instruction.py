"""The base class of all ops. An op is declared once, as a subclass; see `hlo/ops/`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

from xla_py.errors import Location, UnsupportedError, VerificationError
from xla_py.hlo.annotations import read_in_place
from xla_py.hlo.attributes import REQUIRED, Attribute, Syntax
from xla_py.hlo.decisions import Decision
from xla_py.hlo.dimensions import DimensionRule
from xla_py.hlo.shape import Shape
from xla_py.hlo.sharding import Sharding, parse_sharding
from xla_py.hlo.types import ElementType

if TYPE_CHECKING:
    from xla_py.hlo.computation import Computation

OPS: dict[str, type[Instruction]] = {}
"""Every op, by opcode."""

_MANY_OPERANDS = 64


class Operand:
    """Names the operand at one position."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, node: Instruction, owner: type | None = None) -> Instruction:
        return node.operands[self.position]


class _DeferredOperands:
    """Rebuilds `operands`. Python asks this only while the instance lacks that attribute."""

    def __get__(self, node: Instruction | None, owner: type | None = None) -> object:
        if node is None:
            return self
        assert node._operand_places is not None
        by_place = {i: operand for operand, own in node._operand_places.items() for i in own}
        node.operands = tuple([by_place[i] for i in range(len(by_place))])
        node._operand_places = None
        return node.operands


class Instruction:
    """One operation and its result: `Transpose(x, dimensions=(1, 0))`.

    Without `shape=`, the constructor checks the operands and infers the shape. With it, checking
    waits for `verify`. A new instruction belongs to no computation, and is no user of its
    operands, until a computation adds it.
    """

    opcode: ClassVar[str]
    arity: ClassVar[int | None] = None
    """The number of operands, or None if it varies."""
    attributes: ClassVar[dict[str, Attribute]] = {}
    declares_shape: ClassVar[bool] = False
    """Whether the shape is an input, as for `reshape`, which inference can only check."""
    _callee_attributes: ClassVar[tuple[str, ...]] = ()
    _required: ClassVar[frozenset[str]] = frozenset()

    shape: Shape
    operands: tuple[Instruction, ...] = _DeferredOperands()  # type: ignore[assignment]
    _operand_places: dict[Instruction, list[int]] | None = None
    """Where each operand stands, while `operands` is out of date; see `_swap_operand`."""
    users: dict[Instruction, None]
    """An ordered set, kept by the computation."""
    parent: Computation | None = None
    location: Location | None = None
    control_predecessors: tuple[Instruction, ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()
    """What any op may carry and no result depends on, as text: metadata, sharding and so on."""
    decisions: tuple[Decision, ...] = ()
    """How the compiler came to make it. They pass to what replaces it, and to its fusion."""

    def __init_subclass__(cls, opcode: str = "") -> None:
        own = {key: value for key, value in vars(cls).items() if isinstance(value, Attribute)}
        for key, declared in own.items():
            setattr(cls, key, declared.default)
        cls.attributes = cls.attributes | own
        cls._required = frozenset(k for k, a in cls.attributes.items() if a.default is REQUIRED)
        cls._callee_attributes = tuple(
            key
            for key, declared in cls.attributes.items()
            if declared.syntax in (Syntax.COMPUTATION, Syntax.COMPUTATIONS)
        )
        if opcode:
            cls.opcode = opcode
            OPS[opcode] = cls

    def __init__(
        self, *operands: Instruction, shape: Shape | None = None, name: str = "", **attributes: Any
    ) -> None:
        self.operands = operands
        self.users = {}
        self.name = name or self.opcode
        if attributes or self._required:
            self._set_attributes(attributes)
        if shape is None:
            if self.declares_shape:
                self.fail("needs a shape")
            self.check_arity()
            shape = self.infer_shape()
        self.shape = shape

    def _set_attributes(self, attributes: dict[str, Any]) -> None:
        declared = self.attributes
        for key, value in attributes.items():
            if key not in declared:
                self.fail(f"has no attribute {key}", help=f"it has: {', '.join(declared)}")
            setattr(self, key, tuple(value) if type(value) is list else value)
        for key in self._required:
            if key not in attributes:
                self.fail(f"needs the attribute {min(self._required - attributes.keys())}")

    def _swap_operand(self, old: Instruction, new: Instruction) -> None:
        """Takes constant time, or replacing each operand of a wide tuple would be quadratic."""
        if self._operand_places is None:
            operands = self.operands
            if len(operands) < _MANY_OPERANDS:
                self.operands = tuple([new if o is old else o for o in operands])
                return
            del self.operands
            self._operand_places = {}
            for i, operand in enumerate(operands):
                self._operand_places.setdefault(operand, []).append(i)
        moved = self._operand_places.pop(old)
        self._operand_places.setdefault(new, []).extend(moved)

    # What an op defines

    def infer_shape(self) -> Shape:
        """Checks operands and attributes, calling `fail` on a fault; gives the result's shape."""
        raise NotImplementedError

    def evaluate(self, *operands: Any) -> Any:
        """The op's meaning on NumPy arrays (and tuples of them)."""
        self.unsupported("the interpreter has no definition of this op")

    def dimension_rule(self) -> DimensionRule | None:
        """How the dimensions of its operands and results relate, if the op alone can say."""
        return None

    def on_parts(self, operands: Sequence[Instruction], shape: Shape) -> Self:
        """A `clone` for arrays that are cut along kept, batched or contracted factors."""
        return self.clone(operands, shape)

    @property
    def has_side_effect(self) -> bool:
        return bool(self._callee_attributes) and any(c.has_side_effect for c in self.callees)

    # Reading

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape.dims

    @property
    def element_type(self) -> ElementType:
        return self.shape.element_type

    def annotation(self, key: str) -> str:
        """Its text, or "" if there is none."""
        return dict(self.annotations).get(key, "")

    @property
    def sharding(self) -> Sharding | None:
        """What `sharding=` states. Raises ParseError if that is malformed."""
        text = self.annotation("sharding")
        return read_in_place(text, self.location, parse_sharding) if text else None

    @sharding.setter
    def sharding(self, sharding: Sharding | None) -> None:
        others = tuple(pair for pair in self.annotations if pair[0] != "sharding")
        self.annotations = (*others, ("sharding", str(sharding))) if sharding else others

    @property
    def attribute_values(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.attributes}

    @property
    def callees(self) -> Iterator[Computation]:
        for key in self._callee_attributes:
            value = getattr(self, key)
            if isinstance(value, tuple):
                yield from value
            elif value is not None:
                yield value

    def clone(
        self,
        operands: Sequence[Instruction] | None = None,
        shape: Shape | None = None,
        **attributes: Any,
    ) -> Self:
        """An unattached, unchecked copy, without control predecessors, and with these changes."""
        own = self.operands  # Brings them up to date before they are copied.
        twin = object.__new__(type(self))
        twin.__dict__ = state = self.__dict__.copy()
        if attributes:
            state.update(attributes)
        twin.users, twin.parent = {}, None
        if twin.control_predecessors:
            twin.control_predecessors = ()
        twin.operands = own if operands is None else tuple(operands)
        if shape is not None:
            twin.shape = shape
        return twin

    def retarget(self, callees: dict[Computation, Computation]) -> None:
        """Calls `callees[c]` wherever this called `c`."""
        for key in self._callee_attributes:
            value = getattr(self, key)
            if isinstance(value, tuple):
                setattr(self, key, tuple(callees.get(callee, callee) for callee in value))
            else:
                setattr(self, key, callees.get(value, value))

    # Errors

    def check_arity(self) -> None:
        if self.arity is not None and len(self.operands) != self.arity:
            plural = "" if self.arity == 1 else "s"
            self.fail(f"takes {self.arity} operand{plural}, but has {len(self.operands)}")

    def fail(self, message: str, help: str = "") -> NoReturn:
        raise VerificationError(f"{self.opcode}: {message}", self.location, help)

    def unsupported(self, message: str, help: str = "", code: int = 0) -> NoReturn:
        which = f"that gives {self.shape}" if self.name == self.opcode else self.name
        raise UnsupportedError(f"{self.opcode} {which}: {message}", self.location, help, code)

    def __repr__(self) -> str:
        operands = ", ".join(operand.name for operand in self.operands)
        return f"{self.name} = {self.shape} {self.opcode}({operands})"
