"""Where a module's time goes, and how near each kernel is to this machine's limits."""

from __future__ import annotations

import functools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xla_py.backends import lookup
from xla_py.backends.callbacks import stand_in_for_callbacks
from xla_py.backends.compiling import compile_in_place
from xla_py.backends.cpu import current_cpu
from xla_py.backends.cpu.profiling.probed import Probed
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import loops_of
from xla_py.hlo.metadata import Origins
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Blocks, Contract, Parts
from xla_py.hlo.parser import parse_hlo
from xla_py.hlo.sources import private_module
from xla_py.hlo.types import ElementType
from xla_py.passes import Pass
from xla_py.passes.fusion.accesses import least_bytes
from xla_py.passes.planning.explaining import describe, estimated_ns
from xla_py.passes.stages import announce
from xla_py.runtime import get_num_threads

_LARGEST_PROBE_BYTES = 1 << 29


@dataclass
class KernelProfile:
    """Times, bytes and FLOPs are for one run of the module, however many launches that makes."""

    name: str
    source: str
    launches: float
    seconds: float
    estimated_seconds: float | None
    """By the cost model that planned it. A custom call has none."""
    bytes: float
    flops: float
    share_of_limit: float
    """The time that its bytes or its FLOPs take at this machine's best, over its own."""
    parts: list[tuple[str, float]] = field(default_factory=list)
    """Each of its fusions, with its share of the kernel's time."""


@dataclass
class Limits:
    """This machine's best, measured as the kernels come to need it."""

    threads: int
    bytes_per_second: dict[int, float] = field(default_factory=dict)
    """By the bytes that a launch touches, rounded up to a power of two."""
    flops_per_second: float | None = None
    """In f32."""

    def least_seconds(self, nbytes: int, flops: int, type: ElementType | None) -> float:
        size = min(1 << max(12, nbytes.bit_length()), _LARGEST_PROBE_BYTES)
        self.bytes_per_second[size] = _bandwidth(size, self.threads)
        moving = nbytes / self.bytes_per_second[size]
        if not flops:
            return moving
        self.flops_per_second = _peak_flops(self.threads)
        return max(moving, flops / self.flops_per_second * (2 if type is ElementType.F64 else 1))


@dataclass
class Profile:
    seconds: float
    kernels: list[KernelProfile]
    trace: dict[str, Any]
    """One run, in the Chrome trace format, which Perfetto opens."""
    limits: Limits

    @property
    def total(self) -> KernelProfile:
        """All the kernels together. It lacks the time that a run spends between them."""
        kernels = self.kernels
        seconds = sum(k.seconds for k in kernels)
        estimates = [k.estimated_seconds for k in kernels if k.estimated_seconds is not None]
        return KernelProfile(
            name="total",
            source="",
            launches=sum(k.launches for k in kernels),
            seconds=seconds,
            estimated_seconds=sum(estimates) if len(estimates) == len(kernels) else None,
            bytes=sum(k.bytes for k in kernels),
            flops=sum(k.flops for k in kernels),
            share_of_limit=sum(k.share_of_limit * k.seconds for k in kernels) / (seconds or 1),
        )


@dataclass
class Timing:
    """What one run takes, on average."""

    module: Module
    """As compiled: the instructions below are its own."""
    seconds: float
    kernels: dict[Instruction, float]
    """The seconds of each kernel and custom call that ran."""
    launches: dict[Instruction, float]
    shares: dict[Instruction, dict[Instruction, float]]
    """How a kernel's time divides among its fusions."""
    trace: dict[str, Any]

    def attributed_to(self, module: Module) -> dict[Instruction, float]:
        """Seconds by instruction, for the compiled module or for any earlier stage of it.

        There, a fusion's time goes to the instruction that it ends in. A loop, branch or call has
        the sum of what is inside it.
        """
        pieces = {node: seconds for node, seconds in self.kernels.items() if not self.shares[node]}
        for kernel, shares in self.shares.items():
            pieces |= {fusion: share * self.kernels[kernel] for fusion, share in shares.items()}
        computations = module.computations
        found = self.kernels | pieces if module is self.module else _by_origin(pieces, computations)
        callers = Counter(callee for c in computations for node in c for callee in node.callees)
        totals: dict[Computation, float] = {}
        for computation in computations:
            for node in computation:
                inside = sum(totals[callee] / callers[callee] for callee in node.callees)
                if inside and node not in self.kernels:
                    found[node] = found.get(node, 0) + inside
            totals[computation] = sum(found.get(node, 0) for node in computation)
        return found


def _by_origin(
    pieces: dict[Instruction, float], computations: Sequence[Computation]
) -> dict[Instruction, float]:
    """Passes hand an instruction's place in the text on to whatever they make of it."""
    nodes = [node for c in computations for node in c if node.location]
    by_place = {node.location: node for node in nodes}
    by_name = {(node.location, node.name): node for node in nodes}
    found: dict[Instruction, float] = {}
    for piece, seconds in pieces.items():
        if node := by_name.get((piece.location, piece.name)) or by_place.get(piece.location):
            found[node] = found.get(node, 0) + seconds
    return found


