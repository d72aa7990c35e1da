"""Runs passes in order, and owns what surrounds each: timing, verifying and dumping."""

from __future__ import annotations

import linecache
import os
import time
import traceback
from collections.abc import Iterable
from typing import NamedTuple

from xla_py.errors import ArgumentError, InternalError, VerificationError, XlaError
from xla_py.hlo.module import Module
from xla_py.hlo.verifier import verify
from xla_py.machine import Machine
from xla_py.passes.dumping import Dump
from xla_py.passes.for_machine import MachinePass
from xla_py.passes.registry import Pass, lookup, name_of
from xla_py.passes.rules import RuleSet
from xla_py.passes.stages import announce


class PassReport(NamedTuple):
    name: str
    changed: bool
    seconds: float


def run(module: Module, *passes: Pass | str) -> bool:
    """Runs passes, given as names or callables, on `module` in place. True if any changed it."""
    if not isinstance(module, Module):
        raise ArgumentError(
            f"passes run on a Module, not on {type(module).__name__}",
            help="xla_py.parse_hlo(text) makes one",
        )
    verify(module)  # Or the first pass would be blamed for what it was given.
    return any(report.changed for report in run_pipeline(module, passes, verify_all=True))


def run_pipeline(
    module: Module,
    passes: Iterable[Pass | str],
    verify_all: bool = False,
    dump: Dump | None = None,
    machine: Machine | None = None,
) -> list[PassReport]:
    """Runs passes on a verified module, in place, for `machine` or else each for its own default.

    What a user's pass leaves is always verified. Our own passes are trusted, to save compile
    time, unless `verify_all` or `XLA_PY_VERIFY_PASSES=1` says otherwise.
    """
    pipeline = resolved(passes)
    verify_all = verify_all or os.environ.get("XLA_PY_VERIFY_PASSES") == "1"
    dump = dump or Dump(module.name)
    dump.write("00.input", "hlo", module.__str__)
    reports: list[PassReport] = []
    for number, function in enumerate(pipeline, 1):
        report = _run_one(module, function, machine)
        reports.append(report)
        if report.changed:  # Before verifying: a broken module is the one to look at.
            dump.write(f"{number:02}.{report.name}", "hlo", module.__str__)
        # A user's pass may be wrong, too, in saying that it changed nothing.
        if (report.changed and verify_all) or not is_built_in(function):
            try:
                verify(module)
            except VerificationError as error:
                raise _blame(f"the pass {report.name} left an invalid module", error) from error
    dump.write("timings", "txt", lambda: format_reports(reports) + "\n")
    return reports


def format_reports(reports: Iterable[PassReport]) -> str:
    return "\n".join(
        f"{seconds * 1e3:9.3f} ms  {name}{'' if changed else ' (no change)'}"
        for name, changed, seconds in reports
    )


def resolved(passes: Iterable[Pass | str]) -> list[Pass]:
    """With each name looked up."""
    return list(map(_resolve, passes))


def _resolve(entry: Pass | str) -> Pass:
    if isinstance(entry, str):
        return lookup(entry)
    if not callable(entry):
        raise ArgumentError(
            f"{entry!r} is not a pass",
            help="give a function of a module, or a name; spread a list of them with *",
        )
    return entry


def _run_one(module: Module, function: Pass, machine: Machine | None) -> PassReport:
    name = name_of(function)
    announce(name)
    start = time.perf_counter()
    try:
        changed = (
            function(module, machine) if isinstance(function, MachinePass) else function(module)
        )
    except (VerificationError, InternalError) as error:
        raise _blame(f"the pass {name} failed", error, users_line(error)) from error
    except (XlaError, MemoryError):
        raise  # About the program or the machine, not about the pass.
    except Exception as error:
        message = f"the pass {name} crashed: {type(error).__name__}: {error}"
        raise InternalError(message, help=users_line(error)) from error
    if changed not in (True, False):
        raise InternalError(
            f"the pass {name} returned {type(changed).__name__}",
            help="a pass changes the module in place, and returns True if it changed anything",
        )
    return PassReport(name, bool(changed), time.perf_counter() - start)


def _blame(what: str, error: XlaError, help: str = "") -> InternalError:
    return InternalError(f"{what}: {error.message}", error.location, error.help or help)


def users_line(error: BaseException) -> str:
    """Where the first file outside xla_py that an error passed through was at, if any."""
    frames = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("xla_py", "runpy")
    ]
    for code, line in reversed(frames):
        if code.co_filename == frames[0][0].co_filename:
            text = linecache.getline(code.co_filename, line).strip()
            return f"see {code.co_filename}:{line}, in {code.co_name}" + f": {text}" * bool(text)
    return ""


def is_built_in(function: object) -> bool:
    parts: Iterable[object] = function if isinstance(function, RuleSet) else [function]
    return all(str(getattr(part, "__module__", "")).startswith("xla_py.") for part in parts)
