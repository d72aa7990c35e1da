"""Makes computations of VHLO's functions. It inlines most calls, and makes repeated work once."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.limits import MAX_CALL_DEPTH, MAX_VALUES
from xla_py.hlo.shape import Shape
from xla_py.hlo.verifier import verify_instruction
from xla_py.passes.constants import uniform_scalar
from xla_py.passes.editing import element, make_tuple
from xla_py.runtime._bytecode import Unfamiliar
from xla_py.runtime.bytecode_tuples import Block, Form
from xla_py.stablehlo.bytecode import Bytecode
from xla_py.stablehlo.operations import CUSTOM_CALLS, TRANSLATIONS, Site
from xla_py.stablehlo.values import Values

Outer = Mapping[int, Instruction]
"""The values around a block, by their numbers."""

_WHILE = "vhlo.while_v1"
_IDLE_OPS = ("sdy.sharding_constraint", "builtin.unrealized_conversion_cast")
"""On one device these give their operand. JAX puts them round every random key."""


class _Meaning(NamedTuple):
    """Of all the ops that have one form."""

    number: int
    name: str
    properties: Sequence[Any]
    notes: dict[str, Any]
    shape: Shape


class _Callee(NamedTuple):
    body: Computation
    size: int
    """With its own calls written out."""
    has_side_effect: bool


class _Scope:
    """A computation in the making."""

    def __init__(self, name: str, shapes: Sequence[Shape]) -> None:
        self.parameters = [ops.Parameter(number=i, shape=x) for i, x in enumerate(shapes)]
        self.made: dict[object, Sequence[Instruction]] = {}
        self.effects: list[Instruction] = []
        self._name = name

    def finish(self, root: Instruction) -> Computation:
        """Each instruction comes just before its first use, as when XLA prints a module."""
        computation = Computation(self._name, (*self.effects, root, *self.parameters))
        computation.root = root
        return computation


class Builder:
    def __init__(self, file: Bytecode, values: Values, functions: Mapping[str, Block]) -> None:
        self._file, self._values, self._functions = file, values, functions
        self._idle_ops = {i for i, name in enumerate(file.op_names) if name in _IDLE_OPS}
        self._meanings: dict[Form, _Meaning] = {}
        self._verified: set[object] = set()
        self._combiners: dict[Block, tuple[int, Computation]] = {}
        self._callees: dict[str, _Callee] = {}
        self._repeated = 0
        """How much inlining those will add."""
        self._effects = 0
        self._trace: list[object] = []
        """All that has been read, in a form that does not depend on source locations."""

    def entry(self) -> Computation:
        return self._closed("main", self._functions["main"], {}, 0)

    def digest(self) -> str:
        meanings = [meaning[1:] for meaning in self._meanings.values()]
        return hashlib.sha256(ascii((meanings, self._trace)).encode()).hexdigest()

    def _meaning(self, form: Form) -> _Meaning:
        name, notes, properties, types = form
        shapes = list(map(self._values.type, types))
        meaning = self._meanings[form] = _Meaning(
            len(self._meanings),
            self._file.op_names[name].removeprefix("vhlo."),
            list(map(self._values.attribute, self._file.properties_at(properties))),
            {} if notes is None else self._values.attribute(notes),
            shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes),
        )
        if meaning.notes and meaning.name not in CUSTOM_CALLS:
            raise Unfamiliar(f"{meaning.name} with {min(meaning.notes)}")
        return meaning

    def _run(
        self, block: Block, given: Sequence[Instruction], outer: Outer, scope: _Scope, depth: int
    ) -> Sequence[Instruction]:
        """The block's results, made in `scope` from its arguments and the outer values."""
        first, _, _, operations = block
        self._check_limits(depth)
        values, count = {**outer, **dict(enumerate(given, first))}, first + len(given)
        self._trace.append((first, count))
        for form, numbers, regions in operations:
            if form[0] in self._idle_ops:
                values[count], count = values[numbers[0]], count + 1
                self._trace.append(numbers)
                continue
            meaning = self._meanings.get(form) or self._meaning(form)
            self._trace.append((meaning.number, numbers))
            operands = tuple([values[number] for number in numbers])
            if meaning.name in TRANSLATIONS:
                callees = (
                    [self._combiner(each, values, depth) for each in regions] if regions else ()
                )
                key = meaning.number, operands, *callees
                results = scope.made.get(key) or self._made(key, meaning, operands, callees, scope)
            elif meaning.name == "return_v1":
                return operands
            elif meaning.name == "call_v1":
                results = self._call(meaning.properties[0], operands, scope, depth + 1)
            else:
                control = {"while_v1": self._while, "case_v1": self._case}[meaning.name]
                node = control(operands, regions, values, depth + 1)
                if node.has_side_effect:
                    self._note_effect(node, scope)
                results = _unpacked(node)[: len(form[3])]
            for result in results:
                values[count] = result
                count += 1
        raise Unfamiliar("a block with no end")

    def _call(
        self, name: str, operands: Sequence[Instruction], scope: _Scope, depth: int
    ) -> Sequence[Instruction]:
        if results := scope.made.get((name, operands)):
            return results
        effects = len(scope.effects)
        if any(self._file.op_names[form[0]] == _WHILE for form, _, _ in self._functions[name][3]):
            results = self._kept_call(name, operands, scope, depth)
        else:
            results = self._run(self._functions[name], operands, {}, scope, depth)
        if len(scope.effects) == effects:
            scope.made[name, operands] = results
        return results

    def _kept_call(
        self, name: str, operands: Sequence[Instruction], scope: _Scope, depth: int
    ) -> Sequence[Instruction]:
        """A function with a loop stays one, so that `unroll-callees` serves all its calls."""
        if callee := self._callees.get(name):
            self._repeated += callee.size
            self._check_limits(depth)
        else:
            before, effects = len(self._trace) + self._repeated, self._effects
            made = self._closed(name, self._functions[name], {}, depth)
            size = len(self._trace) + self._repeated - before
            callee = self._callees[name] = _Callee(made, size, self._effects > effects)
        node = ops.Call(*operands, to_apply=callee.body, shape=callee.body.root.shape)
        if callee.has_side_effect:
            self._note_effect(node, scope)
        return _unpacked(node)

    def _check_limits(self, depth: int) -> None:
        if depth >= MAX_CALL_DEPTH or len(self._trace) + self._repeated > MAX_VALUES:
            raise Unfamiliar("a program past the limits")

    def _note_effect(self, node: Instruction, scope: _Scope) -> None:
        scope.effects.append(node)
        self._effects += 1

    def _made(
        self,
        key: object,
        meaning: _Meaning,
        operands: Sequence[Instruction],
        callees: Sequence[Computation],
        scope: _Scope,
    ) -> Sequence[Instruction]:
        site = Site(meaning.shape, operands, callees, meaning.notes)
        node = TRANSLATIONS[meaning.name](site, *meaning.properties)
        types = meaning.number, *[operand.shape.element_type for operand in operands]
        if types not in self._verified:  # StableHLO mixes types more freely than HLO does.
            verify_instruction(node)
            self._verified.add(types)
        results = _unpacked(node)
        if node.has_side_effect:
            self._note_effect(node, scope)
        else:
            scope.made[key] = results
        return results

    def _combiner(self, block: Block, values: Outer, depth: int) -> Computation:
        """Equal ones are shared. It can use only constants from outside."""
        if block[2]:
            outer = {number: _copied(values[number]) for number in block[2]}
            return self._closed("combiner", block, outer, depth + 1)
        if block not in self._combiners:
            made = self._closed("combiner", block, {}, depth + 1)
            self._combiners[block] = len(self._combiners), made
        number, combiner = self._combiners[block]
        self._trace.append(number)
        return combiner

    def _closed(self, name: str, block: Block, outer: Outer, depth: int) -> Computation:
        shapes = list(map(self._values.type, block[1]))
        self._trace.append(shapes)
        scope = _Scope(name, shapes)
        return scope.finish(_packed(self._run(block, scope.parameters, outer, scope, depth)))

    def _while(
        self, inits: Sequence[Instruction], regions: Sequence[Block], values: Outer, depth: int
    ) -> Instruction:
        """What it uses from outside joins its state."""
        passed = _passed(regions, values)
        state = _packed([*inits, *(values[number] for number in passed)])
        computations: list[Computation] = []
        for name, block in zip(("condition", "body"), regions, strict=True):
            scope = _Scope(name, [state.shape.without_layouts()])
            arrays = _unpacked(scope.parameters[0])
            own, others = arrays[: len(inits)], arrays[len(inits) :]
            results = self._run(block, own, _seen(block, values, passed, others), scope, depth)
            root = _packed([*results, *others]) if computations else results[0]
            computations.append(scope.finish(root))
        return ops.While(state, condition=computations[0], body=computations[1])

    def _case(
        self, selector: Sequence[Instruction], regions: Sequence[Block], values: Outer, depth: int
    ) -> Instruction:
        operands, branches = [], []
        for block in regions:
            passed = _passed([block], values)
            operands.append(_packed([values[number] for number in passed]))
            scope = _Scope("branch", [operands[-1].shape.without_layouts()])
            outer = _seen(block, values, passed, _unpacked(scope.parameters[0]))
            branches.append(scope.finish(_packed(self._run(block, (), outer, scope, depth))))
        return ops.Conditional(*selector, *operands, branch_computations=tuple(branches))


def _packed(values: Sequence[Instruction]) -> Instruction:
    return values[0] if len(values) == 1 else make_tuple(values)


def _unpacked(node: Instruction) -> Sequence[Instruction]:
    if not node.shape.is_tuple:
        return (node,)
    return [element(node, i) for i in range(len(node.shape.elements))]


def _is_uniform(node: Instruction) -> bool:
    return type(uniform_scalar(node)) is ops.Constant


def _copied(node: Instruction) -> Instruction:
    if not _is_uniform(node):
        raise Unfamiliar("a combiner that uses an outer value")
    return node.clone([operand.clone() for operand in node.operands])


def _passed(regions: Sequence[Block], values: Outer) -> list[int]:
    """The outer values that they use, but for constants, which are made again inside."""
    used = dict.fromkeys(number for block in regions for number in block[2])
    return [number for number in used if not _is_uniform(values[number])]


def _seen(
    block: Block, values: Outer, passed: Sequence[int], inner: Sequence[Instruction]
) -> Outer:
    given = dict(zip(passed, inner, strict=True))
    return {number: given.get(number) or _copied(values[number]) for number in block[2]}