def measure(
    module: Module | str,
    arguments: Sequence[Any],
    seconds: float = 0.5,
    pipeline: Sequence[Pass | str] | None = None,
) -> Timing:
    """Compiles the module for the CPU with timers, and runs it for about so long.

    On several devices, the figures are their average. A Python callback of JAX's gives zeros.
    """
    module = private_module(module)
    stand_in_for_callbacks(module, with_zeros=True)
    probed = Probed(module, arguments, pipeline)
    module, probes = probed.module, probed.probes
    module.name_uniquely()
    announce("running")
    probed.run()
    probed.clear()
    runs, elapsed = _repeat(probed.run, seconds)
    totals = (probes.totals() / (runs * probed.devices)).tolist()
    tick = probed.busy_seconds(elapsed) / runs / totals[0][0]  # Probe 0 is the entry function.

    # These are sums, since a loop may hold two copies of its body.
    kernels: dict[Instruction, float] = defaultdict(float)
    launches: dict[Instruction, float] = defaultdict(float)
    parts: dict[Instruction, dict[Instruction, float]] = defaultdict(lambda: defaultdict(float))
    within: dict[Instruction, Instruction] = {}
    for (node, kernel, outer), (ticks, calls) in list(zip(probes.probes, totals, strict=True))[1:]:
        if kernel is not None:
            parts[kernel][node] += ticks
        elif calls:
            kernels[node] += ticks * tick
            launches[node] += calls
            within |= {node: outer} if outer else {}
    for node, outer in within.items():  # Parts ran side by side, so each second counts for less.
        kernels[node] *= kernels[outer] / (parts[outer][outer] * tick)
    kernels = {node: taken for node, taken in kernels.items() if not isinstance(node, Parts)}
    shares = {kernel: _fractions(parts[kernel]) for kernel in kernels}
    probed.clear()
    probed.run()
    return Timing(module, elapsed / runs, kernels, launches, shares, _trace(probed, tick))


def _fractions(amounts: dict[Instruction, float]) -> dict[Instruction, float]:
    total = sum(amounts.values()) or 1
    return {node: amount / total for node, amount in amounts.items()}


def profile(module: Module | str, arguments: Sequence[Any], seconds: float = 0.5) -> Profile:
    """As `measure`, and compares each kernel with what this machine can do."""
    timing = measure(module, arguments, seconds)
    origins, limits = Origins(timing.module), Limits(get_num_threads())
    kernels = [_kernel_profile(n, timing, origins.source(n), limits) for n in timing.kernels]
    return Profile(timing.seconds, kernels, timing.trace, limits)


def _repeat(call: Callable[[], object], seconds: float) -> tuple[int, float]:
    runs, start = 0, time.perf_counter()
    while not runs or time.perf_counter() - start < seconds:
        call()
        runs += 1
    return runs, time.perf_counter() - start


def _kernel_profile(
    node: Instruction, timing: Timing, source: str, limits: Limits
) -> KernelProfile:
    launches, seconds = timing.launches[node], timing.kernels[node]
    nbytes, flops, type = node.shape.nbytes + sum(x.shape.nbytes for x in node.operands), 0, None
    estimate = None
    if isinstance(node, Blocks):
        estimate = estimated_ns(node, current_cpu(), get_num_threads()) * launches / 1e9
        nbytes, flops = least_bytes(node), sum(map(_flops, node.fusions))
        type = next(node.shape.leaves())[1].element_type
    name = node.custom_call_target if isinstance(node, ops.CustomCall) else node.name
    share = limits.least_seconds(nbytes, flops, type) * launches / seconds
    parts = [(describe(fusion), part) for fusion, part in timing.shares[node].items()]
    return KernelProfile(
        name, source, launches, seconds, estimate, nbytes * launches, flops * launches, share, parts
    )


def _flops(fusion: ops.Fusion) -> int:
    """A multiply-add is two; any other arithmetic op, even `exp`, is one."""
    volume = loops_of(fusion.calls).volume
    return sum(
        2 * volume if isinstance(node, Contract) else min(volume, node.shape.size)
        for node in fusion.calls
        if isinstance(node, ops.Elementwise | Contract)
    ) + volume * sum(isinstance(node, ops.Reduce | ops.Scatter) for node in fusion.calls)


def _best_seconds(text: str, *shapes: tuple[int, ...]) -> float:
    executable = compile_in_place(parse_hlo(text), lookup("cpu"), text=text)
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    rounds = (_repeat(lambda: executable(*arrays), 0.005) for _ in range(6))
    return min(seconds / runs for runs, seconds in rounds)


@functools.cache
def _bandwidth(nbytes: int, threads: int) -> float:
    """Bytes a second, reading two arrays and writing a third that together have this size.

    `threads` is the pool's size, so that a change of it measures afresh.
    """
    size = nbytes // 12
    lines = [f"x{i} = f32[{size}] parameter({i})" for i in range(2)] + [
        f"y = f32[{size}] add(x0, x1)"
    ]
    return 12 * size / _best_seconds("\n".join(lines), (size,), (size,))


@functools.cache
def _peak_flops(threads: int) -> float:
    """In f32, on a matrix product that runs from cache."""
    dims = 768 * threads, 128, 64
    m, k, n = dims
    text = f"""
        x = f32[{m},{k}] parameter(0)
        y = f32[{k},{n}] parameter(1)
        z = f32[{m},{n}] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"""
    return 2 * math.prod(dims) / _best_seconds(text, (m, k), (k, n))


def _trace(probed: Probed, tick: float) -> dict[str, Any]:
    events, threads = list(probed.probes.events()), len(probed.probes.log) // probed.devices
    origin = min(event.start for event in events)
    return {
        "traceEvents": [
            {
                "name": probe.node.name,
                "ph": "X",
                "pid": worker // threads,
                "tid": worker % threads,
                "ts": (start - origin) * tick * 1e6,
                "dur": (end - start) * tick * 1e6,
                "args": {"shape": str(probe.node.shape)},
            }
            for probe, worker, start, end in events
        ]
    }
