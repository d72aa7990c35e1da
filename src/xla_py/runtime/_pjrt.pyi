from collections.abc import Callable, Sequence
from typing import Any

def start(
    services: int,
    stablehlo_version: Sequence[int],
    find_platform: Callable[[str], object],
    raise_in_caller: Callable[[BaseException], None],
) -> object:
    """A capsule with the table of the PJRT C API. `find_platform` describes each new client.
    `raise_in_caller` gets an exception such as SystemExit that ended a compile on JAX's thread."""

def share(ask_address: Callable[[], object]) -> object:
    """A capsule that holds the storage of the buffer whose address the function asks for. From now
    on no call overwrites it."""

def packed_bytes() -> int:
    """Of the packed weights that are kept now."""

def limit_packed_weights(nbytes: int | None) -> None:
    """None for an eighth of the memory that the process may use."""

def host_callback(index: int) -> Callable[..., Any] | None:
    """One of those that jaxlib sent with the call that is running on this thread."""

def sleep_through_exit() -> None:
    """If this thread comes back from jaxlib while Python exits, it sleeps and does not abort."""
