"""Recipes, which Hypothesis draws, and the cases that they make."""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fuzz_control import STEPS, take_step
from fuzz_scope import SCALES, Scope
from hypothesis import strategies as st

import xla_py
from xla_py.debugging import cases
from xla_py.hlo import ops
from xla_py.hlo.attributes import OperandAlias
from xla_py.hlo.computation import Computation
from xla_py.hlo.module import Module
from xla_py.hlo.verifier import verify

_SCALE_WEIGHTS = {"tiny": 9, "awkward": 14, "empty": 1, "large": 1}
_STEPS_BY_NAME = {step.__name__: step for step in STEPS}


class Recipe(NamedTuple):
    """A program in outline. Dropping any step leaves a valid recipe."""

    scale: str
    seed: int
    steps: tuple
    """Each step's name, and the seed of its small choices: a draw for each would be too slow."""


def recipe_of(scale, names, seed):
    rng = random.Random(repr(seed))
    return Recipe(scale, rng.getrandbits(32), tuple((name, rng.getrandbits(32)) for name in names))


def recipes_of(scales, steps):
    """Recipes drawn by these weights, which are given by name."""

    def from_draws(draws):
        # Hypothesis favours a few small numbers, and often varies just one draw. Seeding from them
        # all keeps the weights true, and makes each example a new program.
        rng = random.Random(repr(draws))
        (scale,) = rng.choices(list(scales), list(scales.values()))
        # Each program favours some steps, so that rare pairs meet more often than by chance.
        weights = [weight * rng.choice((0.2, 1, 1, 5)) for weight in steps.values()]
        return recipe_of(scale, rng.choices(list(steps), weights, k=len(draws)), draws)

    return st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=10).map(from_draws)


any_recipes = recipes_of(_SCALE_WEIGHTS, {step.__name__: weight for step, weight in STEPS.items()})


@dataclass
class Case(cases.Case):
    loose_zeros: frozenset = frozenset()
    """The names of the entry's instructions whose zeros may have either sign."""
    seed: int = 0
    """For the judge's own random choices."""

    @property
    def outputs(self):
        return cases.outputs_of(self.module.entry.root)

    def save(self, path):
        """Writes the module, and beside it the bytes of its arguments, for `load`."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(self))
        raw = [np.frombuffer(argument.tobytes(), np.uint8) for argument in self.arguments]
        np.savez_compressed(
            path.with_suffix(".npz"), *raw, donate=self.donate, loose=sorted(self.loose_zeros)
        )

    @staticmethod
    def load(path):
        module, saved = xla_py.load(path), np.load(Path(path).with_suffix(".npz"))
        arguments = [
            saved[f"arr_{p.number}"].view(p.element_type.dtype).reshape(p.dims)
            for p in module.entry.parameters
        ]
        donate, loose = tuple(saved["donate"].tolist()), frozenset(saved["loose"])
        return Case(module, arguments, donate, loose_zeros=loose)

    def __str__(self):
        notes = [f"donate={self.donate}"] if self.donate else []
        for number, argument in enumerate(self.arguments):
            if argument.size <= 32:
                notes.append(f"parameter {number} = {argument.tolist()}")
        return "".join(f"// {note}\n" for note in notes) + str(self.module)


def build(recipe):
    rng = random.Random(recipe.seed)
    scope = Scope(SCALES[recipe.scale], rng)
    scope.add(scope.fresh(scope.some_dims(), scope.some_type()))
    for name, seed in recipe.steps:
        scope.rng = random.Random(seed)
        take_step(scope, _STEPS_BY_NAME[name])
    scope.rng = rng
    return replace(_finish(scope), seed=recipe.seed)


def _finish(scope):
    outputs = [v for v in scope.values if v.node not in scope.used or scope.chance(0.12)]
    outputs = outputs or scope.values[-1:]
    if scope.chance(0.05):
        outputs.append(scope.rng.choice(outputs))
    nodes = scope.shuffled(value.node for value in outputs)
    if len(nodes) > 1 and scope.chance(0.1):
        nodes[:2] = [ops.Tuple(*nodes[:2])]
    entry = Computation("main", [parameter for parameter, _ in scope.inputs])
    entry.root = nodes[0] if len(nodes) == 1 and scope.chance(0.8) else ops.Tuple(*nodes)
    for number, node in enumerate(entry):
        node.name = f"{'inexact' if node.name == 'inexact' else 'v'}{number}"
    loose = frozenset(value.node.name for value in outputs if value.loose_zero)
    case = Case(Module("fuzz", entry), [array for _, array in scope.inputs], loose_zeros=loose)
    if scope.chance(0.35):
        _donate(scope, case)
    verify(case.module)
    return case


def _donate(scope, case):
    parameters = [p for p in case.module.entry.parameters if scope.chance(0.8)]
    case.donate = tuple(p.number for p in parameters if scope.chance(0.9))
    if scope.chance(0.5):
        return
    for path, shape in scope.shuffled(case.module.entry.root.shape.leaves()):
        for parameter in parameters:
            if parameter.shape.identical(shape):
                case.module.input_output_alias[OperandAlias(path, parameter.number)] = "may-alias"
                parameters.remove(parameter)
                break
