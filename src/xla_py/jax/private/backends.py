"""Puts our platforms among JAX's backends, and ours for the CPU in the place of JAX's own."""

from __future__ import annotations

import collections
import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import jax

from xla_py.jax.private import is_exporting, relying_on_jax, runtime_error

with relying_on_jax():
    from jax._src import config, xla_bridge
    from jax._src.interpreters import mlir
    from jaxlib import _jax, _profiler, xla_client

_ALIGNMENT = 64
_starting = threading.RLock()


def requested_platforms() -> list[str]:
    return (config.jax_platforms.value or "").split(",")


@relying_on_jax()
def register_platform(platform: str, make: Callable[[], Any]) -> None:
    """JAX starts it with the rest only if JAX_PLATFORMS has it, and else it is not the default."""

    def make_if_requested() -> Any:
        if platform not in requested_platforms():
            raise RuntimeError("it starts when it is first asked for")
        return make()

    xla_bridge.register_backend_factory(platform, make_if_requested, fail_quietly=True)


@relying_on_jax()
def start_on_demand(platform: str, make: Callable[[], Any]) -> None:
    """JAX resolves a name before each lookup. This one then stands for what its client is called.

    If JAX_PLATFORMS has left it out, it stays out.
    """
    resolve = xla_bridge.canonicalize_platform

    def canonicalize_platform(name: str) -> Any:
        if name != platform:
            return resolve(name)
        if not config.jax_platforms.value:
            start_platform(platform, make)
        client = xla_bridge.backends().get(platform)
        return client.platform if client else platform

    vars(xla_bridge)["canonicalize_platform"] = canonicalize_platform


def start_platform(platform: str, make: Callable[[], Any]) -> Any:
    """The client of a platform that JAX may have started without."""
    started = xla_bridge.backends()
    with _starting:
        if platform not in started:
            register_platform(platform, make)
            started[platform] = make()
            xla_bridge._backend_errors.pop(platform, None)
    return started[platform]


@relying_on_jax()
def serve_as_cpu(client: Any) -> None:
    """For a factory to call. JAX's own CPU backend then does not start."""
    own = xla_bridge._backend_factories["cpu"]

    def make() -> Any:
        xla_bridge._backend_factories["cpu"] = own  # For after `clear_backends`.
        return client

    if "cpu" in requested_platforms():
        xla_bridge._backend_factories["cpu"] = dataclasses.replace(own, factory=make)
    else:
        xla_bridge._backends["cpu"] = client


def is_cpu(platform: str) -> bool:
    """Whether `platform` goes by the name "cpu"."""
    started = xla_bridge.backends()
    return platform in started and started[platform] is started.get("cpu")


@relying_on_jax()
def load_plugin(platform: str, api: object) -> None:
    xla_client.load_pjrt_plugin_with_c_api(platform, api)


@relying_on_jax()
def add_profiler(api: object) -> None:
    _profiler.register_plugin_profiler(api)


def make_client(platform: str) -> Any:
    return xla_bridge.make_pjrt_c_api_client(platform, {"platform": platform})


@relying_on_jax()
def copy_imports_by_hand() -> None:
    """jaxlib 0.10 asks for `from_dlpack`'s copy in a way that it cannot pass on to a plugin.

    As on JAX's own backend, memory is shared only if it is aligned.
    """
    original = _jax.dlpack_managed_tensor_to_buffer

    def to_array(tensor: Any, device: Any, stream: Any, copy: bool | None, *more: Any) -> Any:
        if device.platform != "cpu":
            return original(tensor, device, stream, copy, *more)
        view = original(tensor, device, stream, False, *more)
        if not copy and view.unsafe_buffer_pointer() % _ALIGNMENT == 0:
            return view
        if copy is False:  # JAX looks for these words.
            raise runtime_error(f"the array is not aligned to {_ALIGNMENT} bytes.", code=3)
        with config.enable_x64(True):
            return jax.device_put(view, may_alias=False)

    vars(_jax)["dlpack_managed_tensor_to_buffer"] = to_array


class _PreferredRules(collections.ChainMap[Any, Any]):
    """The first table's rules win, and a new one goes to the second."""

    def __setitem__(self, primitive: Any, entry: Any) -> None:
        self.maps[1][primitive] = entry


@relying_on_jax()
def prefer_rules_of(platform: str) -> None:
    """What is registered for `platform`, now or later, lowers for "cpu"."""
    rules: Any = mlir._platform_specific_lowerings
    rules["cpu"] = _PreferredRules(rules[platform], rules["cpu"])


