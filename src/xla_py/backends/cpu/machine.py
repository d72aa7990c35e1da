"""What the compiler knows of a CPU."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
from dataclasses import dataclass, replace
from pathlib import Path

from xla_py.backends.cpu.target import Target
from xla_py.errors import ArgumentError
from xla_py.hlo.instruction import Instruction
from xla_py.machine import Machine

_CACHE_LIST = Path("/sys/devices/system/cpu/cpu0/cache")
"""Linux's, for its first core, which is the same in every process."""
_MAX_CORES = 64
"""Each gets two blocks, which is one for each of twice as many."""


@dataclass(frozen=True, kw_only=True)
class Cpu(Machine):
    target: Target

    sharing_rows: int = 8
    piecewise_bytes: int = 256
    register_array_bytes: int = 256
    min_bordered_run: float = 32
    min_lodger_bytes: float = 64 << 10

    chains: int = 8
    """Independent additions that keep two pipelines of latency four busy."""

    # The prefetchers

    followed_rows: int = 32
    """They follow so many rows of a matrix at once."""
    far_row_bytes: int = 1024
    """Rows this far apart are each a stream of their own."""
    prefetch_lead_bytes: int = 8192
    """A core reads about this much while it waits for memory a few times over."""
    window_lead_lines: int = 256
    """A scatter prefetches so many lines ahead: its updates are brief, and each may miss."""
    window_lines: int = 32
    """They follow the rest of a longer window by themselves."""
    band_rows: int = 8
    """A few rows' product takes so many of its matrix at once: more would collide in the cache."""
    outruns_prefetches: bool = False
    """Whether they fetch rows that are only multiplied and added sooner than instructions do."""

    # Prices, in simple vector instructions

    index_division: float = 6
    loop_entry: float = 2
    stalled_load: float = 20
    """Waiting for an earlier store to reach the cache."""
    packing: float = 3
    """Copying a vector into a panel."""
    lane_sum: float = 4
    """Adding up a vector's lanes, when several vectors share the shuffles."""
    narrow_tile_factors: tuple[float, ...] = (1.25, 1.05)
    """For a register tile one vector wide, or two: it loads more scalars for each multiply-add."""
    narrow_panel_factors: tuple[float, ...] = (1, 1.03, 1.1)
    """For a whole panel's width, three quarters of it, and half."""
    row_dot_factors: tuple[float, float] = (1.15, 1.4)
    """For a product with its lanes along the sum, whose tile loads both operands as vectors:
    usually, and if those loads straddle lines of the second cache."""
    conflict_factor: float = 1.3
    """For a product that reads, unpacked, rows which evict one another from the first cache."""

    # Products

    panel_bytes: int = 256
    """The width of a packed panel: four cache lines, and a register tile's width with AVX-512."""
    packing_uses: int = 12
    """From this many uses, an operand repays copying, whether into panels or into pairs."""
    min_pair_depth: int = 8
    """A shorter sum does not repay making pairs."""
    max_tile_rows: int = 12
    """Each row of a register tile needs a pointer, in a general register."""
    prefetched_row_bytes: int = 1536
    """Up to this over a vector's bytes, rows multiply a matrix as fast as it is prefetched."""
    max_prefetched_rows: int = 64
    """The same for a matrix that comes from memory, which is slower to pack too."""

    max_banded_rows: int = 16
    """Up to so many rows multiply a wide matrix a band at a time; see `bands.py`."""
    min_banded_bytes: int = 1 << 18
    """A smaller matrix is likely in a cache, and spans few pages."""
    min_banded_depth: int = 128
    """A matrix with fewer rows is one band already."""
    band_row_bytes: int = 8192
    """Memory delivers runs of this length at nearly its full rate."""
    band_total_bytes: int = 64 << 10
    """A strip's totals are updated for each band, while the matrix flows through the cache."""
    winograd_transform: float = 2.5
    """Transforming a vector, storing it and loading it again, in multiply-adds: so many
    for each row of a tile."""
    winograd_margin: float = 1.25
    """It rounds more and takes longer to compile, so it must be this much faster."""
    winograd_overhead: float = 3e5
    """Its further kernels and its test for NaN, in multiply-adds."""
    winograd_filter_bytes: int = 3 << 20
    """A transformed filter up to this size is read again for each block of tiles."""
    max_word_parts: int = 16
    """Two-bit numbers in a word of 32 bits."""

    keeps_weights: bool = False
    """Arguments never change, and the host keeps what is packed from them; see `weights.py`."""
    min_weight_bytes: int = 32 << 10
    weight_uses: int = 4
    """So many calls share the packing of a weight that is kept, when a plan is priced."""

    # Where the product at hand stands

    weights: frozenset[Instruction] = frozenset()
    """The inputs of its module whose packing may be kept."""
    keeps_arguments: bool = False
    """Whether all that its module is given stays in the caches from call to call."""
    trips: int = 1
    """How many trips of its loop share the packing of an operand that they do not change."""

    # Schedules. Sizes of code are in kernel expressions.

    max_shuffled_lanes: int = 16
    """Longer shuffles, of bytes and halves, are slow to run, and LLVM is slow to compile them."""
    max_lanes: int = 64
    """A mask has one bit for each, in a 64-bit register."""
    long_body: int = 12
    """From here, a body waits for its own results unless several vectors are in flight."""
    large_body: int = 24
    """From here, a second copy of the body for the tail is not worth compiling."""
    short_body: int = 8
    """Up to here, a reduction's time goes to its totals rather than to its inputs."""
    max_interleaved_code: int = 900
    max_transposed_code: int = 16
    """The body is copied once for each row of a tile."""
    reduction_code: int = 96
    """Roughly what unrolling may grow the body of a reduction to."""
    many_steps: int = 4096
    """A reduction with so many repays unrolling past that."""
    short_sum: int = 32
    """With so few terms the stores take the time, and they should follow memory."""

    min_routine_work: int = 1024
    """So many multiply-adds of vectors hide the call of a routine; see `routines.py`."""
    max_prefetching_routine_rows: int = 8
    """With more, its pitches and pointers would not fit the general registers."""

    # Collectives between processes. To overestimate them only keeps their arrays for longer.

    network_ns: float = 200_000
    network_bytes_per_ns: float = 0.25
    hand_over_ns: float = 50_000
    """Having another thread do one. With less work to do meanwhile, the caller does it."""

    # The entry function

    wave_reach: int = 3
    """A kernel may run so many forks sooner, to be beside another; see `waves.py`."""
    min_wave_member_bytes: int = 32 << 10
    max_steps: int = 200
    """In one function. LLVM takes more than linear time in a function's size."""
    inline_constant_bytes: int = 64
    """Larger constants would only slow LLVM down, so the host holds them."""
    move_block_bytes: int = 1 << 16
    """A core takes about as long as a fork to copy this."""
    piece_characters: tuple[int, int] = (4000, 20_000)
    """Of the first piece of text that goes to LLVM, to get the threads started, and of the last.
    Each piece costs as much as 2,000 more."""

    @property
    def prefetched_bytes(self) -> int:
        """A matrix of this size does not stay in the second cache."""
        return 2 * self.l2_bytes

    def __hash__(self) -> int:
        """Every compile looks it up, and there are a hundred fields."""
        return hash((self.target.cpu, self.cores))

    @property
    def wave_bytes(self) -> int:
        """Kernels that touch more between them would push one another's data out of the caches."""
        return 4 * self.cores * self.l2_bytes

    @property
    def streamed_rows(self) -> int:
        """How many rows from memory to sum at once: a kernel has other streams too."""
        return max(2, self.followed_rows // 2)

    @property
    def panel_depth(self) -> int:
        """How many rows of a panel are summed at once: they must stay in the second cache."""
        return max(8, min(4 * self.column_run, self.l2_bytes // 2 // self.panel_bytes))

    @property
    def evicting_bytes(self) -> int:
        """A kernel that touches this much has pushed its first results out of every cache."""
        return self.l3_bytes * 3 // 2

    @property
    def streamed_result_bytes(self) -> int:
        """There, a result of this size is a good part of the traffic, and may skip the caches."""
        return self.l3_bytes // 8


def current_cpu() -> Cpu:
    """This machine, or the lesser one of `XLA_PY_CPU_TARGET`."""
    return _runnable(os.environ.get("XLA_PY_CPU_TARGET") or "native")


@functools.cache
def _runnable(name: str) -> Cpu:
    try:
        cpu = cpu_named(name)
        cpu.target.check_runnable()
    except ArgumentError as error:
        raise ArgumentError(f"XLA_PY_CPU_TARGET: {error.message}", help=error.help) from None
    return cpu


def cpu_named(name: str, architecture: str | None = None) -> Cpu:
    """`name` is "native" or an LLVM CPU name, which is given typical caches."""
    target = Target.named(name, architecture)
    if target.architecture != "x86_64":
        cpu = Cpu(target=target, vector_bytes=16)
    elif "avx512bw" in target.extensions:
        # Intel's bf16 instruction is no faster than converting and multiplying in f32.
        bf16 = target.cpu.startswith("znver") and "avx512bf16" in target.extensions
        cpu = Cpu(target=target, has_cheap_masks=True, has_bf16_dot=bf16, has_s16_dot=True)
        cpu = replace(cpu, has_scaling=True)
    else:
        vector_bytes = 32 if "avx2" in target.extensions else 16
        cpu = Cpu(target=target, vector_bytes=vector_bytes, registers=16, has_s16_dot=True)
    cpu = replace(cpu, has_int8_dot=bool({"avx512vnni", "avxvnni"}.intersection(target.extensions)))
    cpu = replace(cpu, has_permute="avx2" in target.extensions)
    if target.cpu.startswith("znver"):
        cpu = replace(cpu, prefetched_cache=1, outruns_prefetches=True)
    if name != "native":
        return cpu
    # All of the hardware's, so that an affinity mask or a quota changes no result either.
    return with_cores(with_listed_caches(cpu, _CACHE_LIST), os.cpu_count() or 1)


def with_cores(cpu: Cpu, count: int) -> Cpu:
    """Planning for a power of two cuts arrays evenly."""
    return replace(cpu, cores=min(max(1 << count.bit_length() - 1, 2), _MAX_CORES))


def with_listed_caches(cpu: Cpu, folder: Path) -> Cpu:
    """A cache that a sandbox hides, or that firmware describes in part, keeps its typical size."""
    sizes = {}
    for entry in (folder / name for name in glob.glob("index*", root_dir=folder)):
        with contextlib.suppress(OSError, ValueError):
            if (entry / "type").read_text().strip() != "Instruction":
                kibibytes = int((entry / "size").read_text().strip().removesuffix("K"))
                sizes[int((entry / "level").read_text())] = kibibytes << 10
    return replace(
        cpu,
        l1_bytes=sizes.get(1) or cpu.l1_bytes,
        l2_bytes=sizes.get(2) or cpu.l2_bytes,
        # A larger one is shared among dozens of cores, which other programs are using.
        l3_bytes=min(sizes.get(3) or cpu.l3_bytes, cpu.l3_bytes),
    )
