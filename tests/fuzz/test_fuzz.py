"""Differential fuzzing of the passes and of the backends, against the interpreter.

XLA_PY_FUZZ_EXAMPLES sets how many modules each test tries, and XLA_PY_FUZZ_SEED which ones.
"""

import os
import random
import re

import pytest
from fuzz_cases import Case, build, recipe_of
from fuzz_judge import judge_cpu, judge_gpu, judge_passes, judge_tiny_cpu, some_pipeline
from fuzz_shrink import failure, find_failure, shrink
from machines import AVX512, shrunk

from xla_py.backends import cpu

EXAMPLES = int(os.environ.get("XLA_PY_FUZZ_EXAMPLES", "150"))
SEED = int(os.environ.get("XLA_PY_FUZZ_SEED", "0"))


def fuzz(judge, folder, examples=EXAMPLES):
    # If native code crashes, this file names the recipe that did it.
    recipe = find_failure(judge, examples, SEED, log=folder / "last_recipe.txt")
    if recipe:
        found = shrink(judge, recipe)
        found.save(path := folder / "failure.hlo")
        error = failure(judge, found)
        message = f"{type(error).__name__}: {error}\n\n{found}\nsaved as {path}"
        raise AssertionError(message) from error


def test_cpu_agrees_with_the_interpreter(tmp_path):
    fuzz(judge_cpu, tmp_path)


def test_the_paths_of_large_arrays_agree_with_the_interpreter(tmp_path):
    fuzz(judge_tiny_cpu, tmp_path, EXAMPLES // 2)


def test_cuda_sim_agrees_with_the_interpreter(tmp_path):
    fuzz(judge_gpu, tmp_path, EXAMPLES // 2)


def test_each_pass_agrees_with_its_input(tmp_path):
    fuzz(lambda case: judge_passes(case, some_pipeline(case.seed)), tmp_path)


@pytest.mark.parametrize("seed", range(5))
def test_a_saved_case_loads_back(seed, tmp_path):
    case = build(recipe_of("tiny", ["convert", "dot", "loop"], seed))
    case.save(tmp_path / "case.hlo")
    loaded = Case.load(tmp_path / "case.hlo")
    assert (loaded.donate, loaded.loose_zeros) == (case.donate, case.loose_zeros)
    assert [x.tobytes() for x in loaded.arguments] == [x.tobytes() for x in case.arguments]
    assert [x.shape for x in loaded.outputs] == [x.shape for x in case.outputs]


@pytest.mark.parametrize(
    ("step", "sign"),
    [
        ("dot", "operand packed"),
        ("dot", "prefetch("),
        ("reduce", "terms split"),
        ("normalize", "block by block"),
        ("binary", "past the caches"),
        ("transpose", "turned in registers"),
        ("scatter", "crowded rows apart"),
        ("loop", "@steps."),
    ],
)
def test_tiny_machines_reach_the_paths_of_large_arrays(step, sign):
    def taken(seed):
        module = build(recipe_of("awkward", [step], seed)).module
        lowered = cpu.lower(module, shrunk(AVX512, random.Random(seed)))
        decisions = re.sub(r", rather than .*", "", lowered.decisions())
        return decisions + lowered.kernels() + lowered.llvm()

    assert any(sign in taken(seed) for seed in range(1000))
