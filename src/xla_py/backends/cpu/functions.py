"""The functions that a plan's launches call: written, shared with equal ones, or found cached."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from xla_py.backends.cpu.effort import Effort, choose_efforts, code_size
from xla_py.backends.cpu.kernel_cache import KernelCache
from xla_py.backends.cpu.kernels import Code, Spec, write_code
from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.registers import is_tiny, spare_bytes
from xla_py.backends.cpu.schedule.maps import schedule_map
from xla_py.backends.cpu.streaming import streamed_results
from xla_py.backends.cpu.templates import instances_of
from xla_py.hlo import ops
from xla_py.hlo.decisions import Decision, Option
from xla_py.hlo.digests import structure_digest
from xla_py.hlo.index import Axis
from xla_py.hlo.iteration import loops_of
from xla_py.kernel.lowering import lower_fusion
from xla_py.kernel.program import Kernel, Routine, Section
from xla_py.passes.fusion.wrapping import result_of, results_of
from xla_py.passes.planning.plan import Launch, Plan, launches_in


class Function(NamedTuple):
    name: str
    """It follows from the code, so functions from any compiles can be linked together."""
    code: Code | None
    """None if the cache has its object."""
    effort: Effort


class Callee(NamedTuple):
    """What a launch calls for one of its fusions."""

    plain: Function
    streaming: Function | None
    """It takes the place of `plain` when the outputs that `streamed` numbers are aligned."""
    streamed: tuple[int, ...]
    numbers: tuple[bytes, ...] = ()
    """The scalars that it takes after the fusion's operands."""

    @property
    def decisions(self) -> Iterator[Decision]:
        assert self.plain.code
        for section in self.plain.code.kernel.sections:
            yield from section.decisions
        if self.streaming:
            reason = "the kernel touches more than the caches hold"
            yield Decision("results", Option("written past the caches"), reason=reason)
        if (effort := self.plain.effort) is Effort.CALLS:
            yield Decision("code", Option(effort.value), reason="other kernels can share those")
        elif effort is not Effort.THOROUGH:
            reason = "its time hardly counts" if effort.is_quick else "it is tiny, and in a loop"
            yield Decision("code", Option(effort.value), reason=reason)


class Functions:
    """`on_written` gets each function that has new code, as soon as it is ready."""

    def __init__(
        self,
        plan: Plan,
        machine: Cpu,
        on_written: Callable[[Function], None] | None = None,
        cache: KernelCache | None = None,
    ) -> None:
        self.written: list[Function] = []
        self.callees: dict[ops.Fusion, Callee] = {}
        self._machine, self._on_written, self._cache = machine, on_written, cache
        self._by_spec: dict[tuple[Spec, Effort], Function] = {}
        self._by_text: dict[str, Function] = {}
        self._routines: set[str] = set()

        called: dict[ops.Fusion, Spec] = {}
        inlined: dict[ops.Fusion, Spec] = {}
        for launch, is_repeated in launches_in(plan.steps):
            specs = inlined if is_repeated and is_tiny(launch, machine) else called
            specs.update(_specs(launch, is_repeated, machine))
        instances = instances_of(dict.fromkeys(spec.fused for spec in called.values()))
        for fusion, spec in called.items():
            if instance := instances.get(spec.fused):
                called[fusion] = spec._replace(fused=instance.template)
        efforts = choose_efforts(plan.steps, called, machine)
        # What LLVM takes longest over goes first, so that its threads end together.
        ranks = {spec: (e.is_quick, -code_size(spec.fused, machine)) for spec, e in efforts.items()}
        for fusion, spec in sorted(called.items(), key=lambda item: ranks[item[1]]):
            callee, instance = self._callee(spec, efforts[spec]), instances.get(fusion.calls)
            self.callees[fusion] = callee._replace(numbers=instance.numbers) if instance else callee
        for fusion, spec in inlined.items():
            self.callees[fusion] = self._callee(spec, Effort.INLINED)

    def _callee(self, spec: Spec, effort: Effort) -> Callee:
        if not spec.streamed or effort.is_quick:
            return Callee(self._function(spec._replace(streamed=()), effort), None, ())
        streaming = self._function(spec, effort)
        return Callee(self._function(spec._replace(streamed=()), effort), streaming, spec.streamed)

    def _function(self, spec: Spec, effort: Effort) -> Function:
        if (spec, effort) not in self._by_spec:
            self._by_spec[spec, effort] = self._found_or_written(spec, effort)
        return self._by_spec[spec, effort]

    def _found_or_written(self, spec: Spec, effort: Effort) -> Function:
        if not self._cache or effort is Effort.INLINED:
            return self._written(spec, effort, None)
        key = f"{structure_digest(spec.fused)} {spec[1:]} {effort.name}"
        if name := self._cache.find(key):
            return Function(name, None, effort)
        function = self._written(spec, effort, self._cache)
        self._cache.note(key, function.name)
        return function

    def _written(self, spec: Spec, effort: Effort, cache: KernelCache | None) -> Function:
        """Fusions that differ, as in their number of blocks, may still come out the same."""
        code = (_scalar_code if effort is Effort.SCALAR else write_code)(spec, self._machine)
        key = hashlib.sha256(f"{effort.name}{code.text}".encode()).hexdigest()[:24]
        if key in self._by_text:
            return self._by_text[key]
        if cache and (name := cache.find(key)):
            function = Function(name, None, effort)
        else:
            for routine in code.routines:
                self._provide(routine)
            effort = Effort.CALLS if code.only_calls and effort is not Effort.INLINED else effort
            function = Function(f"{spec.fused.name}.{key}", code, effort)
            self._add(function, key, cache)
        self._by_text[key] = function
        return function

    def _provide(self, routine: Routine) -> None:
        name, cache = routine.name, self._cache
        if name not in self._routines and not (cache and cache.find(name)):
            code = Code.of(routine.build(), self._machine)
            self._add(Function(name, code, Effort.THOROUGH), name, cache)
        self._routines.add(name)

    def _add(self, function: Function, key: str, cache: KernelCache | None) -> None:
        self.written.append(function)
        if cache:
            cache.note(key, function.name)
        if self._on_written:
            self._on_written(function)


def _specs(launch: Launch, is_repeated: bool, machine: Cpu) -> Iterator[tuple[ops.Fusion, Spec]]:
    kernel, streamed = launch.kernel, streamed_results(launch, machine)
    spare = spare_bytes(launch, machine) if is_repeated else {}
    for fusion in kernel.fusions:
        numbers = tuple(r[1] for r in results_of(fusion) if r in streamed) if streamed else ()
        buffers = (
            enumerate((*map(result_of, fusion.operands), *results_of(fusion))) if spare else ()
        )
        padded = tuple((i, spare[result]) for i, result in buffers if result in spare)
        yield fusion, Spec(fusion.calls, kernel.rows, kernel.block_rows, numbers, padded)


def _scalar_code(spec: Spec, machine: Cpu) -> Code:
    """The loops as the fusion has them, one element at a time. It has no reduction."""
    points = math.prod(loops_of(spec.fused).parallel_dims) // spec.rows * spec.block_rows
    buffers, nests = lower_fusion(spec.fused, points)
    lane = Axis("lane", 1)
    sections = [
        Section(nest.block, nest.first_block, lane, schedule_map(nest, None, lane, machine))
        for nest in nests
    ]
    return Code.of(Kernel(buffers, -(-spec.rows // spec.block_rows), sections), machine)
