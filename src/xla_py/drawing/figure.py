"""A computation as boxes and edges with places. An open group is a box with figures inside."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xla_py.drawing import labels
from xla_py.drawing.folding import Folded, Input
from xla_py.drawing.layout import Layers, Point
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.ops.internal import Blocks, Parts
from xla_py.support.units import duration

CHARACTER_WIDTH, LINE_HEIGHT, PADDING = 7.25, 15, 6
GROUP_MARGIN, _PORT_SIZE, _MAX_PORT_SPACING = 12, 8, 28
_MAX_NUMBERED_OPERANDS = 4


class Line(NamedTuple):
    text: str
    role: str = "note"


@dataclass(eq=False)
class Box:
    """With no lines, it is a port: the dot at which an operand enters an open group."""

    node: Instruction
    lines: list[Line]
    inside: list[Figure] = field(default_factory=list)
    width: float = _PORT_SIZE
    height: float = _PORT_SIZE
    x: float = 0
    y: float = 0


class Edge(NamedTuple):
    source: Box
    target: Box
    points: Sequence[Point]
    """As in `layout.Placement`; none for an edge that is too long, which the boxes mention."""
    is_broadcast: bool
    label: str


@dataclass(eq=False)
class Figure:
    computation: Computation
    hosts: Mapping[Instruction, Instruction]
    boxes: list[Box]
    edges: list[Edge]
    width: float
    height: float
    caption: str = ""
    x: float = 0
    y: float = 0
    """Within its group."""

    def centres(self) -> dict[Instruction, float]:
        return {box.node: self.x + box.x + box.width / 2 for box in self.boxes}


class Part(NamedTuple):
    """A computation that an instruction calls."""

    caption: str
    computation: Computation
    operands: Sequence[int] = ()
    """The operand that each parameter is, where that is so simple."""


def is_group(node: Instruction) -> bool:
    """Whether what it calls is part of the program's flow, unlike a combiner."""
    return isinstance(node, ops.Fusion | ops.Call | ops.While | ops.Conditional | Parts)


def parts_of(node: Instruction) -> list[Part]:
    match node:
        case ops.While():
            return [Part("condition", node.condition), Part("body", node.body)]
        case ops.Conditional():
            return [Part(f"branch {i}", c) for i, c in enumerate(node.branch_computations)]
        case Blocks() if fusion := _only_fusion(node):
            numbers = [x.number for x in fusion.operands if isinstance(x, ops.Parameter)]
            return [Part("", fusion.calls, numbers)]
    is_plain = is_group(node) and not any(x.shape.is_tuple for x in node.operands)
    return [Part("", c, range(len(node.operands)) if is_plain else ()) for c in node.callees]


def _only_fusion(kernel: Blocks) -> ops.Fusion | None:
    """A kernel of one fusion is drawn as one group, not as two, one within the other."""
    fusions = [node for node in kernel.calls if isinstance(node, ops.Fusion)]
    is_direct = len(fusions) == 1 and all(isinstance(x, ops.Parameter) for x in fusions[0].operands)
    return fusions[0] if is_direct else None


class _Link(NamedTuple):
    user: Instruction
    input: Input


