"""Walks a computation, keeping each value only until its last use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xla_py.backends.interpreter import custom_calls
from xla_py.backends.interpreter.sizes import marked, minding_sizes
from xla_py.backends.interpreter.values import as_argument, as_result
from xla_py.errors import ArgumentError, ExecutionError
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.module import Module
from xla_py.hlo.ops.collective import check_device_count
from xla_py.hlo.reference.calling import Lifted
from xla_py.hlo.reference.conversion import reinterpret
from xla_py.hlo.shape import UNBOUNDED
from xla_py.hlo.types import Array
from xla_py.runtime._native import Cancellation
from xla_py.runtime.environment import computing
from xla_py.runtime.seat import Seat, new_seats

_VAST = 2**59
"""Near its limit on sizes, NumPy's counts overflow, and it fails in many ways."""


@computing()
def run(
    module: Module,
    arguments: Sequence[Any],
    cancellation: Cancellation | None = None,
    sites: custom_calls.Sites | None = None,
) -> Any:
    """The module's result, with each array in the layout that its signature states."""
    check_device_count(module)
    result = module.signature.result
    interpreter = Interpreter(cancellation, sites)
    return as_result(call_checked(interpreter, module.entry, arguments), result)


@computing()
def evaluate(computation: Computation, arguments: Sequence[Any]) -> Any:
    """The computation's result: new arrays, in nested tuples, with None for a token."""
    result = call_checked(Interpreter(), computation, arguments)
    return as_result(result, computation.root.shape.without_layouts())


def refuse_what_cannot_run(module: Module) -> custom_calls.Sites:
    """Raises now, as a compiler would, for unknown targets and elided constants."""
    sites: custom_calls.Sites = {}
    for computation in Module(module.name, module.entry).computations:
        for node in computation:
            if isinstance(node, ops.CustomCall) and not computation.is_dead(node):
                _require_bounds(node)
                custom_calls.function_of(node, sites)
            elif isinstance(node, ops.Constant) and not computation.is_dead(node):
                node.evaluate()
    return sites


def _require_bounds(node: Instruction) -> None:
    # Walking a wide tuple again for each element that is taken from it would be quadratic.
    judged = (node,) if isinstance(node, ops.GetTupleElement) else (node, *node.operands)
    if any(UNBOUNDED in leaf.dims for each in judged for _, leaf in each.shape.leaves()):
        node.unsupported("a dimension written ? has no bound", "write it as <=N")


def call_checked(
    interpreter: Interpreter, computation: Computation, arguments: Sequence[Any]
) -> Any:
    parameters = computation.parameters
    if len(arguments) != len(parameters):
        raise ArgumentError(
            f"{computation.name} takes {len(parameters)} arguments, but got {len(arguments)}"
        )
    values = [
        as_argument(argument, parameter.shape, f"parameter {parameter.number} ({parameter.name})")
        for argument, parameter in zip(arguments, parameters, strict=True)
    ]
    values = [marked(x, parameter.shape) for x, parameter in zip(values, parameters, strict=True)]
    with np.errstate(all="ignore"):
        return interpreter.call(computation, values)


class _Step(NamedTuple):
    node: Instruction
    function: Callable[..., Any]
    last_uses: list[Instruction]


class _Plan:
    """The steps of a computation, worked out once however often it runs."""

    def __init__(
        self, computation: Computation, function_of: Callable[[Instruction], Callable[..., Any]]
    ) -> None:
        self.parameters, self.root = computation.parameters, computation.root
        self.steps: list[_Step] = []
        needed = {self.root}
        for node in reversed(computation.instructions):
            if (node in needed or node.has_side_effect) and not isinstance(node, ops.Parameter):
                last_uses = [x for x in dict.fromkeys(node.operands) if x not in needed]
                needed.update(last_uses)
                self.steps.append(_Step(node, function_of(node), last_uses))
        self.steps.reverse()

    def run(self, arguments: Sequence[Any]) -> Any:
        values: dict[Instruction, Any] = dict(zip(self.parameters, arguments, strict=True))
        for node, function, last_uses in self.steps:
            try:
                values[node] = function(*[values[operand] for operand in node.operands])
            except (ValueError, IndexError) as error:
                _blame_sizes(node, values, error)
                raise
            for operand in last_uses:
                del values[operand]
        return values[self.root]


