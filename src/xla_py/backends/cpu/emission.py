"""LLVM text to object code, several pieces at a time."""

from __future__ import annotations

import functools
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

import llvmlite.binding as llvm

from xla_py.backends.cpu.kernels import KernelFunction
from xla_py.backends.cpu.llvm_internals import emit_object, run_passes
from xla_py.backends.cpu.machine import Cpu
from xla_py.backends.cpu.target import Target
from xla_py.errors import InternalError
from xla_py.runtime import get_num_threads

# Without these, LLVM splits 512-bit vectors in two on CPUs that are tuned to avoid them.
_ATTRIBUTES = """\
attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }
attributes #1 = { nounwind noinline optnone }"""

_idle_generators: dict[Target, deque[llvm.TargetMachine]] = defaultdict(deque)


def module_text(
    target: Target,
    functions: Sequence[KernelFunction],
    entry: str = "",
    elsewhere: Sequence[KernelFunction] = (),
) -> str:
    """With an entry, the functions are private to it."""
    linkage = "internal " if entry else ""
    return "\n".join(
        (
            f'target triple = "{target.triple}"',
            *dict.fromkeys(line for function in functions for line in function.code.globals),
            *(f'declare void @"{f.name}"{f.code.text.partition(")")[0]})' for f in elsewhere),
            *(f'define {linkage}void @"{f.name}"{f.code.text}' for f in functions),
            entry,
            _ATTRIBUTES,
            "",
        )
    )


class Emitter:
    """Compiles pieces of a program on other threads, while the caller writes the next."""

    def __init__(self, machine: Cpu) -> None:
        self._target = machine.target
        self._piece_characters, self._most_characters = machine.piece_characters
        self._threads = get_num_threads()
        self._free_threads = threading.Semaphore(self._threads)
        self._objects: list[Future[bytes]] = []
        self._waiting: list[KernelFunction] = []
        self._started: dict[str, KernelFunction] = {}

    def add(self, function: KernelFunction) -> None:
        if function.is_inlined:
            return
        self._waiting.append(function)
        if sum(len(waiting.code.text) for waiting in self._waiting) >= self._piece_characters:
            self._start(module_text(self._target, self._waiting))
            self._started |= {waiting.name: waiting for waiting in self._waiting}
            self._waiting = []
            self._piece_characters = min(self._piece_characters * 5 // 4, self._most_characters)

    def finish(self, functions: Sequence[KernelFunction], entry: str) -> tuple[bytes, ...]:
        """The objects of the entry and of all its functions, whether they were added or not."""
        rest = [function for function in functions if function.name not in self._started]
        text = module_text(self._target, rest, entry, list(self._started.values()))
        return (to_object(text, self._target), *(result.result() for result in self._objects))

    def _start(self, text: str) -> None:
        module, result = _prepared(text, self._target), Future[bytes]()
        self._objects.append(result)
        if self._threads == 1:
            return result.set_result(_generate(module, self._target))

        def work() -> None:
            try:
                result.set_result(_generate(module, self._target))
            except Exception as error:
                result.set_exception(error)
            finally:
                self._free_threads.release()

        self._free_threads.acquire()
        try:
            # A new thread gets the GIL at once; a pool's would wait milliseconds for the caller.
            threading.Thread(target=work, name="xla_py-llvm").start()
        except RuntimeError:  # Python starts none once its main thread has ended.
            work()


def to_object(text: str, target: Target) -> bytes:
    return _generate(_prepared(text, target), target)


def to_assembly(text: str, target: Target) -> str:
    with _generator(target) as generator:
        return str(generator.emit_assembly(_prepared(text, target)))


@contextmanager
def _generator(target: Target) -> Iterator[llvm.TargetMachine]:
    """One that no other thread is using."""
    try:
        generator = _idle_generators[target].pop()
    except IndexError:
        generator = target.new_generator()
    yield generator
    _idle_generators[target].append(generator)


def _prepared(text: str, target: Target) -> llvm.ModuleRef:
    """Kernels are written as they should run. Only tiny ones in loops are inlined here."""
    try:
        # A context keeps every constant that it has seen, and serves one thread at a time.
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"the generated LLVM is invalid: {error}") from error
    if " alwaysinline" in text:
        with _generator(target) as generator:
            run_passes(_inliner(), module, generator)
    return module


@functools.cache
def _inliner() -> llvm.ModulePassManager:
    """Shared, since llvmlite never frees one. It runs under llvmlite's lock."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    return passes


def _generate(module: llvm.ModuleRef, target: Target) -> bytes:
    with module, _generator(target) as generator:
        return emit_object(generator, module)
