from collections.abc import Callable, Sequence

def start(
    services: int,
    version: str,
    stablehlo_version: Sequence[int],
    compile: Callable[[bytes, bytes], object],
    raise_in_caller: Callable[[BaseException], None],
) -> object:
    """A capsule with the table of the PJRT C API. `compile` takes StableHLO and its options.
    `raise_in_caller` gets an exception such as SystemExit that ended it on a thread of JAX's."""
