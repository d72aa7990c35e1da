"""Complex products, gates and short FFTs read their large array once."""

import numpy as np
import pytest
from cpu_checks import check, kernels, module_of
from machines import AVX512

import xla_py
from xla_py.backends import cpu
from xla_py.hlo import builder as b
from xla_py.hlo.builder import arrays
from xla_py.hlo.ops.internal import Contract


def gaussian_integers(module):
    rng = np.random.default_rng(0)
    numbers = [complex(re, im) for re in range(-2, 3) for im in range(-2, 3)]
    drawn = (rng.choice(numbers, p.dims) for p in module.entry.parameters)
    types = (p.element_type.dtype for p in module.entry.parameters)
    return [(x if t.kind == "c" else x.real).astype(t) for x, t in zip(drawn, types, strict=True)]


def products(lowered):
    fusions = (fusion for kernel in kernels(lowered) for fusion in kernel)
    return [node for fusion in fusions for node in fusion.calls if isinstance(node, Contract)]


DOTS = {
    "matrix by vector": ("[300,200]", "[200]", (1, 0), ((), ())),
    "vector by matrix": ("[200]", "[200,300]", (0, 0), ((), ())),
    "transposed matrix": ("[200,300]", "[200]", (0, 0), ((), ())),
    "rows of the right": ("[3,200]", "[300,200]", (1, 1), ((), ())),
    "two sums": ("[7,30,5]", "[5,6,7]", ((0, 2), (2, 0)), ((), ())),
    "batches": ("[20,4,30]", "[30,4]", (2, 0), (1, 1)),
}


@pytest.mark.parametrize("type", ["c64", "c128"])
@pytest.mark.parametrize("name", DOTS)
def test_an_array_in_memory_is_one_real_product(name, type):
    lhs, rhs, contracting, batch = DOTS[name]
    module = module_of(lambda x, y: b.dot(x, y, contracting, batch), type + lhs, type + rhs)
    assert len(products(check(module, gaussian_integers(module)))) == 1


@pytest.mark.parametrize("name", DOTS)
def test_a_computed_array_is_a_product_for_each_part(name):
    lhs, rhs, contracting, batch = DOTS[name]
    module = module_of(lambda x, y: b.dot(x * x, -y, contracting, batch), f"c64{lhs}", f"c64{rhs}")
    assert len(products(check(module, gaussian_integers(module)))) == 2


@pytest.mark.parametrize(
    ("lhs", "rhs"), [("[0,5]", "[5,3]"), ("[4,0]", "[0,3]"), ("[9,5,6]", "[5,6]")]
)
def test_empty_arrays_and_a_last_batch_dimension(lhs, rhs):
    batch = (2, 1) if lhs.count(",") == 2 else ((), ())
    module = module_of(lambda x, y: b.dot(x, y, (1, 0), batch), f"c64{lhs}", f"c64{rhs}")
    check(module, gaussian_integers(module))


def test_an_inner_product_is_one_nest():
    module = module_of(lambda x, y: b.dot(-x, y, (1, 0), (0, 1)), "c64[3,500]", "c64[500,3]")
    lowered = check(module, gaussian_integers(module))
    assert not products(lowered) and lowered.plan.arena_bytes <= 128


def test_a_matrix_is_not_packed_for_one_vector():
    lowered = cpu.lower(module_of(b.dot, "c64[1024,1024]", "c64[1024]"), AVX512)
    assert max(fusion.shape.nbytes for kernel in kernels(lowered) for fusion in kernel) <= 1 << 14


@pytest.mark.parametrize("type", ["c64", "f64"])
@pytest.mark.parametrize("axes", [(0,), (5,), (9,), (3, 4), (9, 2)])
def test_a_gate_on_any_axes_is_one_pass(axes, type):
    count = len(axes)

    def apply(gate, state):
        result = b.dot(gate, state, (tuple(range(count, 2 * count)), axes))
        return result.transpose(np.argsort([*axes, *(d for d in range(10) if d not in axes)]))

    module = module_of(apply, f"{type}{[2] * 2 * count}", f"{type}{[2] * 10}")
    lowered = check(module, gaussian_integers(module))
    assert not products(lowered)
    assert sum(f.shape.nbytes >= 4096 for kernel in kernels(lowered) for f in kernel) == 1


@pytest.mark.parametrize("type", ["f32", "c64"])
def test_a_gate_gives_no_negative_zero(type):
    module = module_of(b.dot, f"{type}[2,2]", f"{type}[2,512]")
    gate, state = (np.zeros(p.dims, p.element_type.dtype) for p in module.entry.parameters)
    assert not np.angle(xla_py.compile(module)(gate - 1, state)).any()


@pytest.mark.parametrize(
    ("kind", "shape", "lengths"),
    [
        ("FFT", "c64[500,8]", [8]),
        ("IFFT", "c128[3,13]", [13]),
        ("RFFT", "f32[40,16]", [16]),
        ("RFFT", "f64[5,6,7]", [6, 7]),
        ("IFFT", "c64[2,4,8,5]", [4, 8, 5]),
    ],
)
def test_a_short_fft_is_a_product(kind, shape, lengths):
    module = module_of(lambda x: arrays.fft(x, kind, lengths), shape)
    tolerance = 1e-13 if shape.startswith(("c128", "f64")) else 1e-5
    assert "xla_py.fft" not in check(module, gaussian_integers(module), tolerance).hlo()
