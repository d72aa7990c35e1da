"""Finds the parts of a computation that repeat.

Two products that look alike are taken for the same one in successive layers. Matching their
operands and users, and theirs in turn, gives each instruction its successor, in the gradient and
the optimiser too.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import product

from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.indexing import is_indexable
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.iteration import HEROES
from xla_py.hlo.ops.internal import Contract
from xla_py.hlo.types import Kind
from xla_py.passes.fusion.outlining import signature_of
from xla_py.passes.layers.seams import first_layers

Role = tuple[Instruction, ...]
"""The instruction that does one job, in each layer."""

Stack = list[Role]
"""The roles of some equal layers, operands first."""

PRODUCTS = (ops.Dot, ops.Convolution, Contract)

_NEST_LEADERS = (*PRODUCTS, *HEROES, ops.ReduceWindow, ops.SelectAndScatter)
_MIN_LAYERS = 3
"""With two, the search costs about what it saves."""
_MAX_ALIKE_PRODUCTS = 8
"""In one layer."""
_MAX_USERS = 32
_MAX_CHOICES = 3


def is_fusible(node: Instruction) -> bool:
    """What the others give or read is in memory, whatever fusion decides."""
    if type(node) is ops.GetTupleElement:
        node = node.operands[0]
    return is_indexable(node) or isinstance(node, _NEST_LEADERS)


def are_alike(a: Instruction, b: Instruction) -> bool:
    return (
        type(a) is type(b)
        and signature_of(a) == signature_of(b)
        and [x.shape for x in a.operands] == [x.shape for x in b.operands]
    )


def repeats_in(computation: Computation, least: int) -> Iterator[Iterator[Stack]]:
    """For each repeat, a few ways to cut it that spare `least` instructions; the best first."""
    if len(computation) < 2 * least:
        return
    order = computation.instructions
    if any(node.control_predecessors for node in order):
        return
    families: dict[Hashable, list[Instruction]] = defaultdict(list)
    for node in order:
        if isinstance(node, PRODUCTS):
            families[signature_of(node), *[x.shape for x in node.operands]].append(node)
    matched: set[Instruction] = set()
    budget = 2 * len(order)
    for family in sorted(families.values(), key=len):  # The rarest may come once in a layer.
        for step in range(1, min(len(family) // _MIN_LAYERS, _MAX_ALIKE_PRODUCTS) + 1):
            middle = (len(family) - step) // 2
            pair = family[middle], family[middle + step]
            if budget < 0 or not matched.isdisjoint(pair):
                break
            successors = _successors(*pair)
            budget -= len(successors)
            if len(successors) >= max(least, len(order) // 16):
                matched.update(successors, successors.values())
                if chains := _chains(successors):  # Two that follow each other make none.
                    yield _stacks(chains, order, least)


def _successors(first: Instruction, second: Instruction) -> dict[Instruction, Instruction]:
    """Operands say for certain what matches, and users may not, so those wait."""
    successors: dict[Instruction, Instruction] = {}
    taken: set[Instruction] = set()
    waiting: deque[Instruction] = deque()

    def match(a: Instruction, b: Instruction) -> bool:
        pairs, before = [(a, b)], len(taken)
        while pairs:
            a, b = pairs.pop()
            if a is b or a in successors or b in taken:
                continue
            if _may_repeat(a) and are_alike(a, b) and _may_repeat(b):
                successors[a] = b
                taken.add(b)
                waiting.append(a)
                pairs += zip(a.operands, b.operands, strict=True)
        return len(taken) > before

    match(first, second)
    while waiting:
        a = waiting.popleft()
        b = successors[a]
        for user in a.users if len(a.users) + len(b.users) <= 2 * _MAX_USERS else ():
            for other in () if user in successors else b.users:
                is_placed = type(user) is type(other) and user.operands.index(
                    a
                ) == other.operands.index(b)
                if is_placed and match(user, other):
                    break
    return successors


def _may_repeat(node: Instruction) -> bool:
    """A total, such as the gradients' norm, takes its terms in any order but the layers'."""
    is_total = type(node) is ops.Add and not node.dims and node.element_type.kind is Kind.FLOAT
    return not is_total and (is_fusible(node) or _is_checkpoint(node))


def _is_checkpoint(node: Instruction) -> bool:
    """Whether it is a barrier, its tuple or one of its elements."""
    near = node.users if type(node) is ops.Tuple else node.operands[:1]
    return any(type(each) is ops.OptBarrier for each in (node, *near))


def _chains(successors: dict[Instruction, Instruction]) -> list[list[Instruction]]:
    later = set(successors.values())
    chains = [[node] for node in successors if node not in later]
    for chain in chains:
        while chain[-1] in successors:
            chain.append(successors[chain[-1]])
    return chains


def _stacks(
    chains: Sequence[Sequence[Instruction]], order: Sequence[Instruction], least: int
) -> Iterator[Stack]:
    """The first and last layers may differ from the rest, so a stack may do without them."""
    lengths = {c: len(chain) for c, chain in enumerate(chains) if isinstance(chain[0], PRODUCTS)}
    usual = max(lengths.values(), key=list(lengths.values()).count, default=0)
    starts = first_layers(chains, [c for c, length in lengths.items() if length == usual])
    spans = Counter(
        (start, start + len(chain)) for start, chain in zip(starts, chains, strict=True)
    )

    def spared(layers: tuple[int, int]) -> int:
        low, high = layers
        return (high - low - 1) * sum(n for (a, b), n in spans.items() if a <= low < high <= b)

    lows, highs = zip(*(span for span, _ in spans.most_common(2 * _MAX_CHOICES)), strict=True)
    choices = sorted(set(product(lows, highs)), key=lambda span: (-spared(span), span))
    for low, high in choices[:_MAX_CHOICES]:
        if spared((low, high)) >= least:
            roles = {
                chain[low - start]: tuple(chain[low - start : high - start])
                for start, chain in zip(starts, chains, strict=True)
                if start <= low and high <= start + len(chain)
            }
            yield [roles[node] for node in order if node in roles]
