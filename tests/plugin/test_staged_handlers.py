"""Typed handlers that bind state, user data and the thread pool."""

import ctypes
import gc

import numpy as np
import pytest

import xla_py

jax = pytest.importorskip("jax")


def counter_type(library):
    return {
        "type_id": jax.ffi.pycapsule(ctypes.c_void_p.in_dll(library, "counter_id")),
        "type_info": jax.ffi.pycapsule(library.counter_info),
    }


def compiled_call(target, config="", backend="cpu"):
    text = f"""ROOT y = s32[] custom-call(), custom_call_target="{target}",
        api_version=API_VERSION_TYPED_FFI, backend_config={{{config}}}"""
    return xla_py.compile(text, backend)


@pytest.mark.parametrize("platform", ["cpu", "xla_py"])
def test_registered_with_jax(device, library, platform):
    name = f"count_on_{platform}"
    stages = {"instantiate": library.begin, "execute": library.count}
    jax.ffi.register_ffi_type("counter", counter_type(library), platform)
    jax.ffi.register_ffi_target(name, jax.tree.map(jax.ffi.pycapsule, stages), platform)
    call = jax.ffi.ffi_call(name, np.int32(0), has_side_effect=True)
    count = jax.jit(lambda: call(start=np.int32(5)))
    assert [count(), count()] == [5, 6]
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"^INVALID_ARGUMENT: .*a negative start"):
        call(start=np.int32(-1))


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_state_belongs_to_its_call_site(library, backend):
    xla_py.register_ffi_type(**counter_type(library))
    stages = {"instantiate": library.begin, "execute": library.count, "record": library.refuse}
    xla_py.register_custom_call_target("count", stages)
    live = ctypes.c_int.in_dll(library, "live_counters")
    gc.collect()
    before = live.value
    first, second = (
        compiled_call("count", f"start = {start} : i32", backend) for start in (10, 20)
    )
    assert [first(), second(), first(), live.value] == [10, 20, 11, before + 2]
    del first, second
    gc.collect()
    assert live.value == before
    with pytest.raises(xla_py.UnsupportedError, match="instantiate: a negative start"):
        compiled_call("count", "start = -1 : i32")


def test_state_that_no_stage_made(library):
    xla_py.register_ffi_type(**counter_type(library))
    xla_py.register_custom_call_target("count_alone", library.count)
    with pytest.raises(xla_py.ExecutionError, match="no earlier stage made state"):
        compiled_call("count_alone")()
    with pytest.raises(xla_py.ArgumentError, match="has the stages instantiate"):
        xla_py.register_custom_call_target("begin_alone", {"instantiate": library.begin})


def test_user_data(library):
    type_id, settings = ctypes.c_void_p.in_dll(library, "settings_id"), ctypes.c_int32(42)
    xla_py.register_custom_call_target("setting", library.setting)
    xla_py.register_ffi_type(type_id)
    exe = compiled_call("setting")
    with pytest.raises(xla_py.ExecutionError, match="no user data of this type"):
        exe()
    xla_py.register_ffi_type(type_id, user_data=ctypes.addressof(settings))
    assert exe() == 42


@pytest.mark.parametrize("threads", [1, 3])
def test_tasks_run_side_by_side(library, threads):
    xla_py.register_custom_call_target("meet", library.meet)
    before = xla_py.get_num_threads()
    xla_py.set_num_threads(threads)
    try:
        assert compiled_call("meet")() == threads
    finally:
        xla_py.set_num_threads(before)