@dataclass
class Drafter:
    folds: bool
    seconds: Mapping[Instruction, float]
    total_seconds: float

    def draw(
        self,
        computation: Computation,
        depth: int,
        only: Collection[Instruction] | None = None,
        ports: Sequence[Instruction] = (),
        words: Mapping[Instruction, str] | None = None,
    ) -> Figure:
        """Opens groups `depth` deep. In a group, a parameter is one of `ports` or of `words`."""
        folded = Folded(computation, self.folds, words)
        nodes = [node for node in folded.inputs if only is None or node in only]
        numbers = {node: number for number, node in enumerate(nodes)}
        ports = [
            port for port in ports if port is not computation.root and port not in folded.results
        ]
        pinned = set(ports)
        links = [link for node in nodes for link in _links(node, folded, numbers, depth)]
        layers = Layers(
            len(nodes),
            [(numbers[link.input.source], numbers[link.user]) for link in links],
            [numbers[port] for port in ports],
        )
        arriving: dict[Instruction, list[int]] = defaultdict(list)
        for edge in sorted(filter(layers.is_routed, range(len(links))), key=layers.arrival):
            arriving[links[edge].user].append(edge)
        joined = {(links[e].user, links[e].input.source) for es in arriving.values() for e in es}
        unseen_users = Counter(
            source
            for user, inputs in folded.inputs.items()
            for source in {each.source for each in inputs}
            if (user, source) not in joined
        )

        def mention(source: Instruction) -> str:
            if source in folded.inputs and source not in pinned:
                return f"↑ {source.name}"
            return (words or {}).get(source) or f"← {labels.mention(source)}"

        boxes: list[Box] = []
        entries: dict[int, float] = {}
        for node in nodes:
            drawn = [links[edge].input for edge in arriving[node]]
            said = [
                (i.number, mention(i.source))
                for i in folded.inputs[node]
                if (node, i.source) not in joined
            ]
            after = _outputs(folded.results.get(node, ()), unseen_users[node])
            if node in pinned:
                box = Box(node, [])
            elif depth and is_group(node):
                box = self._group(node, depth, drawn, said, after)
            else:
                box = self._box(node, said, after)
            boxes.append(box)
            entries.update(zip(arriving[node], _entries(box, drawn), strict=True))

        exits = {box.node: _exit(box) for box in boxes}
        anchors = {edge: (exits[links[edge].input.source], x) for edge, x in entries.items()}
        placement = layers.place([(box.width, box.height) for box in boxes], anchors)
        for box, corner in zip(boxes, placement.corners, strict=True):
            box.x, box.y = corner
        edges = [
            Edge(
                boxes[numbers[each.source]],
                boxes[numbers[user]],
                placement.routes.get(edge, ()),
                each.is_broadcast,
                str(each.number) if _numbers_operands(user) else "",
            )
            for edge, (user, each) in enumerate(links)
        ]
        return Figure(computation, folded.hosts, boxes, edges, placement.width, placement.height)

    def _heading(self, node: Instruction) -> list[Line]:
        lines = [
            Line(node.name, "name"),
            Line(f"{labels.operation(node)} {labels.shape_text(node.shape)}", "op"),
        ]
        if seconds := self.seconds.get(node):
            lines.append(Line(f"{duration(seconds)}, {seconds / self.total_seconds:.1%}", "op"))
        return lines

    def _box(self, node: Instruction, said: list[tuple[int, str]], after: list[Line]) -> Box:
        lines = self._heading(node)
        if is_group(node):
            lines.append(Line(f"[+] {labels.summary(node)}", "op"))
        return _fitted(node, [*lines, *_operand_lines(node, said), *after])

    def _group(
        self,
        node: Instruction,
        depth: int,
        drawn: list[Input],
        said: list[tuple[int, str]],
        after: list[Line],
    ) -> Box:
        figures = []
        for caption, computation, operands in parts_of(node):
            if not operands:
                figures.append(self.draw(computation, depth - 1))
                figures[-1].caption = caption
                continue
            pairs = list(zip(operands, computation.parameters, strict=True))
            arrival = {each.number: place for place, each in enumerate(drawn)}
            ports = [
                p
                for _, p in sorted(
                    (p for p in pairs if p[0] in arrival), key=lambda p: arrival[p[0]]
                )
            ]
            texts, said = dict(said), []
            words: dict[Instruction, str] = {p: texts[n] for n, p in pairs if n in texts}
            figures.append(self.draw(computation, depth - 1, None, ports, words))
        box = _fitted(node, [*self._heading(node), *_operand_lines(node, said), *after])
        has_captions = any(figure.caption for figure in figures)
        top = box.height + GROUP_MARGIN / 2 + LINE_HEIGHT * 1.5 * has_captions
        width = sum(figure.width + 2 * GROUP_MARGIN for figure in figures)
        box.inside, box.width = figures, max(box.width, width)
        box.height = top + max(figure.height for figure in figures) + GROUP_MARGIN
        left = (box.width - width) / 2
        for figure in figures:
            figure.x, figure.y = left + GROUP_MARGIN, top
            left += figure.width + 2 * GROUP_MARGIN
        return box


def _links(
    node: Instruction, folded: Folded, shown: Collection[Instruction], depth: int
) -> Iterator[_Link]:
    """One edge from each source, unless it matters which operand it is."""
    has_ports = depth and is_group(node) and any(part.operands for part in parts_of(node))
    seen = set()
    for each in folded.inputs[node]:
        if each.source in shown and (
            has_ports or _numbers_operands(node) or each.source not in seen
        ):
            seen.add(each.source)
            yield _Link(node, each)


def _numbers_operands(node: Instruction) -> bool:
    return 1 < len(node.operands) <= _MAX_NUMBERED_OPERANDS and not is_group(node)


def _operand_lines(node: Instruction, said: list[tuple[int, str]]) -> list[Line]:
    texts = [f"#{number} {text}" if _numbers_operands(node) else text for number, text in said]
    return [Line(text) for text in labels.listed(list(dict.fromkeys(texts)))]


def _outputs(results: Sequence[int], unseen_users: int) -> list[Line]:
    lines = [Line(f"→ result {', '.join(map(str, results))}", "op")] if results else []
    if unseen_users:
        lines.append(Line(f"↓ {unseen_users} more user{'s' * (unseen_users > 1)}"))
    return lines


def _fitted(node: Instruction, lines: Sequence[Line]) -> Box:
    lines = [Line(labels.clipped(text), role) for text, role in lines]
    width = max(len(line.text) for line in lines) * CHARACTER_WIDTH + 3 * PADDING
    return Box(node, lines, [], width, len(lines) * LINE_HEIGHT + 2 * PADDING - 2)


def _entries(box: Box, drawn: Sequence[Input]) -> Iterator[float]:
    """Where edges meet a box, from its centre: above their ports, or else evenly spread."""
    ports = {}
    for part, figure in zip(parts_of(box.node) if box.inside else (), box.inside, strict=True):
        ports = dict(
            zip(part.operands, map(figure.centres().get, part.computation.parameters), strict=False)
        )
    spacing = min(_MAX_PORT_SPACING, box.width / (len(drawn) + 1))
    for place, each in enumerate(drawn):
        x = ports.get(each.number)
        yield (place - (len(drawn) - 1) / 2) * spacing if x is None else x - box.width / 2


def _exit(box: Box) -> float:
    """Edges leave an open group below its result."""
    if len(box.inside) != 1:
        return 0
    (figure,), middle = box.inside, box.width / 2
    return figure.centres().get(figure.computation.root, middle) - middle
