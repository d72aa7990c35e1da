"""Runs each side on each case, checks it, and reports."""

import json
import os
import sys
import traceback
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import click
from cases import CASES, Unsupported, inputs_of
from reporting import cpu_name, print_report, summarise
from sides import OURS, SIDES
from timing import THREADS, TURNS, Contestant, Job


@contextmanager
def noting_failure(row, side):
    """One side's failure must not cost the others' results."""
    try:
        yield
    except Unsupported as reason:
        row[side] = {"status": "unsupported", "reason": str(reason)}
    except Exception as error:
        traceback.print_exc()
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        row[side] = {"status": "failed", "reason": reason}


def best_of(trials, error_of, tolerance):
    """The fastest trial among those that are right."""
    checked = [
        {"setting": t.setting, "seconds": t.seconds, "error": error_of(t.output), "times": t.times}
        for t in sorted(trials, key=lambda trial: trial.seconds)
    ]
    for trial in checked:
        if trial["error"] <= tolerance:
            return {"status": "ok", **trial, "trials": checked}
    reason = f"its error is {checked[0]['error']:.3g}, and the tolerance {tolerance:g}"
    return {"status": "wrong", "reason": reason, "trials": checked}


def measure_case(case, sides, cache, seconds):
    from checking import checker

    try:
        inputs = inputs_of(case)
        error_of = checker(case, inputs)
    except OSError as error:
        raise click.ClickException(f"cannot get {case.model}: {error}") from error
    row, contestants = dict.fromkeys(sides), {}
    with ExitStack() as processes:
        for side in sides:
            click.echo(f"{case.name}: loading {side}", err=True)
            with noting_failure(row, side):
                job = Job(case, side, cache)
                contestants[side] = Contestant(SIDES[side].module, job, inputs, processes)
        # A shared host's memory bandwidth can halve for seconds, and all sides should meet that.
        for _, (side, contestant) in product(range(TURNS), contestants.items()):
            if not row[side]:
                with noting_failure(row, side):
                    contestant.take_turn(seconds / TURNS)
    for side in sides:
        if not row[side]:
            trials, notes = contestants[side].trials, contestants[side].notes
            row[side] = best_of(trials, error_of, case.tolerance) | {"notes": notes}
        outcome = row[side].get("reason") or "{seconds:.4f} s, error {error:.2g}".format(
            **row[side]
        )
        click.echo(f"{case.name} on {side}: {outcome}", err=True)
    return row


def notes_of(results):
    """Each once, with the cases that it concerns."""
    cases = {}
    for case, row in results.items():
        for side, result in row.items():
            for note in filter(None, [result.get("reason"), *result.get("notes", ())]):
                cases.setdefault((side, note), []).append(case)
    return [f"{side}, on {', '.join(names)}: {note}" for (side, note), names in cases.items()]


@click.command()
@click.option(
    "--model",
    "models",
    type=click.Choice([case.name for case in CASES]),
    multiple=True,
    help="Only this model. May be repeated.",
)
@click.option(
    "--peer",
    "peers",
    type=click.Choice(list(SIDES)),
    multiple=True,
    help="Only this peer, beside xla_py. May be repeated.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=2.0,
    show_default=True,
    help="How long to time each side on each model.",
)
@click.option(
    "--cache",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The folder for downloads, exports and compiled code.",
)
@click.option("--json", "output", type=click.File("w", lazy=False), help="Write the results here.")
def compare(models, peers, seconds, cache, output):
    """Time pretrained models on xla_py and on other runtimes, and check every output."""
    os.environ["HF_HUB_CACHE"] = str(cache / "hub")
    os.environ["XLA_PY_CACHE_DIR"] = str(cache / OURS)
    missing = {name: SIDES[name].missing() for name in SIDES if name in (OURS, *(peers or SIDES))}
    if needed := missing[OURS] + SIDES["torch"].missing():
        raise click.ClickException(f"{', '.join(needed)} not installed: run `make compare`")
    sides = [name for name in missing if not missing[name]]
    cases = [case for case in CASES if not models or case.name in models]
    results = {case.name: measure_case(case, sides, cache, seconds) for case in cases}
    skipped = [f"{name} is skipped: {', '.join(m)} not found" for name, m in missing.items() if m]
    report = {
        "cpu": cpu_name(),
        "threads": THREADS,
        "versions": {k: v for side in sides for k, v in SIDES[side].versions().items()},
        "sides": sides,
        "results": results,
        "ratios": summarise(results),
        "notes": skipped + notes_of(results),
    }
    print_report(report)
    if output:
        json.dump(report, output, indent=1)
    statuses = {result["status"] for row in results.values() for result in row.values()}
    sys.exit(1 if statuses & {"wrong", "failed"} else 0)
