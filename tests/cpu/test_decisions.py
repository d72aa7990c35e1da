"""What the compiler decides, and not only what it answers. Nothing here is run."""

import re
from dataclasses import replace

import pytest
from cpu_checks import check, kernels, module_of
from machines import AVX2, AVX512, shrunk

import xla_py
from xla_py.backends import cpu, cuda
from xla_py.backends.cpu.kernels import Spec, write_code
from xla_py.backends.cpu.machine import with_cores, with_listed_caches
from xla_py.hlo import builder as b
from xla_py.passes.planning.plan import launches_in


def lowered(function, *shapes, machine=AVX512):
    return cpu.lower(module_of(function, *shapes), machine)


def blocks(lowered):
    return [launch.kernel.blocks for launch, _ in launches_in(lowered.plan.steps)]


def softmax(x):
    powers = (x - x.max(1, keepdims=True)).exp()
    return powers / powers.sum(1, keepdims=True)


def test_a_softmax_is_one_kernel_that_stores_its_exponentials():
    result = lowered(softmax, "f32[2048,1024]")
    assert [len(fusions) for fusions in kernels(result)] == [3]
    assert blocks(result) == [512]
    assert re.search(r"exponential: stored \(.* us\), rather than fused \(", result.decisions())
    assert re.search(r"subtract: fused \(.* us\), rather than stored \(", result.decisions())


@pytest.mark.parametrize(
    ("size", "changes", "expected"),
    [
        (1000, {}, 1),
        (1 << 16, {}, 16),
        (1 << 16, {"fork_ns": 1e6}, 1),
        (1 << 20, {"l1_bytes": 1 << 20, "cores": 16}, 32),
        (1 << 20, {}, 256),
        (1 << 20, {"l1_bytes": 1 << 20}, 16),
    ],
)
def test_blocks_follow_the_cache_the_cores_and_the_cost_of_a_fork(size, changes, expected):
    machine = replace(AVX512, **changes)
    assert blocks(lowered(lambda x: x + 1, f"f32[{size}]", machine=machine)) == [expected]


def test_caches_that_are_listed_oddly_keep_their_typical_size(tmp_path):
    entries = [
        {"type": "Data", "level": "1", "size": "16K"},
        {"type": "Instruction", "level": "1", "size": "8K"},
        {"level": "2", "size": "64K"},
        {"type": "Unified", "level": "3", "size": ""},
    ]
    for number, files in enumerate(entries):
        (tmp_path / f"index{number}").mkdir()
        for name, text in files.items():
            (tmp_path / f"index{number}" / name).write_text(f"{text}\n")
    assert with_listed_caches(AVX2, tmp_path) == replace(AVX2, l1_bytes=16 << 10)
    assert with_listed_caches(AVX2, tmp_path / "hidden") == AVX2


def test_rows_that_overflow_the_cache_are_not_joined():
    small = replace(AVX512, l2_bytes=1 << 12, l3_bytes=1 << 16)
    result = lowered(softmax, "f32[64,8192]", machine=small)
    assert len(kernels(result)) == 2
    assert "a block would not stay in cache" in result.decisions()


@pytest.mark.parametrize(
    ("machine", "tile"), [(AVX512, "6 rows by 4 vectors"), (AVX2, "6 rows by 2 vectors")]
)
def test_a_large_product_is_packed_and_fills_the_registers(machine, tile):
    decisions = lowered(b.dot, "f32[768,512]", "f32[512,1024]", machine=machine).decisions()
    assert re.search(r"product: right operand packed \(.*\), rather than ", decisions)
    assert f"tile: {tile}" in decisions
    assert "terms split" not in decisions


def test_a_smaller_cache_takes_shallower_panels():
    machine = replace(AVX512, l2_bytes=128 << 10)
    decisions = lowered(b.dot, "f32[768,512]", "f32[512,1024]", machine=machine).decisions()
    assert "512 terms split into pieces of 256" in decisions


