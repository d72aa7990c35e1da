"""Every use of a JAX or jaxlib name that is not public. A new JAX release can break only this.

This file calls such names. `backends` puts our platforms among JAX's, and `unknown_platforms`
teaches JAX about those that do not go by the name "cpu".

Nothing of ours imports `jax.extend`: that adds to JAX's cache keys, so all would compile again.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import jax
import numpy as np

from xla_py.errors import UnsupportedError


@contextlib.contextmanager
def relying_on_jax() -> Iterator[None]:
    """Inside, a name that JAX lacks is an error that gives its version. It decorates, too."""
    try:
        yield
    except (AttributeError, ImportError, KeyError) as error:
        raise UnsupportedError(
            f"xla_py relies on a private part of JAX that JAX {jax.__version__} lacks: {error}",
            help="install a JAX that it supports: pip install '.[jax]' in its clone",
        ) from error


with relying_on_jax():
    from jax._src import config, core, pjit, xla_bridge
    from jax._src.interpreters import mlir
    from jaxlib import _hlo, _jax, xla_client
    from jaxlib.mlir.dialects import stablehlo


def hlo_text_of_stablehlo(program: str | bytes) -> str:
    """Converts StableHLO, as text or bytecode, to HLO text with whole constants and no metadata."""
    computation = _jax.mlir.mlir_module_to_xla_computation(program)
    return str(computation.as_hlo_text(print_large_constants=True))


def hlo_proto_of_stablehlo(program: str | bytes) -> bytes:
    computation = _jax.mlir.mlir_module_to_xla_computation(program)
    return bytes(computation.as_serialized_hlo_module_proto())


def refine_polymorphic_shapes(program: bytes) -> bytes:
    return bytes(_jax.mlir.refine_polymorphic_shapes(program))


def hlo_text_of_proto(proto: bytes) -> str:
    """Converts a serialized HloModuleProto to HLO text with whole constants and its metadata."""
    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return str(_hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string(options))


def hlo_proto_of_text(text: str) -> bytes:
    return bytes(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())


@relying_on_jax()
def replace_jit_lowering(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `rule` lower `jit` on every platform. Returns the rule that did."""
    previous: Callable[..., Any] = mlir._lowerings[pjit.jit_p].rule
    mlir.register_lowering(pjit.jit_p, rule)
    return previous


def is_exporting(ctx: Any) -> bool:
    """Whether the module being written is for `jax.export`, and so may outlive this process."""
    return bool(ctx.module_context.lowering_parameters.for_export)


def is_spread(ctx: Any) -> bool:
    """Whether the code being written is for several devices, or is the body of a `shard_map`."""
    return getattr(ctx.module_context.axis_context, "num_devices", None) != 1


def keep_with_executable(ctx: Any, value: object) -> None:
    """Keeps `value` alive with the module's executable, which JAX then never caches on disk."""
    ctx.module_context.add_host_callback(lambda: value)


def host_callbacks(lowered: Any) -> list[Callable[..., Any]]:
    """The Python functions that a `jax.stages.Lowered` calls by index."""
    return list(lowered._lowering.compile_args["host_callbacks"])


def hoisted_constants(lowered: Any) -> list[Any]:
    """The closed-over arrays that JAX has made parameters, after the tokens and before the rest."""
    return list(lowered._lowering.const_args)


def embedding_constants() -> contextlib.AbstractContextManager[Any]:
    """Inside this, closed-over arrays stay constants. JAX 0.12 would make parameters of them."""
    if hasattr(config, "use_simplified_jaxpr_constants"):  # Until then, that was a user's choice.
        return contextlib.nullcontext()
    setting: contextlib.AbstractContextManager[Any] = config.embedded_constants_max_bytes(-1)
    return setting


def ordered_effects(ctx: Any) -> list[Any]:
    """The effects of the equation being lowered that each have a token."""
    return list(ctx.tokens_in.effects())


def set_tokens(ctx: Any, tokens: Mapping[Any, Any]) -> None:
    if tokens:
        ctx.set_tokens_out(mlir.TokenSet(dict(tokens)))


