"""What becomes one kernel, and that it is right."""

from dataclasses import replace

import numpy as np
import pytest
from cpu_checks import check, kernels, module_of

import xla_py
from xla_py.backends import cpu
from xla_py.hlo import builder as b
from xla_py.hlo import ops

pytestmark = pytest.mark.usefixtures("any_target")


def exp(x):
    return b.apply(ops.Exponential, x)


def softmax(x):
    rows = range(x.rank - 1)
    weights = exp(x - x.max(-1).broadcast_to(x.dims, rows))
    return weights / weights.sum(-1).broadcast_to(x.dims, rows)


def count(op, fusions):
    return sum(isinstance(node, op) for fusion in fusions for node in fusion.calls)


def test_outputs_that_share_work_come_from_one_loop():
    def step(x, y):
        shared = exp(x) * y
        return shared + x, shared - y, shared

    ((fusion,),) = kernels(check(module_of(step, "f32[1000,37]", "f32[1000,37]"), tolerance=1e-6))
    assert len(fusion.shape.elements) == 3


def test_softmax_is_one_kernel_with_one_exponential_and_no_whole_temporary():
    lowered = check(module_of(softmax, "f32[509,1000]"), tolerance=1e-6)
    (fusions,) = kernels(lowered)
    assert count(ops.Exponential, fusions) == 1
    assert lowered.plan.arena_bytes == 0


def test_attention_never_stores_its_scores():
    def attention(q, k, v):
        scores = b.dot(q, k, contracting=(2, 2), batch=(0, 0)) / 64
        return b.dot(softmax(scores), v, contracting=(2, 1), batch=(0, 0))

    artifact = check(module_of(attention, *["f32[2,768,32]"] * 3), tolerance=1e-5).artifact()
    assert artifact.arena_bytes + artifact.worker_bytes < 2 * 768 * 768 * 4 / 4


def test_a_product_shares_a_kernel_with_its_producer_and_its_epilogue():
    def layer(x, w, bias):
        return b.apply(ops.Tanh, b.dot(x * x, w) + bias.broadcast_to((2048, 64), (1,)))

    module = module_of(layer, "f32[2048,48]", "f32[48,64]", "f32[64]")
    assert len(kernels(check(module, tolerance=1e-6))) == 1


def test_dear_work_is_not_repeated_under_a_broadcast():
    def scale(x, gain):
        return x * exp(gain).broadcast_to(x.dims, (1,))

    lowered = check(module_of(scale, "f32[512,256]", "f32[256]"), tolerance=1e-6)
    (holder,) = (f for fusions in kernels(lowered) for f in fusions if count(ops.Exponential, [f]))
    assert holder.dims == (256,)


def test_a_chain_of_stencils_does_not_blow_up():
    def smooth(x):
        for _ in range(24):
            x = x[:-2] + x[1:-1] - x[2:]
        return x

    assert len(check(module_of(smooth, "s32[5000]")).llvm()) < 400_000


def test_identical_layers_compile_once():
    def network(x, w):
        for _ in range(12):
            x = softmax(b.dot(x, w))
        return x

    lowered = check(module_of(network, "f32[8,16]", "f32[16,16]"), tolerance=1e-5)
    assert lowered.kernels().count("kernel ") <= 5


@pytest.mark.parametrize("type", ["s8", "bf16", "f32", "f64"])
@pytest.mark.parametrize("dims", [(67, 131), (3, 40, 50), (64, 3, 17, 9), (4096, 20)])
def test_transposition(type, dims):
    shape = f"{type}[{','.join(map(str, dims))}]"
    turned = f"{type}[{','.join(map(str, reversed(dims)))}]"
    lowered = check(module_of(lambda x, y: x.transpose() + y, shape, turned))
    assert "turned in registers" in lowered.decisions() or dims[0] == 3  # Too thin for a tile.


def test_a_bias_is_turned_once_for_the_whole_batch():
    def biased(x, bias):
        return (x + bias.transpose().broadcast_to(x.dims, (1, 2))).max([2])

    lowered = check(module_of(biased, "f32[4,8,512]", "f32[512,8]"))
    assert "turned again and again" in lowered.decisions()


def test_tiles_are_put_together_before_a_transposition():
    def channels_first(tiles):
        return tiles.transpose(0, 2, 1, 3, 4).reshape(32, 32, 64).transpose(2, 0, 1)

    assert "turned in registers" in check(module_of(channels_first, "f32[8,8,4,4,64]")).decisions()


@pytest.mark.parametrize("dimension", [0, 1])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (700, 3, 2000), (5,) * 40])
def test_concatenation(dimension, sizes):
    shapes = [f"f32[{n},33]" if dimension == 0 else f"f32[33,{n}]" for n in sizes]
    check(module_of(lambda *xs: b.concatenate(xs, dimension) * 2, *shapes))


def test_a_chain_far_deeper_than_the_stack_compiles():
    lines = ["x0 = s32[7] parameter(0)", "y = s32[7] parameter(1)"]
    lines += [f"x{i + 1} = s32[7] {('add', 'xor')[i % 2]}(x{i}, y)" for i in range(12_000)]
    check("\n".join(lines), [np.arange(7, dtype=np.int32), np.arange(3, 10, dtype=np.int32)])


def test_a_result_too_large_for_the_cache_is_streamed_if_it_is_aligned():
    machine = replace(cpu.current_cpu(), l3_bytes=1 << 20)  # Whatever this one's size.
    module = module_of(lambda x, y: x + y, "f32[480000]", "f32[480000]")
    assert "nontemporal" in check(module, machine=machine).llvm()
    misaligned = np.ones(480_001, np.float32)[1:]
    doubling = module_of(lambda _, y, z: y + z, *["f32[480000]"] * 3)
    assert "nontemporal" in cpu.Lowered(doubling.clone(), (0,), machine=machine).llvm()
    executable = xla_py.compile(doubling, donate=(0,), machine=machine)
    result = executable(misaligned, *[misaligned.copy()] * 2)
    assert (result == 2).all() and np.shares_memory(result, misaligned)


def test_sums_of_one_array_share_a_pass_over_it():
    def moments(x):
        mean = x.sum(0) / 4096  # Used before the second sum is even written.
        return mean, (x * x).sum(0)

    fusions = [f for kernel in kernels(check(module_of(moments, "f32[4096,48]"))) for f in kernel]
    assert sum(any(x.shape.size == 4096 * 48 for x in f.operands) for f in fusions) == 1


def test_a_column_that_every_row_needs_is_gathered_once():
    def differences(x):
        column = x[:, 0]
        return column.broadcast_to((200, 200), [0]) - column.broadcast_to((200, 200), [1])

    assert "gathered again" in check(module_of(differences, "f32[200,7]")).decisions()


def test_stacked_narrow_rows_are_copied_by_whole_vectors():
    module = module_of(lambda x, y: xla_py.hlo.builder.stack([x, y]), *["s32[40408,5]"] * 2)
    assert "5*lane" not in check(module).kernels()
