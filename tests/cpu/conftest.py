import pytest


@pytest.fixture(params=["native", "haswell"])
def any_target(request, monkeypatch):
    """Runs a test with this machine's vectors, and with AVX2's."""
    import llvmlite.binding as llvm

    if request.param == "haswell" and not llvm.get_host_cpu_features().get("avx2"):
        pytest.skip("this CPU lacks AVX2")
    monkeypatch.setenv("XLA_PY_CPU_TARGET", request.param)
    return request.param