@pytest.mark.parametrize(
    ("shape", "dimension", "expected"),
    [
        ("f32[1000000]", 0, "1000000 terms split into pieces of 8000"),
        ("f32[4096,100]", 0, "4096 terms split into pieces of 256"),
        ("f32[4096,4096]", 0, "4096 terms split into pieces of 256"),
        ("f32[100,16384]", 1, None),
    ],
)
def test_long_sums_are_split(shape, dimension, expected):
    decisions = lowered(lambda x: x.sum(dimension), shape).decisions()
    assert expected in decisions if expected else "split into" not in decisions


@pytest.mark.parametrize(("size", "is_streamed"), [(1 << 22, False), (1 << 23, True)])
def test_only_results_that_leave_the_cache_skip_it(size, is_streamed):
    result = lowered(lambda x: x + 1, f"f32[{size}]")
    assert ("past the caches" in result.decisions()) == is_streamed
    assert ("nontemporal" in result.llvm()) == is_streamed


def test_a_transposition_is_turned_in_registers():
    assert "16 by 16" in lowered(lambda x: x.transpose(), "f32[512,512]").decisions()
    assert "8 by 8" in lowered(lambda x: x.transpose(), "f32[512,512]", machine=AVX2).decisions()


def test_a_gpu_repeats_the_work_that_a_cpu_stores():
    module = module_of(softmax, "f32[2048,1024]")
    assert re.search(r"exponential: fused \(", cuda.lower(module).decisions())


def test_a_tiny_machine_takes_a_small_product_down_the_paths_of_a_large_one():
    shapes = "f32[30,40]", "f32[40,200]"
    usual, tiny = lowered(b.dot, *shapes), lowered(b.dot, *shapes, machine=shrunk(AVX512))
    assert max(blocks(usual)) < max(blocks(tiny))
    assert "terms split" in tiny.decisions() and "terms split" not in usual.decisions()


def test_a_kernel_depends_only_on_its_fusion_and_the_machine():
    def code(function):
        launches = launches_in(lowered(function, "f32[300]", "f32[77]").plan.steps)
        (kernel,) = (x.kernel for x, _ in launches if x.kernel.shape.dims == (300,))
        _, text, globals, _ = write_code(Spec(kernel.fusions[0].calls, kernel.rows, 300), AVX512)
        return text, globals

    text, globals = code(lambda x, y: x.sin())
    assert code(lambda x, y: (y.astype("f64").cos(), x.sin())) == (text, globals)
    assert set(re.findall(r"@[\w.]+", text)) == set(re.findall(r"@[\w.]+", "\n".join(globals)))


def test_a_users_pass_is_given_the_machine():
    seen = []

    @xla_py.passes.for_machine(cpu.current_cpu)
    def look(module, machine):
        seen.append(machine)
        return False

    module, machine = module_of(lambda x: -x, "f32[3]"), shrunk(cpu.current_cpu())
    xla_py.compile(module, pipeline=[look, *cpu.PIPELINE], machine=machine)
    xla_py.passes.run(module, look)
    assert seen == [machine, cpu.current_cpu()]


@pytest.mark.parametrize(("backend", "machine"), [("cpu", cuda.Gpu()), ("cuda-sim", AVX2)])
def test_a_machine_of_another_kind_is_an_error(backend, machine):
    with pytest.raises(xla_py.ArgumentError, match=f"{backend} backend needs a"):
        xla_py.compile(module_of(lambda x: -x, "f32[3]"), backend, machine=machine)


def test_code_for_another_cpu_is_not_run():
    other = "aarch64" if cpu.current_cpu().target.architecture == "x86_64" else "x86_64"
    machine = cpu.cpu_named({"aarch64": "generic", "x86_64": "x86-64"}[other], other)
    with pytest.raises(xla_py.ArgumentError, match=other):
        xla_py.compile(module_of(lambda x: -x, "f32[3]"), machine=machine)


