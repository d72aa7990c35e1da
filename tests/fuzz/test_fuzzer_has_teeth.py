"""Faults planted all over the compiler, which the fuzzer must catch."""

import os
from types import SimpleNamespace

import pytest
from fuzz_cases import any_recipes, build, recipe_of, recipes_of
from fuzz_judge import judge_cpu, judge_passes
from fuzz_shrink import crashes, failure, find_failure, shrink

from xla_py.hlo import ops
from xla_py.hlo.builder import arrays
from xla_py.hlo.instruction import Instruction
from xla_py.passes import RuleSet
from xla_py.passes.constants import uniform_number
from xla_py.passes.devices import collectives
from xla_py.passes.expand.padded import Padded
from xla_py.passes.fusion.accesses import Accesses
from xla_py.passes.layouts import constraints
from xla_py.passes.library import linear_algebra
from xla_py.passes.lowering import scatter_sums, tiny_products
from xla_py.passes.planning import arena, buffers
from xla_py.passes.planning.liveness import Timeline
from xla_py.passes.sparse import sinking, totals

# The search stops at the first catch. Narrower recipes only keep these tests short.
LOOPS = recipes_of({"awkward": 1}, {"loop": 1, "reduce": 1, "dot": 1})
SPARSE = recipes_of({"awkward": 1}, {"sparse_loop": 1})
ROWS = recipes_of({"large": 1}, {"normalize": 1, "reverse": 1})
STAGES = recipes_of({"awkward": 1}, {"dot": 1, "reduce_window": 1, "transpose": 1})
MOVES = recipes_of(
    {"awkward": 1}, {"binary": 3, "reverse": 2, "transpose": 1, "normalize": 1, "dot": 1}
)


def only(*names):
    return recipes_of({"tiny": 1, "awkward": 1}, dict.fromkeys(names, 1))


def fuse_rows_that_read_other_rows(patch):
    patch.setattr(Accesses, "rows_read", lambda self, number: self.independent_rows)


def overwrite_an_operand_that_is_read_out_of_order(patch):
    def sizes_agree(self, output, parameter):
        return self.parameters[parameter].shape.nbytes == self.outputs[output].shape.nbytes

    patch.setattr(Accesses, "can_overwrite", sizes_agree)


def free_buffers_one_step_early(patch):
    def pack(requests):
        early = [r._replace(end=max(r.start, r.end - 1)) if r.nbytes > 8 else r for r in requests]
        return arena.pack(early)

    patch.setattr(buffers, "pack", pack)


def update_in_place_what_is_still_needed(patch):
    can_share = buffers._can_share

    def ignore_lives(small, large, may_share):
        is_free = small.is_writable and large.is_writable and not (small.place and large.place)
        return can_share(small, large, may_share) or (is_free and small.nbytes > 8)

    patch.setattr(buffers, "_can_share", ignore_lives)


def write_to_arguments_that_were_not_donated(patch):
    share = buffers._share

    def donate_all(timeline, donated, machine):
        space = buffers.Space.ARGUMENT
        arguments = [v for v in timeline.values if v.place and v.place.space is space]
        return share(timeline, arguments, machine)

    patch.setattr(buffers, "_share", donate_all)


def forget_that_the_next_trip_needs_a_value(patch):
    def use(self, value):
        if value.nbytes <= 8:  # A loop whose bound is overwritten may never end.
            return remember(self, value)
        value.lives[value.born] = max(value.lives[value.born], self._now)

    remember = Timeline.use
    patch.setattr(Timeline, "use", use)


def _call_the_library_with(patch, name, change):
    def changed(*arguments, **attributes):
        if name in attributes:
            attributes[name] = change(attributes[name])
        return call(*arguments, **attributes)

    call = linear_algebra.call
    patch.setattr(linear_algebra, "call", changed)


def transform_the_wrong_way(patch):
    _call_the_library_with(patch, "inverse", lambda inverse: not inverse)


def transform_short_rows_the_wrong_way(patch):
    def dot(x, matrix, axes):
        return arrays.dot(x, matrix.conj(), axes)

    patch.setattr(tiny_products, "arrays", SimpleNamespace(**vars(arrays) | {"dot": dot}))