@relying_on_jax()
def accept_names(platform: str, names: tuple[str, ...]) -> None:
    """When lowering for `platform`, a branch or an export for the first of these names serves."""
    from jax._src.export._export import call_exported_p
    from jax._src.lax.control_flow import conditionals

    def amend(primitive: Any, key: str, change: Callable[[Any], Any]) -> None:
        """Its general rule serves, once the parameter `key` is changed."""

        def rule(ctx: Any, *args: Any, **params: Any) -> Any:
            is_ours = platform != "cpu" or _lowers_to_run_on_cpu(ctx)
            if params.get(key) and is_ours:
                params[key] = change(params[key])
            return general.rule(ctx, *args, **params)

        general = mlir._lowerings[primitive]
        # With a rule for "cpu" alone, an export for several platforms would hold the op twice.
        own = None if platform == "cpu" else platform
        mlir.register_lowering(primitive, rule, own, inline=general.inline)

    def renaming(present: Any) -> dict[str, str]:
        """It swaps the best name for the platform's."""
        best = next((name for name in names if name in present), platform)
        return {platform: best, best: platform}

    def in_branches(branches: Any) -> Any:
        """These are the platforms of each branch of a `lax.platform_dependent`."""
        new = renaming({name for branch in branches for name in branch or ()})
        return tuple(branch and tuple(new.get(x, x) for x in branch) for branch in branches)

    def in_export(exported: Any) -> Any:
        new = renaming(exported.platforms)
        renamed = tuple(new.get(name, name) for name in exported.platforms)
        is_same = renamed == tuple(exported.platforms)
        return exported if is_same else dataclasses.replace(exported, platforms=renamed)

    amend(conditionals.platform_index_p, "platforms", in_branches)
    amend(conditionals.cond_p, "branches_platforms", in_branches)
    amend(call_exported_p, "exported", in_export)


def _lowers_to_run_on_cpu(ctx: Any) -> bool:
    return tuple(ctx.module_context.platforms) == ("cpu",) and not is_exporting(ctx)


@relying_on_jax()
def allow_strings(device_kind: str) -> None:
    """JAX lets arrays of strings, which jaxlib keeps itself, onto the kind "cpu" alone."""
    from jax._src import api

    check = api._check_string_compatible_sharding

    def check_others(place: Any) -> None:
        devices = getattr(place, "device_set", [place])
        if any(getattr(device, "device_kind", None) != device_kind for device in devices):
            check(place)

    vars(api)["_check_string_compatible_sharding"] = check_others


def _is_ours(client: Any) -> bool:
    return bool(client.platform_version.endswith("xla_py"))


@relying_on_jax()
def skip_needless_cache_keys() -> None:
    """JAX digests each module for its persistent cache, even if that has no folder. It takes half
    as long as our own cache does to answer."""
    from jax._src import compilation_cache

    usual, cache_for = compilation_cache.is_cache_used, compilation_cache._get_cache
    shares_code = config.share_binary_between_hosts

    def is_cache_used(client: Any) -> bool:
        is_needless = _is_ours(client) and not shares_code.value and cache_for(client) is None
        return usual(client) and not is_needless

    vars(compilation_cache)["is_cache_used"] = is_cache_used


@relying_on_jax()
def estimate_lowered_costs(estimate: Callable[[bytes], dict[str, float]]) -> None:
    """JAX has `Lowered.cost_analysis` for no plugin. `estimate` takes StableHLO."""
    from jax._src.interpreters.pxla import MeshComputation

    usual = MeshComputation.cost_analysis

    def cost_analysis(self: Any) -> Any:
        if not _is_ours(self.compile_args["backend"]):
            return usual(self)
        return estimate(mlir.module_to_bytecode(self.stablehlo()))

    MeshComputation.cost_analysis = cost_analysis


@relying_on_jax()
def keep_ragged_products(platform: str) -> None:
    """The rule for "cpu" multiplies every row by every group's matrix. XLA needs it that way."""
    from jax._src.lax.lax import ragged_dot_general_p as primitive

    general, kept = mlir._lowerings[primitive], mlir._platform_specific_lowerings["tpu"][primitive]

    def rule(ctx: Any, *args: Any, **params: Any) -> Any:
        is_for_xla = platform == "cpu" and is_exporting(ctx)
        return (general if is_for_xla else kept).rule(ctx, *args, **params)

    mlir.register_lowering(primitive, rule, platform, inline=kept.inline)


_CPU_KEY = xla_client.xla_platform_names["cpu"]

Registrations = list[tuple[Any, ...]]
"""A name and a value come first in each. JAX appends to such a list, and may still need it."""


class _Overheard(dict[str, Callable[..., None]]):
    """Stands for the table in which each backend leaves the function that takes registrations."""

    heard: Registrations

    def __setitem__(self, key: str, handler: Callable[..., None]) -> None:
        def take(*registration: Any) -> None:
            handler(*registration)
            self.heard.append(registration)

        super().__setitem__(key, take if key == _CPU_KEY else handler)


def ffi_keys(hardware: str) -> list[str]:
    """Where registrations for "cpu" or "cuda" wait. A plugin of JAX's own takes them for itself."""
    if hardware == "cpu":
        return [_CPU_KEY]
    return (
        []
        if hardware.upper() in xla_client._custom_callback_handler
        else [hardware, hardware.upper()]
    )


def ffi_registrations(key: str) -> tuple[Registrations, Registrations]:
    """The FFI targets and the types that wait for a platform to take them, now or later."""
    tables: Any = xla_client._custom_callback, xla_client._custom_type_id
    return tables[0].setdefault(key, []), tables[1].setdefault(key, [])


@relying_on_jax()
def overhear_cpu_backend(targets: Registrations, types: Registrations) -> None:
    """Once JAX's CPU backend starts, registrations no longer wait. This goes on listing them."""
    for table, heard in (("_custom_callback_handler", targets), ("_custom_type_id_handler", types)):
        handlers = _Overheard(getattr(xla_client, table))
        handlers.heard = heard
        setattr(xla_client, table, handlers)
