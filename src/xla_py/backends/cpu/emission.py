"""LLVM text to object code, on every core."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Self

import llvmlite.binding as llvm

from xla_py.backends.cpu.llvm_internals import address_of, c_functions, generating, run_passes
from xla_py.backends.cpu.target import Target
from xla_py.errors import InternalError
from xla_py.runtime import get_num_threads
from xla_py.runtime._codegen import Queue


class _Generators(NamedTuple):
    thorough: llvm.TargetMachine
    quick: llvm.TargetMachine


_idle_generators: dict[Target, deque[_Generators]] = defaultdict(deque)


class Batch(ExitStack):
    """Compiles texts on other threads while the caller writes the next, and then on its own too."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target, self._queue = target, Queue(c_functions())
        self._spare_threads = get_num_threads() - 1

    def __enter__(self) -> Self:
        self.enter_context(generating())
        self._lent = self.enter_context(ExitStack())
        self.callback(self._queue.close)  # First of all on the way out: its threads use the rest.
        return self

    def add(self, text: str, is_quick: bool = False) -> None:
        """Quick code is generated in about half the time, and takes about twice as long to run."""
        if self._queue.add(text.encode(), is_quick) and self._spare_threads:
            self._spare_threads -= 1
            self._queue.start_worker(*self._borrow())

    def finish(self) -> list[bytes]:
        """An object for each text."""
        own = self._borrow()
        while self._queue.run_one(*own):
            pass
        self._queue.close()
        return self._queue.objects()

    def _borrow(self) -> tuple[int, int]:
        thorough, quick = self._lent.enter_context(_generators(self._target))
        return address_of(thorough), address_of(quick)


def to_object(text: str, target: Target) -> bytes:
    with Batch(target) as batch:
        batch.add(text)
        return batch.finish()[0]


def to_assembly(text: str, target: Target) -> str:
    text = inlined(text, target)
    with generating(), _generators(target) as generators, _parsed(text) as module:
        return str(generators.thorough.emit_assembly(module))


def inlined(text: str, target: Target) -> str:
    """Kernels are written as they should run. Only tiny ones in loops need LLVM's optimizer."""
    if " alwaysinline" not in text:
        return text
    with _generators(target) as generators, _parsed(text) as module:
        run_passes(_inliner(), module, generators.thorough)
        return str(module)


@contextmanager
def _generators(target: Target) -> Iterator[_Generators]:
    """Some that no other thread is using."""
    try:
        generators = _idle_generators[target].pop()
    except IndexError:
        generators = _Generators(target.new_generator(2), target.new_generator(0))
    yield generators
    _idle_generators[target].append(generators)


def _parsed(text: str) -> llvm.ModuleRef:
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise InternalError(f"the generated LLVM is invalid: {error}") from error
    return module


@functools.cache
def _inliner() -> llvm.ModulePassManager:
    """Shared, since llvmlite never frees one. It runs under llvmlite's lock."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    return passes
