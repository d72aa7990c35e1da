"""Modules, and ways to run them apart, that several of these tests share."""

import os
import re
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import xla_py

LESS = """
less {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT less = pred[] compare(a, b), direction=LT
}
"""


def adder(type="f32"):
    return f"""
    adder {{
      a = {type}[] parameter(0)
      b = {type}[] parameter(1)
      ROOT c = {type}[] add(a, b)
    }}
    """


def plus(number, size=3):
    return f"""
    x = f32[{size}] parameter(0)
    number = f32[] constant({number})
    numbers = f32[{size}] broadcast(number), dimensions={{}}
    ROOT y = f32[{size}] add(x, numbers)"""


def loop(shape, step, name="main", callees=""):
    """A computation of (n, x) that repeats `step`, from x to y, until a count by twos meets n.
    So it is endless if n is odd."""
    state = f"(u32[], u32[], {shape})"
    unpack = f"""
      state = {state} parameter(0)
      i = u32[] get-tuple-element(state), index=0
      n = u32[] get-tuple-element(state), index=1"""
    return f"""{callees}
    {name}_more {{ {unpack}
      ROOT more = pred[] compare(i, n), direction=NE
    }}
    {name}_step {{ {unpack}
      x = {shape} get-tuple-element(state), index=2
      two = u32[] constant(2)
      next = u32[] add(i, two)
      {step}
      ROOT after = {state} tuple(next, n, y)
    }}
    {"ENTRY" if name == "main" else ""} {name} {{
      n = u32[] parameter(0)
      x = {shape} parameter(1)
      zero = u32[] constant(0)
      start = {state} tuple(zero, n, x)
      end = {state} while(start), condition={name}_more, body={name}_step
      ROOT y = {shape} get-tuple-element(end), index=2
    }}"""


def uses_the_pool(text):
    decisions = xla_py.backends.cpu.lower(xla_py.parse_hlo(text)).decisions()
    return bool(re.search(r"rows: \d+ blocks|batch: in parts", decisions))


def fork(work):
    """Starts `work` in a child, which a deadlock kills."""
    if child := os.fork():
        return child
    status = 1
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def run_python(script):
    """In a new process, which has imported nothing yet."""
    command = [sys.executable, "-c", script]
    here = Path(__file__).parent
    done = subprocess.run(command, cwd=here, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
