"""`check`: compares backends with the interpreter, and follows each fault to its cause."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xla_py import jax
from xla_py.backends import Backend, registry
from xla_py.backends.callbacks import zeros_note
from xla_py.debugging import cuts
from xla_py.debugging.blame import Stage, blame
from xla_py.debugging.cases import Case, prepared
from xla_py.debugging.draws import pin_callbacks, pin_draws
from xla_py.debugging.isolation import Failure, isolated
from xla_py.debugging.judging import Difference, Judge, Tolerance
from xla_py.debugging.places import Place, Places
from xla_py.debugging.shrinking import Shrinker
from xla_py.debugging.trials import BackendTrial, Fault, Trial, XlaTrial, fault_in, kind_of
from xla_py.errors import ArgumentError, ExecutionError, UnsupportedError
from xla_py.hlo.module import Module
from xla_py.hlo.sources import private_module
from xla_py.passes import Pass
from xla_py.passes.runner import resolved

_XLA = "xla"
"""XLA:CPU can be checked like a backend, but it is none: it runs in a process of its own."""


@dataclass
class Verdict:
    backend: str
    status: str
    """`agrees`, `skipped`, or the fault: `difference`, `refusal`, `error`, `crash`, `timeout` or
    `overwrite`."""
    message: str = ""
    differences: list[Difference] = field(default_factory=list)
    instruction: Place | None = None
    """The first whose value is wrong, or that the backend fails on."""
    stage: Stage | None = None
    reproducer: Case | None = None

    @property
    def is_fault(self) -> bool:
        return self.status not in ("agrees", "skipped")

    def __str__(self) -> str:
        if self.differences:
            lines = [f"{self.backend}: differs from the interpreter", *self.differences[:5]]
            lines += [f"and {len(self.differences) - 5} more"] * (len(self.differences) > 5)
            lines += [self.message] * bool(self.message)
        else:
            lines = [f"{self.backend}: {self.status}" + f": {self.message}" * bool(self.message)]
        if self.instruction:
            lines.append(f"instruction: {self.instruction}")
        if self.stage:
            lines.append(f"stage: {self.stage.name} ({self.stage.evidence})")
        return "\n".join(map(str, lines)).replace("\n", "\n  ")


@dataclass
class Report:
    verdicts: list[Verdict]
    notes: list[str]

    @property
    def agree(self) -> bool:
        return not any(verdict.is_fault for verdict in self.verdicts)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.verdicts), *(f"note: {note}" for note in self.notes)])


def check(
    module: Module | str,
    arguments: Sequence[Any],
    backends: Iterable[str] | None = None,
    *,
    passes: Sequence[Pass | str] = (),
    pipeline: Sequence[Pass | str] | None = None,
    donate: Iterable[int] | None = None,
    tolerance: Tolerance = Tolerance(),  # noqa: B008
    timeout: float = 600,
    shrink_seconds: float = 60,
    progress: Callable[[str], None] = lambda _: None,
) -> Report:
    """Runs a module on each backend, and compares the results with the interpreter's.

    Without `backends`, they are those that have a device here, and `xla` if JAX is installed.
    `passes` run before each of our backends' own, and `pipeline` takes the place of those. `donate`
    is by default what the module aliases. Each run may take `timeout` seconds, and the search for
    each fault's instruction `shrink_seconds`.
    """
    original = private_module(module)
    case = prepared(original, arguments, donate)
    notes = []
    if pin_draws(case.module):
        notes.append("rng has no seed, so every backend was given the same fixed numbers for it")
    if note := zeros_note(case.module):
        notes.append(note)
        pin_callbacks(case.module)
    if case.devices > 1:
        notes.append(f"it ran on {case.devices} devices; an element's first index is its device")
    verdicts, places = [], Places(original)
    for backend in _available() if backends is None else _chosen(backends):
        trial = _trial(backend, case, passes, pipeline, tolerance, timeout)
        if trial is None:
            reason = f"check runs {backend} on one device only"
            if backends is not None:
                raise UnsupportedError(reason, help="use cpu or interpreter")
            verdicts.append(Verdict(backend, "skipped", reason))
            continue
        with contextlib.closing(trial):
            start = time.monotonic()
            progress("running the interpreter")
            judge = _judge(trial, case)
            notes += _remarks(judge)
            progress(f"running {backend}")
            result = trial.run(case)
            progress(f"comparing {backend}")
            verdict = _verdict(backend, result, judge, is_optional=backends is None)
            verdicts.append(verdict)
            if verdict.is_fault:
                # What is smaller takes no longer, unless a cut has made a loop endless.
                trial.timeout = min(timeout, 5 + 3 * (time.monotonic() - start))
                _investigate(verdict, trial, case, places, shrink_seconds, progress)
    differing = {verdict.backend for verdict in verdicts if verdict.differences}
    if _XLA in differing and len(differing) > 1:
        notes.append("XLA differs too: the result may be unspecified, or the interpreter wrong")
    return Report(verdicts, list(dict.fromkeys(notes)))


def _trial(
    name: str,
    case: Case,
    passes: Sequence[Pass | str],
    pipeline: Sequence[Pass | str] | None,
    tolerance: Tolerance,
    timeout: float,
) -> Trial | None:
    """None if it cannot run on as many devices as the case needs."""
    if name not in registry.names():
        return XlaTrial(name, tolerance, timeout) if case.devices == 1 else None
    backend = registry.lookup(name)
    lowering = backend.collective_passes if case.devices > 1 else ()
    if lowering is None:
        return None
    stages = [*passes, *lowering, *(backend.pipeline if pipeline is None else pipeline)]
    return BackendTrial(name, tolerance, timeout, backend, resolved(stages))


def _available() -> list[str]:
    def can_run(backend: Backend) -> bool:
        # In a child, since a process that has used CUDA cannot be forked.
        count = isolated(lambda: backend.platform.device_count(1), 60)
        return not isinstance(count, Failure)

    backends = map(registry.lookup, registry.names())
    names = [each.name for each in backends if not each.is_for_testing and can_run(each)]
    return list(dict.fromkeys([*names, *[_XLA] * bool(importlib.util.find_spec("jax"))]))


def _chosen(backends: Iterable[str]) -> list[str]:
    chosen = list(dict.fromkeys([backends] if isinstance(backends, str) else backends))
    choices = [*registry.names(), _XLA]
    for backend in chosen or [""]:
        if backend not in choices:
            message = f"there is no backend {backend!r}"
            raise ArgumentError(message, help=f"use some of: {', '.join(choices)}")
    if _XLA in chosen:
        jax.require("comparing with XLA")
    return chosen


def _judge(trial: Trial, case: Case) -> Judge:
    try:
        return trial.judge(case)
    except TimeoutError as error:
        message = f"the interpreter ran out of time: {error}"
        raise ExecutionError(message, help="give real arguments, or a longer timeout") from None


def _remarks(judge: Judge) -> list[str]:
    arrays = judge.expected.values()
    nans, size = sum(int(np.sum(x != x)) for x in arrays), sum(x.size for x in arrays)
    remark = f"{nans} of the interpreter's {size} results are NaN, which can hide a difference"
    return [f"{remark}; --nan finds their cause"] if nans else []


def _verdict(backend: str, result: Any, judge: Judge, is_optional: bool) -> Verdict:
    fault = fault_in(result, judge)
    if isinstance(fault, Failure):
        is_skipped = is_optional and backend == _XLA and fault.kind == "refusal"
        return Verdict(backend, "skipped" if is_skipped else fault.kind, fault.message)
    if fault:
        return Verdict(backend, "difference", differences=fault)
    count = judge.unsettled(result)
    remark = f"{count} elements are far apart, but rounding or a free choice decides them"
    return Verdict(backend, "agrees", remark if count else "")


def _investigate(
    verdict: Verdict,
    trial: Trial,
    case: Case,
    places: Places,
    seconds: float,
    progress: Callable[[str], None],
) -> None:
    attempts, deadline = itertools.count(1), time.monotonic() + seconds
    fault: Fault = []
    for is_hasty in (True, False) if seconds else ():

        def fails(smaller: Case, is_hasty: bool = is_hasty) -> bool:
            size = len(smaller.module.entry)
            progress(f"shrinking for {trial.name}: try {next(attempts)}, {size} instructions")
            return kind_of(trial.fault(smaller, is_hasty)) == verdict.status

        shrinker = Shrinker(case, fails, deadline - time.monotonic())
        with contextlib.suppress(TimeoutError):
            fault = trial.fault(shrinker.shrink())
        if kind_of(fault) == verdict.status:
            case = shrinker.case
            if shrinker.is_out_of_time:
                late = "the search ran out of time, so the fault may lie before this instruction"
                verdict.message = "\n".join(filter(None, (verdict.message, late)))
            array = "" if isinstance(fault, Failure) else fault[0].array
            verdict.instruction = places.of(cuts.maker_of(case, array), shrinker.frames)
            break
    progress(f"bisecting the passes of {trial.name}")
    verdict.reproducer = case
    with contextlib.suppress(TimeoutError):
        verdict.stage = blame(trial, case)