def physical_aval(aval: Any) -> Any:
    """The plain array behind an abstract value; for a PRNG key, its words."""
    return core.physical_aval(aval)


def stablehlo_version() -> list[int]:
    return [int(part) for part in stablehlo.get_current_version().split(".")]


@functools.lru_cache(maxsize=1)
def _compile_options(proto: bytes) -> Any:
    """A compile asks three questions of them."""
    return xla_client.CompileOptions.ParseFromString(proto)


def read_compile_options(proto: bytes) -> tuple[int, int, bytes]:
    """The numbers of replicas and of partitions, and the serialized device assignment."""
    options = _compile_options(proto)
    counts, assignment = (options.num_replicas, options.num_partitions), options.device_assignment
    if not assignment and not options.compile_portable_executable:  # XLA takes the first devices.
        assignment = xla_client.DeviceAssignment.create(np.arange(np.prod(counts)).reshape(counts))
    return (*counts, assignment.serialize() if assignment else b"")


def read_debug_options(proto: bytes, names: Sequence[str]) -> list[Any]:
    """What a compile's own options, or else XLA_FLAGS, say for each of these."""
    options = _compile_options(proto)
    own, flags = dict(options.env_option_overrides), options.executable_build_options.debug_options
    return [own.get(name, getattr(flags, name)) for name in names]


def option_names(proto: bytes) -> list[str]:
    """Of the `compiler_options` in a CompileOptionsProto."""
    return list(dict(_compile_options(proto).env_option_overrides))


def sharding_proto(text: str) -> bytes:
    return bytes(xla_client.HloSharding.from_string(text).to_proto().SerializeToString())


def custom_options() -> Mapping[str, object] | None:
    """What `jax.execution_options`, new in JAX 0.12, has set on this thread."""
    if not hasattr(jax, "execution_options"):
        return None
    module = importlib.import_module("jax._src.execution_options")
    options: Mapping[str, object] | None = module.execution_options_context_manager.value
    return options


def execute_stage() -> object:
    return _jax.ffi.ExecutionStage.EXECUTE


def runtime_error(message: str, code: int) -> Exception:
    """As jaxlib makes one of a status."""
    make: Any = _jax.JaxRuntimeError
    error: Exception = make(f"{make('', code).error_code_string}: {message}", code)
    return error


def raise_from_compile(exception: BaseException) -> None:
    """Has JAX raise this in place of the error that its compile is about to end with."""
    from jax._src import compiler

    def replace(error: Exception) -> Any:
        if not str(error).startswith(f"CANCELLED: {type(exception).__name__}"):
            return None
        compiler._XLA_RUNTIME_ERROR_HANDLERS.remove(replace)
        return exception

    compiler.register_xla_runtime_error_handler(replace)


def caller_of_callback(callback: FrameType) -> FrameType | None:
    """The frame that called into XLA, which called back. None on a thread of XLA's own."""
    frame = callback.f_back
    while frame and frame.f_code.co_name == "_wrapped_callback":
        frame = frame.f_back
    return frame


@functools.cache
def _own_xla_client() -> Any:
    return xla_bridge.make_cpu_client()


def run_hlo_on_xla(text: str, arguments: Sequence[Any], without_passes: Sequence[str]) -> list[Any]:
    """Runs HLO text on XLA:CPU, for `xla-py check` to compare. Tuples go in and out as leaves."""
    from jaxlib.cpu import _lapack

    _lapack.initialize()  # Lowering does this for JAX's own programs.
    program = _jax.mlir.hlo_to_stablehlo(hlo_proto_of_text(text))
    options = _jax.CompileOptions()
    options.executable_build_options.debug_options.xla_disable_hlo_passes = ",".join(without_passes)
    device = jax.devices("cpu")[0]
    if device.client is xla_bridge.backends().get("xla_py"):  # We have taken its place.
        device = _own_xla_client().devices()[0]
    executable = device.client.compile_and_load(program, [device], options)
    results = executable.execute([jax.device_put(x, device) for x in arguments])
    return [np.array(result) for result in results]
