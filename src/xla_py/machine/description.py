"""The numbers behind every decision that depends on hardware. A backend's subclass adds its own."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Machine:
    """The defaults are a Zen 5's. Other sizes and prices change speed, and the order of sums."""

    # Arithmetic

    vector_bytes: int = 64
    registers: int = 32
    """Vector registers."""
    has_cheap_masks: bool = False
    has_bf16_dot: bool = False
    """One instruction multiplies two pairs of bf16 and adds them to an f32."""
    has_s16_dot: bool = False
    """The same for s16, and an s32."""
    has_int8_dot: bool = False
    """The same for four u8 and four s8."""
    prefetched_cache: int = 2
    """The level that a prefetch fills. Intel's first has few places for lines on their way."""
    has_permute: bool = False
    """One instruction picks each lane from a register, by an index in another."""
    has_scaling: bool = False
    """One instruction multiplies by a power of two, whose exponent is a float."""
    instructions_per_ns: float = 3.5
    """Simple vector instructions, on one core, in loops that also wait for their loads."""

    # Cores

    cores: int = 8
    """Work is cut up for so many. Never the number of threads, which must change no result."""
    spans_processes: bool = False
    """Whether some of the devices that run the program are in other processes."""
    launch_ns: float = 18
    """Starting one more loop nest, and waiting for its stores."""
    fork_ns: float = 2000
    """Waking other cores, and moving the data to them."""
    block_ns: float = 100
    """Handing one more block to a core that is awake."""
    split_margin: float = 0.9
    """A batched loop is split into parts if that leaves at most this share of its time,"""
    split_extra_work: float = 1.5
    """if it then takes one core at most so many times as long,"""
    split_bytes: int = 64 << 20
    """and needs about so much more scratch memory at most."""
    split_minority: int = 16
    """A dimension that fewer than one in so many of its values have is not worth pricing."""
    late_core_share: float = 0.06
    """Of one part's time: how long the others wait for the core that ends last."""

    # Memory

    l1_bytes: int = 48 << 10
    l2_bytes: int = 1 << 20
    l3_bytes: int = 32 << 20
    cache_bytes_per_ns: float = 40
    memory_bytes_per_ns: float = 20
    """Both for one core."""

    # Prices, in simple vector instructions

    load: float = 1.25
    store: float = 2.5
    """Both through the caches, with the address."""
    division: float = 4
    square_root: float = 5
    math_function: float = 18
    library_element: float = 50
    """For each element of a sort, an FFT or a small factorisation."""
    lookup: float = 3
    """Clamping an index that comes from data, and forming its address."""
    gather_per_lane: float = 2.5
    transposition: float = 8
    """Loading a vector, turning it among its neighbours and storing it."""
    scalar_penalty: float = 8
    """How much dearer an element is when it does not share a vector with its neighbours."""
    max_hoisted_trips: float = float("inf")
    """A value that an inner loop does not change is computed once for up to so many trips."""
    min_gather_lanes: int = 16
    """With fewer, the gather instruction is slower than a load for each lane."""
    register_array_bytes: int = 0
    """The largest array worth keeping in registers from one trip of a loop to the next."""
    piecewise_bytes: int = 0
    """In an array this small, part of a vector is moved in whole pieces and not under a mask."""
    max_shuffled_stride: int = 8
    """Up to this stride, a wide load and a shuffle beat a gather."""

    # Fusion. These bound the work of the passes, and the size of the functions that LLVM sees.

    max_nest_size: int = 500
    max_nest_outputs: int = 12
    max_nest_lookups: int = 24
    max_inlined_points: int = 16
    """The most indices at which one nest computes one value."""
    max_index_depth: int = 4
    """Of divisions within divisions."""
    max_repeated_code: int = 80
    min_waiting_bytes: int = 32 << 10
    """Smaller arrays pass a checkpoint's barrier freely."""
    min_repeated_instructions: int = 100
    """Layers are compiled as one if that spares so many."""
    max_seam_share: float = 0.02
    """Of a layer's time: what storing all that passes between layers may take. Most is anyway."""
    max_kernel_fusions: int = 24
    max_kernel_arrays: int = 256
    """LLVM allocates registers in time quadratic in the pointers that a kernel holds."""
    min_sorted_row_bytes: int = 256
    """A scatter's shorter rows miss the cache for less time than it takes to sort them."""
    small_array: int = 512
    """Arrays of up to so many elements share a loop even if they have nothing else in common."""
    cheap_copy: int = 64
    """Up to so many elements, copying an array costs less than the kernel that would avoid it."""
    costly_move_bytes: int = 8192
    """To avoid copying this much on each trip, a loop's code may be doubled."""
    min_lodger_bytes: float = float("inf")
    """A temporary array this large may live in the memory of a result that is written later."""
    overlapped_steps: int = 0
    """Steps this near may run side by side, unless one reuses the other's bytes of the arena."""
    max_overlapped_bytes: int = 0
    """A step on a larger array fills the machine by itself, so its bytes are reused at once."""
    min_split_convolution: int = 1 << 20
    """With fewer multiplications, compiling more kernels costs more than skipping holes saves."""
    max_split_dilation: int = 4
    """A convolution is split into a kernel for each phase of its holes."""

    # What a block should hold, in iterations; see `passes/fusion/blocking.py`.

    tile_rows: int = 16
    """Rows that are taken together: by a register tile, a transposition, or short row sums."""
    min_run: int = 64
    """Consecutive elements that fill an unrolled vector loop."""
    long_run: int = 1024
    """A page of f32, after which the prefetchers start again anyway."""

    # Loops, in kernel expressions

    tiny_extent: int = 4
    """A loop this short is better unrolled than run."""
    max_unrolled_code: int = 2000
    spare_peeled_code: int = 48
    """Peeling may always add this much."""
    min_peeling_gain: int = 1024
    min_bordered_run: float = float("inf")
    """With so many elements for each pixel, an image's padding is a branch; see `borders.py`."""
    few_conditions: int = 6
    """With more, a nest is a long concatenation, which is always halved."""

    max_fft_product: int = 32
    """Up to this length, an FFT is faster as a product with its matrix."""

    # Products

    rows_per_matrix_load: int = 16
    """Multiplying so many rows by a matrix takes as long as fetching the matrix."""
    sharing_rows: int = 1
    """So many rows of a product share each vector that is computed for its other operand."""
    few_product_rows: int = 32
    """With more on each trip of a loop, a product gains little from taking all trips at once."""
    min_spared_multiplications: int = 1 << 21
    """Sparing fewer does not repay the further kernels."""
    spared_pass: float = 24
    """Gathering an element of a product, in place of so many multiplications."""
    min_one_hot_side: int = 32
    """With fewer classes or fewer rows, multiplying by the zeros is as fast as indexing."""
    min_mirrored_side: int = 64
    """A smaller block of a symmetric product would spend on packing what it spares."""
    min_striped_bytes: tuple[int, int] = (16 << 20, 1 << 30)
    """A product of this size is made in stripes, if it dwarfs its operands: with a batch, and
    without one, where cores must share each stripe and it costs more time."""
    stripe_rows: int = 128
    max_repeated_depth: int = 128
    """Computing a sum of so many products again takes about as long as storing and loading it."""

    # Sums

    column_run: int = 256
    """A running total takes about so many terms, and at most twice as many, or it would drift."""
    row_run: int = 8192
    """The same for a row, which is summed across some tens of lanes."""
    f64_run: int = 1 << 16
    """For a scatter in f64, where more precision is dear. It is still good to 11 digits."""
    routing_ns: float = 3
    """Finding out whether one update of a scatter goes to a crowded row."""

    @property
    def lanes(self) -> int:
        """Of 32 bits."""
        return self.vector_bytes // 4

    @property
    def uncached_bytes(self) -> int:
        """An array this large comes from memory each time, since other data needs cache too."""
        return self.l3_bytes * 3 // 4

    @property
    def slab_bytes(self) -> int:
        """The most that a block of an array between two fusions should take: half of the second
        cache, or a quarter of a core's share of the third, which at least eight cores share."""
        return max(self.l2_bytes // 2, self.l3_bytes // max(self.cores, 8) // 4)

    @property
    def shared_blocks(self) -> int:
        """Two for each core, and more for a few, so that a late one holds the others up less."""
        return max(2 * self.cores, 16)

    @property
    def block_bytes(self) -> int:
        """What a fusion should touch in a block, for the next to find it in the first cache."""
        return self.l1_bytes // 2