@pytest.mark.parametrize("width", [1000, 1001])
def test_interior_padding_of_any_width_needs_no_gather(width):
    result = lowered(lambda x: x.pad([(0, 0, 2)]), f"f32[{width}]")
    assert "gather" not in result.llvm()


@pytest.mark.parametrize(("type", "is_gathered"), [("f32", True), ("f64", False)])
def test_few_lanes_are_loaded_one_by_one(type, is_gathered):
    llvm = lowered(b.take, f"{type}[1000]", "s32[4096]").llvm()
    assert ("masked.gather" in llvm) == is_gathered


@pytest.mark.parametrize("side", [512, 1024])
def test_with_more_cores_than_panels_a_product_is_cut_both_ways(side):
    module = module_of(lambda x, y: x @ y, *[f"f32[{side},{side}]"] * 2)
    for cores in (32, 48, 200):
        machine = with_cores(AVX512, cores)
        assert machine.cores == (32 if cores < 64 else 64)
        launches = launches_in(cpu.lower(module.clone(), machine).plan.steps)
        assert min(launch.kernel.blocks for launch, _ in launches) >= machine.cores
    assert [with_cores(AVX512, count).cores for count in (1, 3, 6)] == [2, 2, 4]


@pytest.mark.parametrize(("rows", "columns"), [(197, 768), (256, 2304)])
def test_many_cores_get_even_shares_of_a_product(rows, columns):
    module = module_of(lambda x, y: x @ y, f"f32[{rows},768]", f"f32[768,{columns}]")
    machine = with_cores(AVX512, 32)
    kernels = [launch.kernel for launch, _ in launches_in(cpu.lower(module, machine).plan.steps)]
    (product,) = (k for k in kernels if any(x.calls.root.opcode == "contract" for x in k.fusions))
    assert product.blocks / (-(-product.blocks // 32) * 32) >= 0.75


def test_rows_that_were_padded_for_many_cores_are_dropped():
    module = module_of(lambda x, y: (x @ y).tanh(), "f32[197,256]", "f32[256,300]")
    check(module, machine=with_cores(cpu.current_cpu(), 32))


COLUMN_REDUCTIONS = {
    "u8": lambda x: x.astype("f32").sum(0),
    "bf16": lambda x: x.max(0),
    "f32": lambda x: (x.sum(0), (x * x).sum(0)),
    "pred": lambda x: (x & ~x.reverse([1])).any(0),
}


@pytest.mark.parametrize("type", COLUMN_REDUCTIONS)
def test_the_columns_of_a_large_array_are_taken_in_bands(type):
    reduce, machine = COLUMN_REDUCTIONS[type], replace(cpu.current_cpu(), outruns_prefetches=False)
    assert "prefetch(" not in lowered(reduce, f"{type}[16,4100]").kernels()
    assert "prefetch(" in check(module_of(reduce, f"{type}[8192,4100]"), machine=machine).kernels()


@pytest.mark.parametrize(("width", "fusions"), [(17, 2), (16, 1), (100, 1)])
def test_dear_work_on_short_rows_is_done_before_they_are_reordered(width, fusions):
    result = lowered(lambda x: x.exp().log().reverse([0]), f"f32[3000,{width}]")
    assert sum(map(len, kernels(result))) == fusions


@pytest.mark.parametrize(("shift", "is_stored"), [(1, True), (14, False)])
def test_padded_rows_are_stored_before_they_are_read_out_of_step(shift, is_stored):
    def differences(x):
        flat = x.pad([(0, 0), (2, 2)]).reshape(-1)
        return flat[shift:] - flat[:-shift]

    assert sum(map(len, kernels(lowered(differences, "f32[900,10]")))) == 1 + is_stored


@pytest.mark.parametrize("rank", [6, 8, 9])
def test_a_pad_of_tiny_sides_is_unrolled_within_the_budget(rank):
    module = module_of(lambda x: x.pad([(1, 1)] * rank), f"f32[{','.join('2' * rank)}]")
    assert 0 < check(module).llvm().count("store ") <= cpu.current_cpu().max_unrolled_code