def _blame_sizes(node: Instruction, values: dict[Instruction, Any], error: Exception) -> None:
    """Raises a better error if NumPy's is the fault of the program's sizes, and not a bug."""
    is_vast = any(leaf.size >= _VAST for _, leaf in node.shape.leaves())
    if is_vast or str(error).startswith("array is too big"):
        raise MemoryError(f"{node.name} is {node.shape}") from error
    arrays = [operand for operand in node.operands if operand.shape.is_array]
    sizes = [list(values[operand].shape) for operand in arrays]
    if sizes != [list(operand.dims) for operand in arrays]:
        problem = f"the run-time sizes {', '.join(map(str, sizes))} do not fit"
        raise ExecutionError(f"{node.opcode} {node.name}: {problem}", node.location) from error


class Interpreter:
    """The `Evaluator` that ops call back into. Values are shared: no op writes to an operand."""

    def __init__(
        self,
        cancellation: Cancellation | None = None,
        sites: custom_calls.Sites | None = None,
        seat: Seat | None = None,
    ) -> None:
        self._sites = {} if sites is None else sites
        self._seat = seat or new_seats()[0]
        self._cancellation = cancellation or Cancellation()
        self._plans: dict[Computation, _Plan] = {}
        self._lifted: dict[Computation, Lifted] = {}

    def call(self, computation: Computation, arguments: Sequence[Any]) -> Any:
        self._cancellation.check()
        if computation not in self._plans:
            self._plans[computation] = _Plan(computation, self._function_of)
        return self._plans[computation].run(arguments)

    def lift(self, computation: Computation) -> Lifted:
        if computation not in self._lifted:
            if _is_liftable(computation):
                plan = _Plan(computation, _lifted_function_of)
                self._lifted[computation] = partial(_run_on_arrays, plan)
            else:
                self._lifted[computation] = partial(self._call_on_each_element, computation)
        return self._lifted[computation]

    def _function_of(self, node: Instruction) -> Callable[..., Any]:
        _require_bounds(node)
        function: Callable[..., Any] = node.evaluate
        if isinstance(node, ops.CustomCall):
            function = custom_calls.function_of(node, self._sites, self._seat)
        elif isinstance(node, ops.Caller):
            function = partial(node.evaluate_with, self)
        return minding_sizes(node, function)

    def _call_on_each_element(self, computation: Computation, xs: Sequence[Array]) -> list[Array]:
        dims, shape = xs[0].shape, computation.root.shape
        results = [np.empty(dims, leaf.element_type.dtype) for _, leaf in shape.leaves()]
        for index in np.ndindex(dims):
            given = self.call(computation, [x[(*index, ...)] for x in xs])
            for result, value in zip(results, given if shape.is_tuple else [given], strict=True):
                result[index] = value
        return results


_BLIND_TO_DIMS = (
    ops.Elementwise,
    ops.Identity,
    ops.Parameter,
    ops.Constant,
    ops.Tuple,
    ops.GetTupleElement,
)


def _is_liftable(computation: Computation) -> bool:
    """Whether it is plain scalar code, which then runs as it is on whole arrays."""
    return all(
        not any(leaf.dims for _, leaf in node.shape.leaves())
        and (
            isinstance(node, (*_BLIND_TO_DIMS, ops.Movement))
            or (isinstance(node, ops.Call | ops.Fusion) and all(map(_is_liftable, node.callees)))
        )
        for node in computation
    )


def _lifted_function_of(node: Instruction) -> Callable[..., Any]:
    if isinstance(node, ops.Call | ops.Fusion):
        plan = _Plan(next(node.callees), _lifted_function_of)
        return lambda *operands: plan.run(operands)
    if isinstance(node, ops.Movement):  # From scalar to scalar, it can change only the type.
        return lambda x: reinterpret(x, node.element_type).reshape(x.shape)
    return node.evaluate


def _run_on_arrays(plan: _Plan, xs: Sequence[Array]) -> list[Array]:
    given, dims = plan.run(xs), xs[0].shape
    results = given if isinstance(given, tuple) else (given,)
    return [x if x.shape == dims else np.broadcast_to(x, dims) for x in results]
