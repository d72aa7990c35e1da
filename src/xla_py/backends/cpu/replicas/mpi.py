"""Modules that the ranks of an MPI job run together, one device to a rank."""

from __future__ import annotations

import atexit
import ctypes
import hashlib
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from xla_py.backends.cpu.backend import BACKEND
from xla_py.backends.cpu.executable import NativeExecutable
from xla_py.backends.per_device import PerDevice, per_device
from xla_py.errors import ArgumentError, ExecutionError, UnsupportedError
from xla_py.hlo.computation import Computation
from xla_py.hlo.device_groups import Groups
from xla_py.hlo.module import Module
from xla_py.hlo.types import ElementType
from xla_py.runtime._collectives import MpiWorld
from xla_py.runtime._native import new_run_id
from xla_py.runtime.seat import Seat
from xla_py.runtime.threads import TIMEOUT_VARIABLE, collective_timeout

_FUNCTIONS = (
    *("Allreduce", "Reduce_scatter_block", "Allgather", "Alltoall", "Bcast", "Sendrecv"),
    *("Iallreduce", "Test", "Iprobe", "Isend", "Recv", "Wait", "Reduce"),
)
_TYPES = {"f32": "FLOAT", "f64": "DOUBLE"} | {
    f"{letter}{bits}": f"{prefix}INT{bits}_T"
    for letter, prefix in (("s", ""), ("u", "U"))
    for bits in (8, 16, 32, 64)
}
_REDUCTIONS = ("SUM", "PROD", "MIN", "MAX", "BAND", "BOR", "BXOR")
"""In the order of `XlaPyReduction`."""

MAX_COUNT = 2**31 - 1
"""More items than this travel in pieces."""

_ROLL_CALL_SECONDS = 2
_ROLL_CALL_TAG = 32749


def _mpi() -> Any:
    try:
        from mpi4py import MPI  # type: ignore[import-not-found,unused-ignore]
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            f"MPI is not available: {error}",
            help="install xla_py with its mpi extra: pip install '.[mpi]' in its clone",
        ) from None
    return MPI


class _World:
    """Our own copy of a communicator, shared by all the executables on it."""

    def __init__(self, comm: Any) -> None:
        mpi = _mpi()
        timeout = collective_timeout()
        self.comm = _duplicate(comm, timeout)
        library = ctypes.CDLL(mpi.__file__)  # It finds symbols in whichever MPI mpi4py loaded.
        self.native = MpiWorld(
            {name: _address(library[f"MPI_{name}"]) for name in _FUNCTIONS},
            {ElementType.of(name).value: getattr(mpi, own).handle for name, own in _TYPES.items()},
            [getattr(mpi, name).handle for name in _REDUCTIONS],
            mpi.PROC_NULL,
            MAX_COUNT,
            self.comm.handle,
            comm.rank,
            comm.size,
            timeout,
        )
        self._splits: dict[Groups, Any] = {}
        self._lock = threading.Lock()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One call's use of MPI. The others must not wait for a rank that fails in it."""
        with self._lock:
            self.native.begin_call()
            try:
                yield
            except BaseException as error:
                cause = " ".join(str(error).split()) or type(error).__name__
                self.native.leave(f"failed: {cause}".encode("ascii", "replace"))
                raise

    def split(self, groups: Groups) -> None:
        if groups in self._splits:
            return
        rank = self.comm.rank
        group = next((group for group in groups if rank in group), ())
        color, key = (group[0], group.index(rank)) if group else (_mpi().UNDEFINED, 0)
        self._splits[groups] = self.comm.Split(color, key)
        if group:
            self.native.add_group(group, self._splits[groups].handle)


def _duplicate(comm: Any, timeout: float) -> Any:
    """A rank that has never come here cannot say that it has gone, so only time can tell."""
    twin, request = comm.Idup()
    deadline = time.monotonic() + timeout
    while not request.Test():
        if time.monotonic() > deadline or _is_roll_call(comm):
            raise ExecutionError(
                f"not every rank has come to compile: {TIMEOUT_VARIABLE}, of {timeout} s, has "
                f"passed with no sign of rank {' '.join(map(str, _absent_ranks(comm)))}"
            )
        time.sleep(0.001)
    return twin


