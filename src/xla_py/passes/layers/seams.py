"""Chooses where one layer ends and the next begins, so that the fewest bytes pass between them.

A *chain* is an instruction, its successor in the next layer, and so on. The cost is convex in the
layers where the chains start. So it is least once no set of chains gains by starting a layer later,
and the best such set is a minimum cut.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from xla_py.hlo.instruction import Instruction

_SOURCE, _SINK = "source", "sink"
_MAX_MOVES = 4

_Network = dict[Hashable, dict[Hashable, float]]
"""The capacity that each edge has left."""


class _Value(NamedTuple):
    cost: int
    """Of passing it to another layer."""
    places: list[tuple[int, int]]
    """A chain and an index in it, for the instruction and for each user."""


def first_layers(chains: Sequence[Sequence[Instruction]], abreast: Sequence[int]) -> list[int]:
    """The layer in which each chain starts. Those that `abreast` numbers had better start alike:
    a seam in the middle of the program's own layers leaves two halves over."""
    places = {node: (c, i) for c, chain in enumerate(chains) for i, node in enumerate(chain)}
    values = []
    for chain in chains:
        samples = ([places[x] for x in (node, *node.users) if x in places] for node in chain[:3])
        if len(most := max(samples, key=len)) > 1:  # A value in the first layer may lack a user.
            values.append(_Value(_cost(chain[most[0][1]]), most))
    values += (_Value(1, [(a, 0), (b, 0)]) for a, b in pairwise(abreast))
    starts = [0] * len(chains)
    for _ in range(_MAX_MOVES):
        later = [c for c in _source_side(_network(values, starts)) if isinstance(c, int)]
        if not later:
            break
        for chain_number in later:
            starts[chain_number] += 1
    return starts


def _cost(value: Instruction) -> int:
    """One with several users is likely to be stored anyway."""
    is_fused = len(value.users) == 1 or value.shape.is_tuple
    return max(value.shape.nbytes, 64) * (4 if is_fused else 1)


def _network(values: Sequence[_Value], starts: Sequence[int]) -> _Network:
    """A cut costs a constant more than the values would, were the source's side a layer later."""
    network: _Network = defaultdict(dict)
    for number, (cost, places) in enumerate(values):
        layers = [starts[chain] + index for chain, index in places]
        first, last = min(layers), max(layers)
        raised, held = (number, "raised"), (number, "held")
        for (chain, _), layer in zip(places, layers, strict=True):
            if layer == last:
                network[chain][raised] = math.inf
            if layer == first:
                network[held][chain] = math.inf
        if first == last:
            network[raised][held] = cost
        else:
            network[raised][_SINK] = network[_SOURCE][held] = cost
    return network


def _source_side(network: _Network) -> Sequence[Hashable]:
    """The smallest one of a minimum cut, by the method of Edmonds and Karp."""
    while True:
        came_from: dict[Hashable, Hashable] = {_SOURCE: None}
        node: Hashable
        queue: deque[Hashable] = deque(came_from)
        while queue and _SINK not in came_from:
            node = queue.popleft()
            for other, capacity in network[node].items():
                if capacity and other not in came_from:
                    came_from[other] = node
                    queue.append(other)
        if _SINK not in came_from:
            return list(came_from)
        path: list[tuple[Hashable, Hashable]] = []
        node = _SINK
        while node != _SOURCE:
            path.append((came_from[node], node))
            node = came_from[node]
        flow = min(network[a][b] for a, b in path)
        for a, b in path:
            network[a][b] -= flow
            network[b][a] = network[b].get(a, 0) + flow
