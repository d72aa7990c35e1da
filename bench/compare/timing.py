"""Times one side on one case, in a process of its own."""

import hashlib
import importlib
import inspect
import multiprocessing
import os
import statistics
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cases
from cases import CHECKED_STEPS, Case, Unsupported
from models import quantising

TURNS = 7
PAUSE_SECONDS = 0.1  # Lets the last side's threads stop spinning.
LONG_SECONDS = 2  # A side that is this slow needs no more turns to be placed.
THREADS = len(os.sched_getaffinity(0))


@dataclass
class Job:
    """A side's function takes this and the inputs, and returns the call to time.

    It may return several calls, by the names of their settings. The fastest right one counts.
    """

    case: Case
    side: str
    cache: Path
    cleanup: ExitStack = field(default_factory=ExitStack)
    notes: list[str] = field(default_factory=list)

    def cached(self, name, write, *modules):
        """The path of a file that `write(path)` makes, and makes again if those modules change."""
        sources = "".join(map(inspect.getsource, (cases, quantising, *modules)))
        version = hashlib.sha256(sources.encode()).hexdigest()[:8]
        path = self.cache / self.side / self.case.name / f"{version}-{name}"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            for outdated in path.parent.glob(f"*-{name}"):
                outdated.unlink()
            partial = path.with_name(f"partial-{name}")
            write(partial)
            partial.rename(path)
        return path


class SelfTimed(NamedTuple):
    """What a call returns if it has a better clock than ours."""

    output: object
    seconds: float


@dataclass
class Trial:
    setting: str
    output: object
    times: list[float]

    @property
    def seconds(self):
        return statistics.median(self.times)


class Contestant:
    """A side that is loaded in a process of its own, and waits there for its turns."""

    def __init__(self, module, job, inputs, processes):
        spawning = multiprocessing.get_context("spawn")
        self._process = processes.enter_context(ProcessPoolExecutor(1, spawning))
        processes.callback(self._release)
        self.trials, self.notes = self._process.submit(_prepare, module, job, inputs).result()
        self._is_training = job.case.task == "fine_tune"

    def take_turn(self, seconds):
        time.sleep(PAUSE_SECONDS)
        for trial in self.trials:
            if not trial.times or trial.seconds < LONG_SECONDS:
                last, times = self._process.submit(_turn, trial.setting, seconds).result()
                trial.times += times
                if not self._is_training:  # State left by the earlier calls would show in it.
                    trial.output = last

    def _release(self):
        with suppress(BrokenExecutor):
            self._process.submit(_close).result()


_calls = {}
_cleanup = ExitStack()


def _prepare(module, job, inputs):
    """Gives a trial for each of the side's settings, with its first outputs; and its notes."""
    prepare = getattr(importlib.import_module(module), job.case.task, None)
    if prepare is None:
        raise Unsupported("it does not do this task")
    _cleanup.enter_context(job.cleanup)
    calls = prepare(job, **inputs)
    _calls.update(calls if isinstance(calls, dict) else {"": calls})
    steps = range(CHECKED_STEPS if job.case.task == "fine_tune" else 1)
    trials = [Trial(name, [_timed(call)[0] for _ in steps], []) for name, call in _calls.items()]
    return trials, job.notes


def _turn(setting, seconds):
    times = []
    while not times or sum(times) < seconds:
        last, elapsed = _timed(_calls[setting])
        times.append(elapsed)
    return last, times


def _close():
    _cleanup.close()


def _timed(call):
    start = time.perf_counter()
    output = call()
    return output if isinstance(output, SelfTimed) else (output, time.perf_counter() - start)
