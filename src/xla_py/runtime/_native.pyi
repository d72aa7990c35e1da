from collections.abc import Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, final

import numpy.typing as npt

from xla_py.errors import ExecutionError
from xla_py.runtime.call_site import CallSite
from xla_py.runtime.seat import Seat
from xla_py.runtime.specs import Array, ArraySpec, Spec

MAX_THREADS: int
CALL_ONLY_SITE: int
GUEST_HANDLER: object

def get_num_threads() -> int: ...
def set_num_threads(threads: int) -> None: ...
def watch_from_afar_address() -> int: ...
def describe_cpu() -> str: ...
def new_run_id() -> int: ...
def raise_on_return(exception: BaseException | None, frame: FrameType | None = None) -> bool: ...
def relayout(array: npt.ArrayLike, minor_to_major: Iterable[int] | None = None) -> Array: ...
def view(address: int, spec: ArraySpec, owner: object) -> Array: ...
def memory_stats() -> dict[str, int]: ...
def release_cached_memory() -> None: ...
def out_of_memory(size: int) -> ExecutionError: ...

@final
class OwnEnvironment:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

@final
class Cancellation:
    @staticmethod
    def after_ctrl_c() -> Cancellation: ...
    def cancel(self) -> None: ...
    def check(self) -> None: ...

class Program:
    def __init__(
        self,
        entry: int,
        parameters: Sequence[Spec],
        result: Spec,
        *,
        constants: Sequence[Array] = (),
        call_sites: Sequence[CallSite] = (),
        arena_bytes: int = 0,
        worker_bytes: int = 0,
        donations: Mapping[int, int] | None = None,
        loops: bool = True,
        brief: bool = False,
    ) -> None: ...
    def __call__(self, *args: Any) -> Any: ...
    def run(
        self, args: Sequence[Any], device_ordinal: int = 0, cancellation: Cancellation | None = None
    ) -> Any: ...
    def run_at(
        self,
        seat: Seat | None,
        args: Sequence[Any],
        device_ordinal: int = 0,
        cancellation: Cancellation | None = None,
        communicator: int = 0,
    ) -> Any: ...

@final
class Guest:
    number: int
    donations: dict[int, int]
    def __init__(self, program: Program, bound: Sequence[Array], number: int) -> None: ...
    @staticmethod
    def accepts(program: Program) -> bool: ...

SERVICES: int

class Parts(NamedTuple):
    code: int
    arena_bytes: int
    worker_bytes: int
    loops: bool
    donors: list[int]
    lends_buffers: bool
    call_sites: tuple[Any, ...]

def parts_of(program: Program) -> Parts: ...