def read_the_other_triangle(patch):
    _call_the_library_with(patch, "uplo", lambda uplo: ord("L") + ord("U") - uplo)


def give_custom_calls_row_major_operands(patch):
    demands = constraints.Demands

    def row_major(operands, result):
        return demands([shape.without_layouts() for shape in operands], result)

    patch.setattr(constraints, "Demands", row_major)


def forget_side_effects(patch):
    def clone(self, *arguments, **attributes):  # The compiler works on a copy.
        return Instruction.clone(self, *arguments, **attributes, **pure)

    pure = {"custom_call_has_side_effect": False}
    patch.setattr(ops.CustomCall, "clone", clone)


def sort_each_group(patch):
    groups = collectives.device_groups
    patch.setattr(collectives, "device_groups", lambda *a: [sorted(g) for g in groups(*a)])


def let_padding_through(patch):
    patch.setattr(Padded, "masked", lambda self, *_: self.data)


def total_scatters_in_their_own_type(patch):
    patch.setattr(scatter_sums, "_accumulated", lambda *_: None)


def forget_what_a_loop_adds_in_place(patch):
    patch.setattr(totals, "patched", lambda array, _: array)


def forget_the_updates_that_a_select_keeps(patch):
    patch.setattr(sinking, "patched", lambda array, _: array)


@pytest.mark.parametrize(
    ("plant", "recipes"),
    [
        (fuse_rows_that_read_other_rows, ROWS),
        (overwrite_an_operand_that_is_read_out_of_order, MOVES),
        (free_buffers_one_step_early, STAGES),
        (update_in_place_what_is_still_needed, LOOPS),
        (write_to_arguments_that_were_not_donated, any_recipes),
        (forget_that_the_next_trip_needs_a_value, LOOPS),
        (transform_short_rows_the_wrong_way, only("fft")),
        (transform_the_wrong_way, only("fft_filter")),
        (read_the_other_triangle, only("cholesky")),
        (read_the_other_triangle, only("triangular_solve")),
        (give_custom_calls_row_major_operands, only("native_call")),
        (give_custom_calls_row_major_operands, only("lu", "qr", "svd")),
        (update_in_place_what_is_still_needed, only("python_call")),
        (forget_side_effects, only("side_effect")),
        (sort_each_group, only("all_gather", "all_to_all")),
        (let_padding_through, only("set_size", "reduce", "dot")),
        (total_scatters_in_their_own_type, only("scatter_sum")),
        (forget_what_a_loop_adds_in_place, SPARSE),
        (forget_the_updates_that_a_select_keeps, SPARSE),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_gives_a_wrong_answer_that_is_caught(plant, recipes, monkeypatch):
    def judge_answers(case):
        if isinstance(error := failure(judge_cpu, case), AssertionError):
            raise error

    with monkeypatch.context() as patch:
        plant(patch)
        recipe = find_failure(judge_answers, 500, seed=0, recipes=recipes)
    assert recipe
    judge_cpu(build(recipe))  # Without the fault, the same case passes.


def test_a_false_identity_is_caught_and_shrunk():
    rules = RuleSet("times-zero")
    rules.rule(ops.Multiply)(lambda node: node.rhs if uniform_number(node.rhs) == 0 else None)

    def judge(case):
        judge_passes(case, [rules])

    recipes = recipes_of({"tiny": 1}, {"with_constant": 5, "transpose": 1, "reduce": 1})
    case = shrink(judge, find_failure(judge, 500, seed=0, recipes=recipes))
    assert "after times-zero" in str(failure(judge, case))
    assert case.module.entry.root.opcode == "multiply"
    assert len(case.module.entry) <= 4


def test_a_crash_is_shrunk():
    def judge(case):
        if any(isinstance(node, ops.Reverse) for node in case.module.entry):
            os._exit(1)

    case = shrink(crashes(judge), recipe_of("tiny", ["binary", "reverse", "unary", "dot"], 0))
    assert case.module.entry.root.opcode == "reverse"
    assert len(case.module.entry) == 2
