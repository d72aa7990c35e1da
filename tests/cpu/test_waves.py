"""Kernels that run side by side."""

import pytest
from cpu_checks import check, module_of

from xla_py.backends.cpu.waves import Wave, Waves
from xla_py.hlo import builder as b
from xla_py.passes.planning.plan import Launch, While


def widths(lowered, steps=None):
    """How many kernels each fork, or each launch without one, has."""
    found = Waves(lowered.plan, lowered.machine).of(steps or lowered.plan.steps, lambda _: True)
    return [len(x.launches) if type(x) is Wave else 1 for x in found if type(x) in (Wave, Launch)]


SHAPES = "f32[300,301]", "f32[77,500]", "f32[20000]"


def test_independent_kernels_share_one_fork():
    lowered = check(module_of(lambda *xs: tuple(x * x for x in xs), *SHAPES))
    assert widths(lowered) == [3]
    assert lowered.llvm().count('ptr %context, ptr @"task') == 1


def test_a_reader_waits_for_its_writer():
    def chains(x, y):
        totals = [z.sum(1) for z in (x, y)]
        return (*totals, *(total.reverse([0]) + total for total in totals))

    lowered = check(module_of(chains, "f32[50000,8]", "f32[40000,9]"))
    assert widths(lowered) == [2, 2]


def test_each_has_its_own_slabs():
    def centred(x):
        scaled = x * x.max(1, keepdims=True)
        return scaled - scaled.sum(1, keepdims=True)

    module = module_of(lambda x, y: (centred(x), centred(y)), "f32[900,40]", "f32[500,100]")
    lowered = check(module)
    assert max(widths(lowered)) == 2 and lowered.worker_bytes


@pytest.mark.parametrize("count", [2, 7])
def test_memory_that_is_used_again_keeps_its_users_apart(count):
    def totals(*xs):
        return tuple((x @ x).reverse([0]).sum(0) for x in xs)

    check(module_of(totals, *(f"f32[{130 + i},{130 + i}]" for i in range(count))))


def test_in_a_loop():
    def repeated(*xs):
        step = lambda i, *xs: (i + 1, *(x.reverse() + 1 for x in xs))  # noqa: E731
        return b.while_loop(lambda i, *_: i < 30, step, 0, *xs)

    lowered = check(module_of(repeated, *SHAPES))
    (loop,) = (step for step in lowered.plan.steps if isinstance(step, While))
    assert max(widths(lowered, loop.body)) == 3


@pytest.mark.parametrize("blocks", [(1, 1), (1, 1, 36), (7, 64, 3)])
def test_every_block_falls_in_one_slice(blocks):
    kernels = [type("Kernel", (), {"blocks": count}) for count in blocks]
    wave = Wave([Launch(kernel, (), ()) for kernel in kernels])
    for member, count in enumerate(blocks):
        first, end = ((s * count + wave.phase(member)) // wave.slices for s in (0, wave.slices))
        assert (first, end) == (0, count)
