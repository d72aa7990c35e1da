"""LLVM text to object code, several pieces at a time."""

from __future__ import annotations

import functools
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import llvmlite.binding as llvm

from xla_py.backends.cpu.llvm_internals import emit_object, run_passes
from xla_py.backends.cpu.target import Target
from xla_py.errors import InternalError
from xla_py.runtime import get_num_threads

_idle_machines: dict[Target, deque[llvm.TargetMachine]] = defaultdict(deque)


class Emitter:
    """Compiles pieces of a program on other threads, while the caller writes the next."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._threads = get_num_threads()
        self._free_threads = threading.Semaphore(self._threads)
        self._objects: list[Future[bytes]] = []

    def start(self, text: str) -> None:
        module, result = _prepared(text, self._target), Future[bytes]()
        self._objects.append(result)
        if self._threads == 1:
            return result.set_result(_generate(module, self._target))

        def work() -> None:
            try:
                result.set_result(_generate(module, self._target))
            except Exception as error:
                result.set_exception(error)
            self._free_threads.release()

        self._free_threads.acquire()
        try:
            # A new thread gets the GIL at once; a pool's would wait milliseconds for the caller.
            threading.Thread(target=work, name="xla_py-llvm").start()
        except RuntimeError:  # Python starts none once its main thread has ended.
            work()

    def finish(self, text: str) -> tuple[bytes, ...]:
        """The objects of a last piece, and of those before it."""
        return (to_object(text, self._target), *(result.result() for result in self._objects))


def to_object(text: str, target: Target) -> bytes:
    return _generate(_prepared(text, target), target)


def to_assembly(text: str, target: Target) -> str:
    with _machine(target) as machine:
        return str(machine.emit_assembly(_prepared(text, target)))


@contextmanager
def _machine(target: Target) -> Iterator[llvm.TargetMachine]:
    """One that no other thread is using."""
    try:
        machine = _idle_machines[target].pop()
    except IndexError:
        machine = target.new_machine()
    yield machine
    _idle_machines[target].append(machine)


def _prepared(text: str, target: Target) -> llvm.ModuleRef:
    """Kernels are written as they should run. Only tiny ones in loops are inlined here."""
    try:
        # A context keeps every constant that it has seen, and serves one thread at a time.
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"the generated LLVM is invalid: {error}") from error
    if " alwaysinline" in text:
        with _machine(target) as machine:
            run_passes(_inliner(), module, machine)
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
    with module, _machine(target) as machine:
        return emit_object(machine, module)