def _is_roll_call(comm: Any) -> bool:
    """The communicator is the user's, but a message of theirs is hardly empty and of our tag."""
    status = _mpi().Status()
    return comm.Iprobe(tag=_ROLL_CALL_TAG, status=status) and not status.count


def _absent_ranks(comm: Any) -> list[int]:
    """The first rank to give up calls the roll, and those that still wait answer."""
    for rank in range(comm.size):
        comm.Isend(b"", rank, _ROLL_CALL_TAG).Free()
    absent, status = set(range(comm.size)), _mpi().Status()
    deadline = time.monotonic() + _ROLL_CALL_SECONDS
    while time.monotonic() < deadline:
        while _is_roll_call(comm):
            comm.Recv(bytearray(), tag=_ROLL_CALL_TAG, status=status)
            absent.discard(status.source)
        time.sleep(0.001)
    return sorted(absent)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_worlds: list[tuple[Any, _World]] = []


def _world_of(comm: Any) -> _World:
    for known, world in _worlds:
        if known == comm:
            return world
    if not _worlds:
        atexit.register(_leave_all)  # mpi4py ends MPI after these handlers.
    _worlds.append((comm, _World(comm)))
    return _worlds[-1][1]


def _leave_all() -> None:
    if _mpi().Is_finalized():
        return
    for _, world in _worlds:
        world.native.leave(b"exited")
    for _, world in _worlds:
        world.native.close()


class MpiExecutable:
    """This rank's part of a module. Every rank calls it, each with arguments of its own."""

    def __init__(self, program: PerDevice, code: NativeExecutable, world: _World) -> None:
        self.program = program
        self.device: int = world.comm.rank
        self.signature = program.module.signature
        self.memory = code.memory
        self._code, self._world = code, world

    def __call__(self, *arguments: Any) -> Any:
        seat = Seat(new_run_id(), self.device, *self.program.grid)
        with self._world.turn():
            return self._code.run_at(seat, arguments, 0, None, self._world.native.address)


def compile_mpi(
    module: Module | Computation | str,
    comm: Any = None,
    donate: Iterable[int] = (),
    *,
    replicas: int | None = None,
    partitions: int | None = None,
    whole: bool | None = None,
) -> MpiExecutable:
    """Compiles a module for the ranks of an mpi4py communicator, by default `COMM_WORLD`.

    Every rank must call this, with the same module. See `per_device` for the keywords.
    """
    world = _world_of(_mpi().COMM_WORLD if comm is None else comm)
    try:
        program = per_device(module, replicas, partitions, whole)
        if program.grid.size != world.comm.size:
            raise ArgumentError(
                f"the module is for {program.grid.size} devices, but MPI has {world.comm.size}",
                help=f"start it with mpiexec -n {program.grid.size}, or pass replicas=",
            )
        may_overlap = _mpi().Query_thread() == _mpi().THREAD_MULTIPLE  # It takes another thread.
        groups = program.groups()
        code = program.compile(BACKEND, donate, spans_processes=may_overlap)
        assert isinstance(code, NativeExecutable)
    except Exception as error:
        _compare(world, "", str(error))
        raise
    digest = hashlib.sha256(str(program.module).encode(errors="surrogatepass")).hexdigest()
    digests, faults = _compare(world, digest, None)
    for rank, fault in enumerate(faults):
        if fault is not None:
            raise ExecutionError(f"rank {rank} could not compile its module: {fault}")
    if others := [rank for rank, other in enumerate(digests) if other != digests[0]]:
        raise ArgumentError(
            f"the ranks were given different modules: ranks {others} differ from rank 0",
            help="pass what differs between ranks as an argument, or compute it from replica-id",
        )
    with world.turn():
        for each in groups:
            world.split(each)
    return MpiExecutable(program, code, world)


def _compare(world: _World, digest: str, fault: str | None) -> tuple[list[str], list[str | None]]:
    """What each rank says of its module."""
    with world.turn():
        try:
            world.native.meet()
        except RuntimeError as error:
            raise ExecutionError(f"not every rank has come to compile: {error}") from None
        return world.comm.allgather(digest), world.comm.allgather(fault)
