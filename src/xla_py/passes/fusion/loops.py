"""Loop fusion: decides which values are stored, and inlines the rest where they are read.

Instructions are visited users first. By an instruction's turn, we know each nest that reads it and
the very indices, so we know how often inlining would compute it.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.decisions import Decision, Option, cheapest
from xla_py.hlo.index import Index, Point
from xla_py.hlo.indexing import VIEWS, Read, is_indexable, reads, reshaped_point, symbolic_lookup
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES, UPDATES, Loops, updated_operands
from xla_py.hlo.module import Module
from xla_py.hlo.ops.internal import Transform
from xla_py.hlo.types import ElementType
from xla_py.machine import Machine, costs
from xla_py.passes.for_machine import for_machine
from xla_py.passes.fusion import strides
from xla_py.passes.fusion.outlining import (
    ALIASES,
    Outliner,
    assemble,
    is_literal,
    rewrite_control_flow,
)
from xla_py.passes.registry import register

_ONLY_INDICES = frozenset((ops.Iota, *VIEWS))


@register("fuse")
@for_machine(Machine)
def fuse(module: Module, machine: Machine) -> bool:
    """Gathers the core ops into fusions, each of them one loop nest."""
    outliner = Outliner()
    return rewrite_control_flow(module, lambda c: _Fuser(c, machine).fused(outliner))


class _Nest:
    """A fusion in the making. It runs at `position`, before any use of its outputs."""

    def __init__(self, leader: Instruction, position: int, machine: Machine) -> None:
        self.loops = Loops(leader)
        self._machine = machine
        self.position = position
        self.outputs: list[Instruction] = []
        self.members: list[Instruction] = []
        self.read: set[Instruction] = set()
        self.size = 0
        self.lookups = 0
        self.arithmetic = 0
        self.transposes = False
        """It is run by tiles, each of which repeats the body many times."""

    @property
    def tile_size(self) -> int:
        """How many places a transform reads for each point that it names."""
        if not isinstance(leader := self.loops.leader, Transform):
            return 1
        return math.prod(leader.operand.dims[d] for d in leader.dimensions)

    def has_room(self) -> bool:
        machine = self._machine
        return self.size < machine.max_nest_size and self.lookups < machine.max_nest_lookups

    def takes_outputs(self) -> bool:
        leader = self.loops.leader
        is_dense = isinstance(leader, ops.Reduce) or not isinstance(leader, (*HEROES, Transform))
        is_full = len(self.outputs) >= self._machine.max_nest_outputs or not self.has_room()
        return is_dense and not is_full and not self.transposes

    def is_turned_by(self, node: ops.Transpose, points: Iterable[Point]) -> bool:
        leader = self.loops.leader
        is_reduction = isinstance(leader, HEROES) and not isinstance(leader, UPDATES)
        if is_reduction and all(isinstance(output, HEROES) for output in self.outputs):
            return False  # These can take any loop as their lanes.
        return strides.turns(node, self.loops, points, self._machine)

    def obstacle_to_view(self, node: ops.Transpose | ops.Slice | ops.Reshape, point: Point) -> str:
        """Why reading through the view would be slower than storing it, if it would."""
        loops, machine = self.loops, self._machine
        if isinstance(node, ops.Transpose):
            if self.arithmetic and self.is_turned_by(node, [point]):
                return "its readers would jump through memory"
            if self._hides_strides() and strides.turns_columns(node, loops, point, machine):
                return "a convolution's vectors would be gathered"
            if strides.is_turned_again(node, loops, point, machine):
                return "it would be turned again and again"
        elif isinstance(node, ops.Slice):
            if strides.is_gathered_again(node, loops, point, machine):
                return "its scattered elements would be gathered again and again"
        elif strides.loses_rows(node, loops, point, machine):
            return "each lane would divide to find its row"
        elif self.transposes and strides.narrows_tiles(node, loops, point, machine):
            return "a transposition's tiles would be a few columns wide"
        return ""

    def _hides_strides(self) -> bool:
        """Whether it is a convolution with more than views fused into its operands. Its lanes were
        chosen as if that were stored."""
        if not isinstance(self.loops.leader, ops.internal.Contract):
            return False
        kinds = set(map(type, self.members))
        return ops.internal.Windows in kinds and (ops.Pad in kinds or self.arithmetic > 0)


Demands = dict[_Nest, dict[Point, None]]


class _Fuser:
    def __init__(self, computation: Computation, machine: Machine) -> None:
        self._computation, self._machine = computation, machine
        self._order = computation.instructions
        self._positions = {node: position for position, node in enumerate(self._order)}
        self._prices = _inlined_prices(self._order, machine)
        self._sources = _private_sources(self._order, machine)
        self._regions = _elementwise_regions(self._order)
        self._demands: dict[Instruction, Demands] = defaultdict(dict)
        self._shares: dict[tuple[Instruction, _Nest], float] = {}
        """The part of a nest's iterations that need a value, as a concatenate's piece is needed."""
        self._stored_by: dict[Instruction, float] = {computation.root: math.inf}
        """When something other than a nest first needs the value in memory."""
        self._nests: list[_Nest] = []
        self._open: dict[Hashable, _Nest] = {}
        self._unfused: set[Instruction] = set()
        self._decisions: dict[Instruction, Decision] = {}
        self._reshaped = functools.cache(reshaped_point)

    def fused(self, outliner: Outliner) -> Computation:
        for node in reversed(self._order):
            self._visit(node)
        fusions = []
        for nest in self._nests:
            members = nest.members[::-1]
            fusion = outliner.outline(members, nest.outputs, nest.read)
            fusion.decisions = tuple(d for member in members for d in member.decisions)
            fusion.decisions += tuple(filter(None, map(self._decisions.get, members)))
            fusions.append((fusion, nest.outputs))
        return assemble(self._computation, fusions, self._unfused)

    def _visit(self, node: Instruction) -> None:
        demands = self._demands.pop(node, {})
        deadline = self._stored_by.get(node)
        if not demands and deadline is None:
            if isinstance(node, ops.Parameter) or node.has_side_effect:
                self._keep(node, self._positions[node])
            return
        first_use = math.inf if deadline is None else deadline
        for nest in demands:
            first_use = min(first_use, nest.position)
        if is_literal(node):
            for nest in demands:
                nest.members.append(node)
            self._keep(node, first_use)
        elif not is_indexable(node):
            if isinstance(node, HEROES):
                self._add_hero(node, first_use)
            else:
                self._keep(node, first_use if isinstance(node, ALIASES) else self._positions[node])
        elif self._should_inline(node, demands, deadline is not None):
            for nest, points in demands.items():
                self._inline(node, nest, points)
            if deadline is not None:
                self._store(node, {}, deadline, deadline)
        else:
            self._store(node, demands, deadline, first_use)

    def _keep(self, node: Instruction, when: float) -> None:
        self._unfused.add(node)
        for operand in node.operands:
            self._require(operand, when)

    def _require(self, node: Instruction, when: float) -> None:
        self._stored_by[node] = min(when, self._stored_by.get(node, when))

    # Inlining

    def _should_inline(self, node: Instruction, demands: Demands, is_stored: bool) -> bool:
        if isinstance(node, ops.internal.Windows):
            return True  # The view is far larger than what it shows.
        if obstacle := self._obstacle(node, demands, is_stored):
            self._decisions[node] = Decision(node.name, Option("stored"), reason=obstacle)
            return False
        if type(node) in _ONLY_INDICES:
            return True
        is_widened = type(node) is ops.Convert and node.element_type is ElementType.F64
        if is_widened and all(isinstance(nest.loops.leader, ops.Scatter) for nest in demands):
            return True  # It converts as it loads, and the narrower operand is the one to store.
        if _picks_matrices(node, self._machine) and all(
            isinstance(nest.loops.leader, ops.internal.Contract) for nest in demands
        ):
            return True  # Only a product's outer loops look an index up.
        return self._is_cheaper_inlined(node, demands)

    def _obstacle(self, node: Instruction, demands: Demands, is_stored: bool) -> str:
        """Why it cannot be inlined whatever that would cost, if there is a reason."""
        machine = self._machine
        if isinstance(node, ops.Copy):
            return "it is a copy"
        if isinstance(node, Transform):
            return "its elements share their work"
        if not all(nest.has_room() for nest in demands):
            return "a nest that reads it is full"
        if type(node) in (ops.Broadcast, ops.Iota):
            return ""
        is_view = type(node) in _ONLY_INDICES
        for nest, points in demands.items():
            if len(points) * (1 if is_view else nest.tile_size) > machine.max_inlined_points:
                return "a nest reads it at too many places"
            depths = [index.depth for point in points for index in point]
            if depths and max(depths) > machine.max_index_depth:
                return "its indices have too many divisions"
        if self._outlives_an_update(node, demands):
            return "its operand is updated in place before it is used"
        if isinstance(node, ops.Transpose | ops.Slice | ops.Reshape):
            for nest, points in demands.items():
                for point in points:
                    if obstacle := nest.obstacle_to_view(node, point):
                        return obstacle
        if is_view:
            return ""
        if is_stored:
            return "it is needed in memory"
        if len(demands) > 1 and self._sources.get(node, 0) > 1:
            return "several large arrays would be kept in its place"
        if any(nest.transposes and nest.arithmetic >= 2 for nest in demands):
            return "a transposition's tiles would repeat its code"
        if (sum(map(len, demands.values())) - 1) * self._prices[node] > machine.max_repeated_code:
            return "too much code would be repeated"
        return ""

    def _is_cheaper_inlined(self, node: Instruction, demands: Demands) -> bool:
        machine, price = self._machine, self._prices[node]
        count = sum(
            costs.evaluations(machine, nest.loops, point)
            * self._shares.get((node, nest), 1)
            * strides.lanes_per_element(node, nest.loops, point, machine)
            for nest, points in demands.items()
            for point in points
        )
        # Beside its readers' own work, one instruction in sixteen goes unnoticed.
        unnoticed = sum(nest.loops.volume for nest in demands) / 16
        stored = node.shape.size * (price + machine.store) + count * machine.load + unnoticed
        inlining = Option("fused", costs.computing_ns(machine, count * price))
        waiting = machine.launch_ns
        if all(isinstance(nest.loops.leader, ops.internal.Contract) for nest in demands):
            is_large = node.shape.nbytes > machine.l2_bytes  # As a dequantised matrix is.
            waiting += is_large * costs.moving_ns(machine, node.shape.nbytes)
        storing = Option("stored", costs.computing_ns(machine, stored) + waiting)
        decision = self._decisions[node] = cheapest(node.name, [inlining, storing])
        return decision.chosen is inlining

    def _outlives_an_update(self, node: Instruction, demands: Demands) -> bool:
        """Whether inlining a small read would force a copy of an array that is updated."""
        if type(node) not in (ops.Slice, ops.DynamicSlice, ops.Gather):
            return False
        array = node.operands[0]
        is_cheap = array.shape.size < max(self._machine.cheap_copy, 4 * node.shape.size)
        if is_cheap or len(array.users) > strides.MAX_SEARCH:
            return False
        last = max((nest.position for nest in demands), default=-1)
        return any(
            array in updated_operands(user) and self._positions[user] <= last
            for user in array.users
        )

    def _inline(self, node: Instruction, nest: _Nest, points: Iterable[Point]) -> None:
        nest.members.append(node)
        if isinstance(node, ops.Transpose):
            nest.transposes |= nest.is_turned_by(node, points)
        elif type(node) not in (*VIEWS, ops.Copy, ops.Pad):
            nest.arithmetic += 1
        share = self._shares.get((node, nest), 1)
        is_peeled = node is nest.loops.leader and _has_long_pieces(node, self._machine)
        for point in points:
            nest.size += 1
            if type(node) is ops.Reshape:
                (operand,) = node.operands
                wanted: Sequence[Read] = [
                    Read(operand, self._reshaped(point, node.dims, operand.dims))
                ]
            else:
                wanted = reads(node, point, _Lookups(self, nest))
            if is_peeled:
                for read in wanted:
                    self._demand(nest, [read], share * read.operand.shape.size / node.shape.size)
            else:
                self._demand(nest, wanted, share)

    def _demand(self, nest: _Nest, wanted: Iterable[Read], share: float = 1) -> None:
        for operand, point, _ in wanted:
            self._demands[operand].setdefault(nest, {})[point] = None
            self._shares[operand, nest] = max(share, self._shares.get((operand, nest), 0))
            nest.read.add(operand)

    # Storing

    def _store(
        self, node: Instruction, demands: Demands, deadline: float | None, first_use: float
    ) -> None:
        if isinstance(node, ops.Reshape):
            self._keep(node, first_use)
            return
        nest = self._first_reader(node, demands, deadline) or self._nest_for(node, first_use)
        nest.outputs.append(node)
        self._inline(node, nest, [nest.loops.point_in(node)])

    def _first_reader(
        self, node: Instruction, demands: Demands, deadline: float | None
    ) -> _Nest | None:
        """The nest that needs the value first, if it reads each element once and can store it."""
        if not demands or isinstance(node, ops.Transpose | ops.Copy | Transform):
            return None
        nest = min(demands, key=lambda nest: nest.position)
        loops = nest.loops
        if (
            (deadline is None or deadline > nest.position)
            and nest.takes_outputs()
            and node.shape.size == loops.volume
            and list(demands[nest]) == [loops.point_in(node)]
            and not self._outlives_an_update(node, {nest: {}})
        ):
            return nest
        return None

    def _nest_for(self, node: Instruction, first_use: float) -> _Nest:
        """A related nest with the same loops that runs before the value is used, or a new one."""
        key: Hashable = None
        if isinstance(node, ops.Reduce):
            key = node.operand.dims, node.dimensions, self._region(node.operand)
        elif isinstance(node, ops.Elementwise):
            key = node.dims, self._region(node)
        nest = self._open.get(key) if key else None
        if nest and nest.position >= first_use and isinstance(node, ops.Reduce):
            self._move_up(nest, self._positions[node])
        if nest is None or nest.position >= first_use or not nest.takes_outputs():
            nest = self._open[key] = _Nest(node, self._positions[node], self._machine)
            self._nests.append(nest)
        return nest

    def _move_up(self, nest: _Nest, position: int) -> None:
        """Runs a nest sooner, if all that it loads is there by then."""
        loaded = nest.read.difference(nest.members)
        if all(self._positions[x] < position or isinstance(x, ops.Parameter) for x in loaded):
            nest.position = position

    def _region(self, node: Instruction) -> Instruction | None:
        is_small = node.shape.size <= self._machine.small_array
        return None if is_small else self._regions.get(node, node)

    def _add_hero(self, hero: Instruction, first_use: float) -> None:
        nest = self._nest_for(hero, first_use)
        nest.outputs.append(hero)
        nest.members.append(hero)
        nest.arithmetic += not isinstance(hero, ops.DynamicUpdateSlice)
        wanted = nest.loops.reads(hero)
        self._demand(nest, wanted)
        nest.loops.write(hero, _Lookups(self, nest))
        arrays = updated_operands(hero)
        for array in arrays:
            self._require(array, nest.position)
        for operand in hero.operands[len(arrays) :] if arrays else ():
            if operand not in nest.read or arrays[0].shape.size <= self._machine.cheap_copy:
                continue
            if is_computed_from(operand, arrays):
                self._require(operand, nest.position)
                self._demands[operand].pop(nest, None)


class _Lookups:
    """Indices that come from data: each is a read of its own."""

    __slots__ = ("_fuser", "_nest")

    def __init__(self, fuser: _Fuser, nest: _Nest) -> None:
        self._fuser, self._nest = fuser, nest

    def __call__(self, array: Instruction, point: Point, low: int, high: int) -> Index:
        self._nest.lookups += not is_literal(array) and bool(array.dims)
        self._fuser._demand(self._nest, [Read(array, point)])
        return symbolic_lookup(array, point, low, high)


def _has_long_pieces(node: Instruction, machine: Machine) -> bool:
    """Whether it is a concatenate whose loops are cut at the seams."""
    return isinstance(node, ops.Concatenate) and all(
        math.prod(piece.dims[node.dimension :]) >= machine.long_run for piece in node.operands
    )


def _gathers_rows(node: ops.Gather, machine: Machine) -> bool:
    ends_in_window = node.offset_dims[-1:] == (node.shape.rank - 1,)
    return ends_in_window and node.slice_sizes[-1] >= machine.min_run


def _picks_matrices(node: Instruction, machine: Machine) -> bool:
    """Whether it gathers long, whole runs of memory."""
    if not isinstance(node, ops.Gather) or node.slice_sizes[1:] != node.operand.dims[1:]:
        return False
    return math.prod(node.slice_sizes) >= 4 * machine.long_run


def is_computed_from(value: Instruction, arrays: tuple[Instruction, ...]) -> bool:
    """Whether inlining could bring a read of the arrays into their own update; a short search."""
    seen = [value]
    for node in seen:
        if node in arrays:
            return True
        if is_indexable(node) and len(seen) < strides.MAX_SEARCH:
            seen += (operand for operand in node.operands if operand not in seen)
    return False


def _inlined_prices(order: list[Instruction], machine: Machine) -> dict[Instruction, float]:
    """For each instruction, the price of one element together with what would be inlined in it."""
    prices: dict[Instruction, float] = {}
    for node in order:
        if not is_indexable(node) or type(node) in (ops.Copy, Transform):
            prices[node] = 1
        elif isinstance(node, ops.Broadcast):  # Its load is shared by a vector or more.
            prices[node] = 0 if node.operand.shape.size * 8 <= node.shape.size else 1
        elif isinstance(node, ops.Gather) and _gathers_rows(node, machine):
            prices[node] = 1 + min(prices[node.operand], machine.store)  # A row shares its index.
        elif isinstance(node, ops.Concatenate | ops.Pad):
            prices[node] = 2  # Which operands repeat shows only when it is their turn.
        else:
            operands = node.operands[:1] if type(node) in VIEWS else set(node.operands)
            # An operand with other users will be stored if it is dearer than that.
            prices[node] = costs.price(machine, node) + sum(
                prices[x] if len(x.users) == 1 else min(prices[x], machine.store) for x in operands
            )
    return prices


def _private_sources(order: list[Instruction], machine: Machine) -> dict[Instruction, int]:
    """For each large array, how many as large are stored only to make it."""
    counts: dict[Instruction, int] = {}
    for node in order:
        if node.shape.is_array and node.shape.nbytes >= machine.l2_bytes:
            if isinstance(node, HEROES):
                counts[node] = 1
            elif isinstance(node, ops.Elementwise | ops.Reshape):
                counts[node] = sum(counts.get(x, 0) for x in node.operands if len(x.users) == 1)
    return counts


def _elementwise_regions(order: list[Instruction]) -> dict[Instruction, Instruction]:
    """Names, by one member, each set of arrays that elementwise ops connect."""
    leaders: dict[Instruction, Instruction] = {}

    def find(node: Instruction) -> Instruction:
        while (leader := leaders.get(node, node)) is not node:
            leaders[node] = node = leaders.get(leader, leader)
        return node

    for node in order:
        if isinstance(node, ops.Elementwise):
            for operand in node.operands:
                if not isinstance(operand, ops.Broadcast):
                    leaders[find(node)] = find(operand)
        elif isinstance(node, ops.Reshape | ops.Pad):  # As splitting a reduction leaves them.
            leaders[find(node)] = find(node.operand)
    return {node: find(node) for node in list(leaders)}
