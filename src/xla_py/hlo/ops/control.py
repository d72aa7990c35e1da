"""Calls, branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from xla_py.hlo.attributes import DimLabels, OperandAlias, Syntax, WindowDim, attribute
from xla_py.hlo.computation import Computation
from xla_py.hlo.dimensions import (
    DimensionRule,
)
from xla_py.hlo.instruction import Instruction, Operand
from xla_py.hlo.ops import checks
from xla_py.hlo.ops.base import Caller
from xla_py.hlo.ops.targets import check_signature, rule_of_target
from xla_py.hlo.reference.calling import Evaluator
from xla_py.hlo.shape import Shape
from xla_py.hlo.types import ElementType

_PRED, _INDEX = Shape(ElementType.PRED), Shape(ElementType.S32)


def _check_aliasing(node: Instruction, result: Shape, aliases: Sequence[OperandAlias]) -> None:
    for output_path, number, operand_path in aliases:
        output = checks.part_at(result, output_path)
        if output is None:
            node.fail(f"aliases output {checks.braces(output_path)}, which {result} does not have")
        if not 0 <= number < len(node.operands):
            node.fail(f"aliases operand {number}, but has {len(node.operands)} operands")
        source = checks.part_at(node.operands[number].shape, operand_path)
        if source is None or not checks.compatible(source, output):
            node.fail(
                f"aliases {output} with part {checks.braces(operand_path)} of operand {number}, "
                f"but {checks.describe(node.operands[number])}"
            )
    if len({alias[0] for alias in aliases}) != len(aliases):
        node.fail("aliases an output twice")


def _result_of(node: Instruction, callee: Computation) -> Shape:
    passed = [operand.shape for operand in node.operands]
    return checks.signature(node, callee, passed).without_layouts()


class Call(Caller, opcode="call"):
    to_apply: Computation = attribute(Syntax.COMPUTATION)
    is_composite: bool = attribute(Syntax.BOOL, False)

    def infer_shape(self) -> Shape:
        return _result_of(self, self.to_apply)

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        return evaluator.call(self.to_apply, operands)


class Fusion(Caller, opcode="fusion"):
    """A call that a backend runs as one kernel."""

    kind: str = attribute(Syntax.WORD, choices=("kLoop", "kInput", "kOutput", "kCustom"))
    calls: Computation = attribute(Syntax.COMPUTATION)
    output_to_operand_aliasing: tuple[OperandAlias, ...] = attribute(Syntax.ALIASING, ())

    def infer_shape(self) -> Shape:
        shape = _result_of(self, self.calls)
        _check_aliasing(self, shape, self.output_to_operand_aliasing)
        return shape

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        return evaluator.call(self.calls, operands)


class While(Caller, opcode="while"):
    arity = 1
    operand = Operand(0)
    condition: Computation = attribute(Syntax.COMPUTATION)
    body: Computation = attribute(Syntax.COMPUTATION)

    def infer_shape(self) -> Shape:
        state = self.operand.shape
        checks.signature(self, self.condition, [state], _PRED)
        return checks.signature(self, self.body, [state], state).without_layouts()

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        while evaluator.call(self.condition, operands):
            operands = (evaluator.call(self.body, operands),)
        return operands[0]


class Conditional(Caller, opcode="conditional"):
    """Runs one branch on its own operand.

    A pred chooses between (true, false). An index that is out of range chooses the last branch.
    """

    selector = Operand(0)
    branch_computations: tuple[Computation, ...] = attribute(Syntax.COMPUTATIONS)

    @property
    def branch_operands(self) -> tuple[Instruction, ...]:
        return self.operands[1:]

    def infer_shape(self) -> Shape:
        checks.at_least(self, 2)
        branches, selector = self.branch_computations, self.selector
        if selector.shape != _INDEX and (selector.shape != _PRED or len(branches) != 2):
            self.fail(
                "chooses by an s32[], or between two branches by a pred[], "
                f"but has {len(branches)} branches and {checks.describe(selector)}"
            )
        if len(self.operands) != len(branches) + 1:
            self.fail(
                f"takes a selector and an operand for each of its {len(branches)} branches, "
                f"but has {len(self.operands)} operands"
            )
        result = branches[0].root.shape
        for branch, operand in zip(branches, self.branch_operands, strict=True):
            checks.signature(self, branch, [operand.shape], result)
        return result.without_layouts()

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        selector, last = operands[0], len(self.branch_computations) - 1
        chosen = int(not selector) if selector.dtype == np.bool_ else int(selector)
        chosen = chosen if 0 <= chosen < last else last
        return evaluator.call(self.branch_computations[chosen], [operands[chosen + 1]])


class Scan(Caller, opcode="scan"):
    """Walks along a dimension of its inputs, carrying values from step to step.

    `to_apply` takes a slice of each input and the carries; it gives a slice of each output and
    the next carries. The result is the outputs and the last carries.
    """

    dimensions: tuple[int, ...] = attribute(Syntax.INTS)
    num_carries: int = attribute(Syntax.INT)
    is_reverse: bool = attribute(Syntax.BOOL, False)
    is_associative: bool = attribute(Syntax.BOOL, False)
    to_apply: Computation = attribute(Syntax.COMPUTATION)

    @property
    def dimension(self) -> int:
        return self.dimensions[0]

    @property
    def inputs(self) -> tuple[Instruction, ...]:
        return self.operands[: len(self.operands) - self.num_carries]

    @property
    def inits(self) -> tuple[Instruction, ...]:
        return self.operands[len(self.operands) - self.num_carries :]

    def infer_shape(self) -> Shape:
        if not 0 <= self.num_carries < len(self.operands):
            self.fail(f"takes an input and {self.num_carries} carries, but has too few operands")
        slices, first = [], self.operands[0]
        for operand in self.inputs:
            parts = checks.extents(checks.array(self, operand))
            length = parts.pop(checks.one_dimension(self, self.dimensions, operand))
            if not checks.same_size(length[0], first.dims[self.dimension]):
                self.fail(
                    f"inputs must agree in dimension {self.dimension}, "
                    f"but {checks.describe(first)} and {checks.describe(operand)}"
                )
            slices.append(checks.shape_of(operand.element_type, parts))
        carries = [init.shape.without_layouts() for init in self.inits]
        step = checks.signature(self, self.to_apply, slices + carries)
        given = step.elements if step.is_tuple else (step,)
        outputs = given[: max(len(given) - len(carries), 0)]
        if not checks.compatible(Shape.tuple_of(given[len(outputs) :]), Shape.tuple_of(carries)):
            self.fail(f"{self.to_apply.name} must give the carries last, but gives {step}")
        results = []
        for output in outputs:
            if not output.is_array or output.rank < self.dimension:
                self.fail(f"cannot stack the output {output} along dimension {self.dimension}")
            parts = checks.extents(output)
            parts.insert(self.dimension, length)
            results.append(checks.shape_of(output.element_type, parts))
        return Shape.tuple_of(results + carries) if step.is_tuple else (results + carries)[0]

    def evaluate_with(self, evaluator: Evaluator, /, *operands: Any) -> Any:
        count, axis, is_tuple = len(self.inputs), self.dimension, self.shape.is_tuple
        inputs, carries = [np.moveaxis(x, axis, 0) for x in operands[:count]], operands[count:]
        shapes = self.shape.elements if is_tuple else (self.shape,)
        steps = range(len(inputs[0]))
        outputs = [
            np.moveaxis(np.empty(shape.dims, shape.element_type.dtype), axis, 0)[: len(steps)]
            for shape in shapes[: len(shapes) - len(carries)]
        ]
        for i in reversed(steps) if self.is_reverse else steps:
            given = evaluator.call(self.to_apply, [*(x[i, ...] for x in inputs), *carries])
            given = given if is_tuple else (given,)
            for output, part in zip(outputs, given, strict=False):
                output[i] = part
            carries = given[len(outputs) :]
        results = (*(np.moveaxis(output, 0, axis) for output in outputs), *carries)
        return results if is_tuple else results[0]


def _laid_out_like(shape: Shape, model: Shape) -> Shape:
    if shape.is_tuple:
        return Shape.tuple_of(map(_laid_out_like, shape.elements, model.elements))
    return shape.with_layout(model.layout)


class CustomCall(Instruction, opcode="custom-call"):
    """A call of code outside the module, which a backend finds by its target's name."""

    declares_shape = True
    operand = Operand(0)
    custom_call_target: str = attribute(Syntax.STRING)
    window: tuple[WindowDim, ...] = attribute(Syntax.WINDOW, ())
    dim_labels: DimLabels | None = attribute(Syntax.DIM_LABELS, None)
    feature_group_count: int = attribute(Syntax.INT, 1)
    batch_group_count: int = attribute(Syntax.INT, 1)
    operand_precision: tuple[str, ...] = attribute(Syntax.WORDS, ())
    padding_type: str = attribute(Syntax.WORD, "")
    operand_layout_constraints: tuple[Shape, ...] | None = attribute(Syntax.SHAPES, None)
    custom_call_has_side_effect: bool = attribute(Syntax.BOOL, False)
    literal: str = attribute(Syntax.VERBATIM, "")
    output_to_operand_aliasing: tuple[OperandAlias, ...] = attribute(Syntax.ALIASING, ())
    schedule: str = attribute(Syntax.WORD, "SCHEDULE_NONE")
    api_version: str = attribute(
        Syntax.WORD,
        "API_VERSION_ORIGINAL",
        choices=(
            "API_VERSION_ORIGINAL",
            "API_VERSION_STATUS_RETURNING",
            "API_VERSION_STATUS_RETURNING_UNIFIED",
            "API_VERSION_TYPED_FFI",
        ),
    )
    to_apply: Computation | None = attribute(Syntax.COMPUTATION, None)
    called_computations: tuple[Computation, ...] = attribute(Syntax.COMPUTATIONS, ())
    backend_config: str = attribute(Syntax.CONFIG, "")

    @property
    def has_side_effect(self) -> bool:
        return self.custom_call_has_side_effect or super().has_side_effect

    def infer_shape(self) -> Shape:
        if self.custom_call_target.startswith("$"):
            self.fail(
                f'the target "{self.custom_call_target}" starts with $, which is reserved',
                "give the target another name",
            )
        constraints = self.operand_layout_constraints
        if constraints is not None:
            if len(constraints) != len(self.operands):
                self.fail(
                    f"has {len(self.operands)} operands, but {len(constraints)} layout constraints"
                )
            for operand, constraint in zip(self.operands, constraints, strict=True):
                checks.operand_is(self, "by its layout constraint, an operand", operand, constraint)
        _check_aliasing(self, self.shape, self.output_to_operand_aliasing)
        check_signature(self, self.custom_call_target)
        return self.shape

    def dimension_rule(self) -> DimensionRule | None:
        return rule_of_target(self, self.custom_call_target, self.backend_config)

    def on_parts(self, operands: Sequence[Instruction], shape: Shape) -> Self:
        if not self.operand_layout_constraints:
            return self.clone(operands, shape)
        pairs = zip(operands, self.operand_layout_constraints, strict=True)
        constraints = tuple(_laid_out_like(x.shape, model) for x, model in pairs)
        return self.clone(operands, shape, operand_layout_constraints=constraints)
