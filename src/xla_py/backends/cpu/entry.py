"""A plan as LLVM: the entry function, with loops and branches as native control flow.

Every function here takes the frame: the entry's four arguments, in memory, so that a task on
another thread can find its buffers too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from xla_py.backends.cpu.bodies import CALL_SITES, CANCEL, CANCELLED, FRAME, PARALLEL_FOR, Body
from xla_py.backends.cpu.effort import Effort
from xla_py.backends.cpu.functions import Callee
from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.places import Places
from xla_py.backends.cpu.probes import Probe, Probes
from xla_py.backends.cpu.waves import Wave, Waves
from xla_py.backends.cpu.weights import hint_of
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import outputs_of
from xla_py.hlo.ops.targets import is_library_target
from xla_py.kernel.llvm.addressing import CACHE_LINE
from xla_py.passes.fusion.wrapping import Result, result_of, results_of
from xla_py.passes.planning.plan import (
    Call,
    Conditional,
    Launch,
    Move,
    Parts,
    Plan,
    Step,
    While,
    without_void_moves,
)
from xla_py.runtime.loading.jit import ENTRY_SYMBOL

_SKIPPED = "@skipped"

_DECLARATIONS = """\
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"""


class EntryWriter:
    """Its text is in parts, which may be compiled apart: `control` has the entry and hands `tasks`
    to the pool, and each of those needs `shared`."""

    def __init__(
        self,
        plan: Plan,
        callees: Mapping[ops.Fusion, Callee],
        machine: Cpu,
        probes: Probes | None,
        entry: Computation,
    ) -> None:
        self.call_sites: list[ops.CustomCall] = []
        self._callees, self._machine = callees, machine
        self.loops = 0
        self.shared: list[str] = [_DECLARATIONS]
        self.tasks: list[str] = []
        self.control: list[str] = []
        self._probes = probes
        self._places = places = Places(plan, machine, entry)
        self.constants, self.packings = places.constants, places.packings
        self._loop_depth, self._waves = 0, Waves(plan, machine)
        self._within: Instruction | None = None
        """The `parts` whose plan is being written."""
        body = Body()
        with self._timed(entry.root, body):
            self._steps(plan.steps, body)
        if places.kept or self.tasks:
            self.shared.append(f"define internal void {_SKIPPED}() #1 {{\nret void\n}}")
        self.worker_bytes = places.worker_bytes
        self.shared += places.definitions()
        if probes:
            self.shared.append(probes.finish())
            self.constants.append(probes.log)
        body.allocas.append(f"%frame = alloca [{len(FRAME)} x ptr]")
        for i, name in enumerate(FRAME):
            body.allocas.append(f"%field{i} = getelementptr ptr, ptr %frame, i64 {i}")
            body.allocas.append(f"store ptr %given_{name}, ptr %field{i}")
        parameters = ", ".join(f"ptr %given_{name}" for name in FRAME)
        self.control.append(
            f"define i32 @{ENTRY_SYMBOL}({parameters}) #0 {{\n{body}\nret i32 0\n}}"
        )

    @contextmanager
    def _timed(
        self, node: Instruction, body: Body, worker: str = "0", kernel: Instruction | None = None
    ) -> Iterator[None]:
        probe = self._probes.add(Probe(node, kernel, self._within)) if self._probes else None
        if probe is None:
            yield
            return
        start = body.value("call i64 @llvm.readcyclecounter()")
        yield
        if self._within:
            worker = body.value(f"load i64, ptr {body.offset('%frame', 8 * len(FRAME))}")
        log = body.constant(len(self.constants))
        body.lines.append(f"call void @record(ptr {log}, i64 {worker}, i64 {probe}, i64 {start})")

    def _steps(self, steps: Sequence[Step], body: Body) -> None:
        steps, most = without_void_moves(steps), self._machine.max_steps
        if len(steps) > most:
            length = max(most, -(-len(steps) // most))
            for start in range(0, len(steps), length):
                body.check(f"call i32 {self._outlined(steps[start : start + length])}(ptr %frame)")
            return
        for step in steps if self._within else self._waves.of(steps, self._may_join):
            match step:
                case Wave():
                    self._wave(step, body)
                case Launch():
                    self._launch(step, body)
                case Call():
                    spilled = self._places.in_arena(step.buffers, step.buffers, body)
                    with (
                        spilled,
                        self._timed(step.custom_call, body),
                        self._timed_forks(step, body),
                    ):
                        self._call(step, body)
                case Move():
                    self._move(step, body)
                case While():
                    with self._places.in_registers(step, body):
                        self._while(step, body)
                case Conditional():
                    self._conditional(step, body)
                case Parts():
                    spilled = self._places.in_arena(step.operands, step.results, body)
                    with spilled, self._timed(step.node, body):
                        self._parts(step, body)

    def _outlined(self, steps: Sequence[Step]) -> str:
        """A function of its own. One that runs only once goes with the tasks."""
        part, loops = Body(), self.loops
        self._steps(steps, part)
        runs_once = not self._loop_depth and self.loops == loops
        name = f'@"steps.{len(self.tasks) + len(self.control)}"'
        text = f"define hidden i32 {name}(ptr %frame) #0 {{\n{part}\nret i32 0\n}}"
        (self.tasks if runs_once else self.control).append(text)
        return name

    def _parts(self, step: Parts, body: Body) -> None:
        def run_one(task: Body) -> None:
            number = task.alloca(8)
            task.lines.append(f"store i64 %block, ptr {number}")
            arguments = task.table([*(self._places.of(x, task) for x in step.operands), number])
            starts = (f"mul i64 %block, {x.nbytes // step.node.count}" for x in step.results)
            pairs = zip(step.results, map(task.value, starts), strict=True)
            results = task.table([task.offset(self._places.of(x, task), at) for x, at in pairs])
            worker = task.value("inttoptr i64 %worker to ptr")  # For timers.
            frame = task.table(
                ["%context", arguments, results, self._places.own(task, "%worker"), worker]
            )
            with self._timed(step.node, task, "%worker", step.node):
                status = task.value(f"call i32 {self._one_part(step)}(ptr {frame})")
            failed = task.value(f"icmp ne i32 {status}, 0")
            shared = self._places.of(step.status, task)
            # A task is one basic block, so success is stored too, where nobody looks.
            place = task.value(f"select i1 {failed}, ptr {shared}, ptr {number}")
            task.lines.append(f"store atomic i32 {status}, ptr {place} monotonic, align 4")

        status = self._places.of(step.status, body)
        body.lines.append(f"store i32 0, ptr {status}")
        self._fork(self._task(run_one), step.node.count, body)
        body.check(f"load i32, ptr {status}")

    def _one_part(self, step: Parts) -> str:
        self._within = step.node
        with self._places.inside(step.plan):
            name = self._outlined(step.plan.steps)
        self._within = None
        return name

    def _call(self, step: Call, body: Body) -> None:
        table = body.table([self._places.of(value, body) for value in step.buffers])
        site = body.load_pointer(
            body.load_pointer("%context", CALL_SITES), 8 * len(self.call_sites)
        )
        self.call_sites.append(step.custom_call)
        body.check(f"call i32 {body.load_pointer(site, 0)}(ptr {site}, ptr %context, ptr {table})")
        if self._loop_depth:
            body.return_if(body.is_cancelled(), CANCELLED)

    def _while(self, step: While, body: Body) -> None:
        test, repeat, done = body.label(), body.label(), body.label()
        cancel = body.load_pointer("%context", CANCEL)
        body.lines += (f"br label %{test}", f"{test}:")
        self._loop_depth += 1
        self.loops += 1
        self._steps(step.condition, body)
        predicate = body.value(f"load i8, ptr {self._places.of(step.predicate, body)}")
        holds = body.value(f"icmp ne i8 {predicate}, 0")
        body.lines += (f"br i1 {holds}, label %{repeat}, label %{done}", f"{repeat}:")
        body.return_if(body.is_cancelled(cancel), CANCELLED)
        self._steps(step.body, body)
        self._loop_depth -= 1
        body.lines += (f"br label %{test}", f"{done}:")

    def _conditional(self, step: Conditional, body: Body) -> None:
        labels, done = [body.label() for _ in step.branches], body.label()
        type = "i8" if step.is_predicate else "i32"
        selector = body.value(f"load {type}, ptr {self._places.of(step.selector, body)}")
        # False is the second branch, and an index out of range the last.
        default, numbered = (
            (labels[0], labels[1:]) if step.is_predicate else (labels[-1], labels[:-1])
        )
        cases = " ".join(f"{type} {i}, label %{label}" for i, label in enumerate(numbered))
        body.lines.append(f"switch {type} {selector}, label %{default} [{cases}]")
        for label, steps in zip(labels, step.branches, strict=True):
            body.lines.append(f"{label}:")
            self._steps(steps, body)
            body.lines.append(f"br label %{done}")
        body.lines.append(f"{done}:")

    def _move(self, step: Move, body: Body) -> None:
        nbytes, block_bytes = step.source.nbytes, self._machine.move_block_bytes

        def copy(body: Body, start: int | str, size: int | str) -> None:
            source, target = (body.offset(self._places.of(value, body), start) for value in step)
            body.copy(target, source, size)

        def copy_block(task: Body) -> None:
            start = task.value(f"mul i64 %block, {block_bytes}")
            left = task.value(f"sub i64 {nbytes}, {start}")
            is_last = task.value(f"icmp ult i64 {left}, {block_bytes}")
            copy(task, start, task.value(f"select i1 {is_last}, i64 {left}, i64 {block_bytes}"))

        if nbytes < 4 * block_bytes:
            copy(body, 0, nbytes)
            body.count_stores(1)
            return
        blocks = -(-nbytes // block_bytes)
        with self._timed_move(blocks, body):
            self._fork(self._task(copy_block), blocks, body)

    def _timed_move(self, blocks: int, body: Body) -> AbstractContextManager[None]:
        if not self._probes or not self._probes.is_for_sharing:
            return nullcontext()
        self._probes.moves[stand_in := ops.Tuple(name="copy")] = blocks
        return self._timed(stand_in, body)

    def _timed_forks(self, step: Call, body: Body) -> AbstractContextManager[None]:
        is_ours = is_library_target(step.custom_call.custom_call_target)
        if not (self._probes and self._probes.is_for_sharing and is_ours) or self._within:
            return nullcontext()
        pool, text = self._probes.timing_pool(step.custom_call, len(self.constants))
        self.shared.append(text)
        return body.with_pool(pool, self._machine.cores)

    def _launch(self, step: Launch, body: Body) -> None:
        with self._timed(step.kernel, body):
            self._untimed_launch(step, body)

    def _untimed_launch(self, step: Launch, body: Body) -> None:
        if self._is_inlined(step):
            self._block(step, body, "0", "0")
            return
        with self._places.in_arena(step.operands, step.results, body):
            if step.kernel.blocks == 1:
                self._block(step, body, "0", "0")
                return
            blocks = str(step.kernel.blocks)
            if self._is_kept(step):
                filled = self._places.filled(step.kernel.fusions[0], body)
                blocks = body.unless_null(filled, "i64 0", f"i64 {blocks}")
            self._fork(self._task_of(step), blocks, body)

    def _is_inlined(self, launch: Launch) -> bool:
        return all(self._callees[x].plain.effort is Effort.INLINED for x in launch.kernel.fusions)

    def _is_kept(self, launch: Launch) -> bool:
        first, *others = launch.kernel.fusions
        return first in self._places.kept and not others

    def _may_join(self, launch: Launch) -> bool:
        """One that is kept mostly has nothing to do."""
        return not (self._is_inlined(launch) or self._is_kept(launch))

    def _wave(self, wave: Wave, body: Body) -> None:
        if self._probes:  # A timer needs its kernel alone.
            self._probes.waves.append(wave)
            for launch in wave.launches:
                self._launch(launch, body)
            return
        task, slices = Body(), wave.slices
        for member, launch in enumerate(wave.launches):
            scaled = (
                task.value(f"mul i64 {s}, {launch.kernel.blocks}") for s in ("%begin", "%end")
            )
            moved = (task.value(f"add i64 {each}, {wave.phase(member)}") for each in scaled)
            begin, end = (task.value(f"udiv i64 {each}, {slices}") for each in moved)
            is_empty = task.value(f"icmp eq i64 {begin}, {end}")
            callee = task.value(
                f"select i1 {is_empty}, ptr {_SKIPPED}, ptr {self._task_of(launch)}"
            )
            task.lines.append(
                f"call void {callee}(ptr %frame, i64 {begin}, i64 {end}, i64 %worker)"
            )
        operands = [array for launch in wave.launches for array in launch.operands]
        results = [array for launch in wave.launches for array in launch.results]
        with self._places.in_arena(operands, results, body):
            self._fork(self._defined(task), slices, body)

    def _task_of(self, launch: Launch) -> str:
        return self._task(lambda task: self._block(launch, task, "%block", "%worker"))

    def _task(self, write_block: Callable[[Body], None]) -> str:
        """It runs what `write_block` writes for each `%block` of a range that is not empty."""
        task = Body()
        task.lines += (
            "br label %next",
            "next:",
            "%block = phi i64 [%begin, %entry], [%later, %next]",
        )
        write_block(task)
        # One trip of a loop may take minutes, so its kernels stop between blocks.
        stops = task.is_cancelled() if self._loop_depth else "false"
        end = task.value(f"select i1 {stops}, i64 0, i64 %end")
        task.lines += ("%later = add i64 %block, 1", f"%more = icmp slt i64 %later, {end}")
        task.lines += ("br i1 %more, label %next, label %done", "done:")
        return self._defined(task)

    def _defined(self, task: Body) -> str:
        name = f'@"task.{len(self.tasks)}"'
        parameters = "ptr %frame, i64 %begin, i64 %end, i64 %worker"
        self.tasks.append(f"define hidden void {name}({parameters}) #1 {{\n{task}\nret void\n}}")
        return name

    def _fork(self, task: str, blocks: int | str, body: Body) -> None:
        if self._within:  # The other cores have parts of their own.
            body.lines.append(f"call void {task}(ptr %frame, i64 0, i64 {blocks}, i64 0)")
        else:
            arguments = f"ptr %context, ptr {task}, ptr %frame, i64 {blocks}"
            body.lines.append(
                f"call void {body.load_pointer('%context', PARALLEL_FOR)}({arguments})"
            )
        if self._loop_depth:
            body.return_if(body.is_cancelled(), CANCELLED)

    def _block(self, step: Launch, body: Body, block: str, worker: str) -> None:
        """Calls a kernel's fusions for one block."""
        kernel = step.kernel
        pointers: dict[Result, str] = {}
        for parameter, value in zip(kernel.calls.parameters, step.operands, strict=True):
            pointers[parameter, 0] = self._places.of(value, body)
        for output, value in zip(outputs_of(kernel.calls), step.results, strict=True):
            pointers[result_of(output)] = self._places.of(value, body)

        fusions = kernel.fusions
        for result, slab in self._places.of_slabs(kernel, pointers, body, block, worker).items():
            pointers[result] = self._places.kept_or(result[0], slab, body)

        for fusion in fusions:
            callee, outputs = self._callees[fusion], [pointers[x] for x in results_of(fusion)]
            operands = [pointers[result_of(operand)] for operand in fusion.operands]
            if (
                self._places.kept
                and (hint := hint_of(step, fusion))
                and hint.panels in self._places.kept
            ):
                filled, source = self._places.filled(hint.panels, body), operands[hint.number]
                operands[hint.number] = body.unless_null(filled, f"ptr {filled}", f"ptr {source}")
            operands += map(self._places.in_object, callee.numbers)
            arguments = "".join(f", ptr {pointer}" for pointer in operands + outputs)
            function = self._function(callee, outputs, body)
            if fusion in self._places.kept:
                filled = self._places.filled(fusion, body)
                function = body.unless_null(filled, f"ptr {_SKIPPED}", f"ptr {function}")
            inlining = " alwaysinline" if callee.plain.effort is Effort.INLINED else ""
            with self._timed(fusion, body, worker, kernel):
                body.lines.append(f"call void {function}(i64 {block}{arguments}){inlining}")
            body.count_stores(len(outputs) if inlining else 0)

    def _function(self, callee: Callee, outputs: Sequence[str], body: Body) -> str:
        """A caller's own result buffer may lack the alignment that streaming needs."""
        plain = f'@"{callee.plain.name}"'
        if not callee.streaming:
            return plain
        bits = "0"
        for pointer in (outputs[number] for number in callee.streamed):
            bits = body.value(f"or i64 {bits}, {body.value(f'ptrtoint ptr {pointer} to i64')}")
        is_aligned = body.value(f"icmp eq i64 {body.value(f'and i64 {bits}, {CACHE_LINE - 1}')}, 0")
        return body.value(f'select i1 {is_aligned}, ptr @"{callee.streaming.name}", ptr {plain}')
