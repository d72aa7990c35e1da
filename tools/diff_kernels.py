"""Shows how the plans and kernels of a few hundred programs differ between two commits.

    python tools/diff_kernels.py HEAD                    # against the working tree
    python tools/diff_kernels.py main HEAD --cpu haswell --also dumps/ --show softmax

A refactor should show none. Nothing is run. Both sides use the working tree's extensions.
"""

import argparse
import difflib
import hashlib
import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
KEPT = ROOT / "build" / "diff_kernels"
"""What each commit made of each program, so that a second run only redoes the working tree."""

STAGES = ("plan", "kernels", "llvm")


def stages_of(text, backend):
    """Names and their numbering carry no meaning, so they are left out."""
    import xla_py

    try:
        lowered = importlib.import_module(f"xla_py.backends.{backend}").lower(
            xla_py.parse_hlo(text)
        )
    except xla_py.XlaError as error:
        return dict.fromkeys(STAGES, f"{type(error).__name__}: {error.message}\n")
    kernels = re.split(r"^(?=kernel )", lowered.kernels(), flags=re.M)
    functions = re.findall(r"^define .*?^}$", lowered.llvm(), re.M | re.S)
    return {
        "plan": re.sub(r"\b([a-z][\w-]*?)(\.\d+)+", r"\1", lowered.buffers()),
        "kernels": _as_set(map(_without_names, kernels)),
        "llvm": _as_set(re.sub(r'@"[^"]+"|@(table|k\d)\w*', "@_", f) for f in functions),
    }


def _without_names(kernel):
    numbers = {}
    kernel = re.sub(
        r"\bi\d+\w*", lambda axis: f"i{numbers.setdefault(axis[0], len(numbers))}", kernel
    )
    return re.sub(r"^kernel .*", "kernel:", kernel).strip()


def _as_set(texts):
    return "\n".join(sorted(set(texts))) + "\n"


def lower_all(backend, folder, *programs):
    """Runs in a process that imports the commit's package."""
    for program in map(Path, programs):
        for stage, text in stages_of(program.read_text(), backend).items():
            Path(folder, f"{program.stem}.{stage}").write_text(text)


def source_of(commit):
    if commit is None:
        return ROOT / "src"
    tree = KEPT / commit
    if not (tree / "src").exists():
        tree.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    for extension in (ROOT / "src").rglob("*.so"):
        shutil.copy(extension, tree / extension.relative_to(ROOT))
    return tree / "src"


def start_lowering(revision, programs, options):
    """The folder that will have the stages, and the process that writes them."""
    command = ["git", "rev-parse", "--verify", f"{revision}^{{commit}}"]
    commit = revision and subprocess.check_output(command, cwd=ROOT, text=True).strip()
    folder = KEPT / (commit or "working") / f"{options.backend}-{options.cpu}"
    if commit is None:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    missing = [path for path in programs if not (folder / f"{path.stem}.{STAGES[-1]}").exists()]
    variables = {
        "PYTHONPATH": f"{source_of(commit)}:{Path(__file__).parent}",
        "XLA_PY_CPU_TARGET": options.cpu,
    }
    code = "import sys, diff_kernels; diff_kernels.lower_all(*sys.argv[1:])"
    command = [sys.executable, "-c", code, options.backend, folder, *missing]
    return folder, subprocess.Popen(command, env=os.environ | variables)


def saved(text):
    path = KEPT / "programs" / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.hlo"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def main():
    from sample_programs import sample_programs

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old")
    parser.add_argument("new", nargs="?", help="the working tree if not given")
    parser.add_argument("--backend", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--cpu", default="native", help="an LLVM CPU name")
    parser.add_argument("--also", type=Path, action="append", default=[], help="a folder of .hlo")
    parser.add_argument("-k", default="", help="only programs whose names have this")
    parser.add_argument("--show", help="print the differences of those whose names have this")
    options = parser.parse_args()

    texts = dict(sample_programs())
    texts |= {str(p): p.read_text() for folder in options.also for p in folder.rglob("*.hlo")}
    programs = {name: saved(text) for name, text in texts.items() if options.k in name}
    sides = [start_lowering(r, programs.values(), options) for r in (options.old, options.new)]
    if any([process.wait() for _, process in sides]):  # noqa: C419, since both must end.
        sys.exit("lowering crashed")

    changed = 0
    for name, path in programs.items():
        pairs = {s: [(f / f"{path.stem}.{s}").read_text() for f, _ in sides] for s in STAGES}
        if stages := [stage for stage, (old, new) in pairs.items() if old != new]:
            changed += 1
            print(f"{name}: {', '.join(stages)}")
            if options.show is not None and options.show in name:
                old, new = (text.splitlines(keepends=True) for text in pairs[stages[0]])
                sys.stdout.writelines(difflib.unified_diff(old, new, "old", "new"))
    print(f"{changed} of {len(programs)} programs changed")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
