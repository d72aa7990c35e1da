"""Temporary arrays live briefly, and in results' memory where that is free."""

from dataclasses import replace

from cpu_checks import check, module_of
from machines import AVX512

from xla_py.backends import cpu

ROWS, WIDTH = 512, 256
ARRAY = ROWS * WIDTH * 4
SHAPE = f"f32[{ROWS},{WIDTH}]"


def centred(x):
    """It needs all of `x` before it can give any of its result, so `x` is stored."""
    return x - x.max([0])


def dear(x):
    return (x + 1).log().tanh()


def test_a_temporary_array_lives_in_a_later_result():
    def program(x, y):
        total = centred(dear(x)).sum([0, 1])
        return y + total

    module = module_of(program, SHAPE, SHAPE)
    assert check(module, tolerance=1e-4).plan.arena_bytes < ARRAY
    apart = replace(cpu.current_cpu(), min_lodger_bytes=float("inf"))
    assert check(module, tolerance=1e-4, machine=apart).plan.arena_bytes >= ARRAY


def test_it_does_not_live_in_a_result_that_is_written_meanwhile():
    def program(x, y):
        stored = dear(x)
        early = y + stored.max([0])
        return early, (stored * early.max([0])).sum([0])

    assert check(module_of(program, SHAPE, SHAPE), tolerance=1e-4).plan.arena_bytes >= ARRAY


def test_what_frees_an_array_runs_before_the_next_is_made():
    """As a layer's weight gradient can, though the program lists it after all of the layers."""

    def program(x, w):
        layers = [x]
        for _ in range(6):
            layers.append(dear(abs(centred(layers[-1]))))
        return (layers[-1].sum([0]), *((w @ layer) for layer in layers[1:-1]))

    lowered = check(module_of(program, SHAPE, f"f32[8,{ROWS}]"), tolerance=1e-3)
    assert lowered.plan.arena_bytes < 3 * ARRAY


def test_one_kernel_does_not_hold_every_layers_arrays():
    def gradients(x, *weights):
        inputs = [x]
        for w in weights:
            inputs.append((inputs[-1] @ w).tanh())
        error, found = inputs[-1], []
        for w, before in zip(weights[::-1], inputs[-2::-1], strict=True):
            found.append(before.transpose(1, 0) @ error)
            error = (error @ w.transpose(1, 0)) * (1 - before * before)
        return tuple(found)

    module = module_of(gradients, "f32[1024,256]", *["f32[256,256]"] * 6)
    assert cpu.lower(module, AVX512).plan.arena_bytes < 9 << 20  # All of them are twelve.
