"""Paints figures as SVG. All text goes through `ElementTree`, and through `printable` before it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, SubElement, tostring

from xla_py.drawing import labels
from xla_py.drawing.figure import (
    CHARACTER_WIDTH,
    GROUP_MARGIN,
    LINE_HEIGHT,
    PADDING,
    Box,
    Edge,
    Figure,
    is_group,
    parts_of,
)
from xla_py.drawing.folding import is_argument
from xla_py.drawing.layout import Point
from xla_py.drawing.sheets import Sheets, every_box
from xla_py.hlo import ops
from xla_py.hlo.computation import Computation
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.metadata import Origins, printable
from xla_py.support.units import duration

LEGEND_WIDTH, LEGEND_HEIGHT = 320, 46
_MARGIN = 20
_KINDS = ("argument", "elementwise", "view", "heavy", "kernel", "control")
_HEAT = ((255, 252, 235), (254, 217, 118), (253, 165, 84), (248, 108, 84))
"""From no time to the longest. Dark text can be read on all of it."""


def asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def add(parent: Element, tag: str, text: str = "", **attributes: str | float) -> Element:
    """`class_` is spelt `class`, and `data_id` is spelt `data-id`."""
    element = SubElement(parent, tag)
    for key, value in attributes.items():
        spelt = value if isinstance(value, str) else _number(value)
        element.set(key.rstrip("_").replace("_", "-"), spelt)
    element.text = printable(text) or None
    return element


def _number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


class Painter:
    """`decorate` may add to each box's element. An interactive picture also holds the edges that
    are too long to show, and says which boxes each edge joins."""

    def __init__(
        self, sheets: Sheets, decorate: Callable[[Element, Box], None], is_interactive: bool
    ) -> None:
        self._sheets, self._decorate, self._is_interactive = sheets, decorate, is_interactive
        self._numbers: dict[Box, int] = {}

    def paint(self, parent: Element, figure: Figure, x: float, y: float) -> None:
        for box in figure.boxes:
            self._numbers[box] = len(self._numbers)
        for edge in figure.edges:
            if edge.points or self._is_interactive:
                self._edge(parent, edge, x, y)
        for box in figure.boxes:
            left, top = x + box.x, y + box.y
            self._box(parent, box, left, top)
            for inner in box.inside:
                if inner.caption:
                    middle = left + inner.x + inner.width / 2
                    add(
                        parent,
                        "text",
                        inner.caption,
                        x=middle,
                        y=top + inner.y - 8,
                        class_="caption",
                    )
                if inner is not box.inside[0]:
                    start = f"{_number(left + inner.x - GROUP_MARGIN)} {_number(top + inner.y)}"
                    add(parent, "path", d=f"M{start}V{_number(top + box.height)}", class_="divider")
                self.paint(parent, inner, left + inner.x, top + inner.y)

    def _box(self, parent: Element, box: Box, x: float, y: float) -> None:
        node, sheets = box.node, self._sheets
        classes = ["box", "untimed" if sheets.view.seconds else _kind(node)]
        classes += ["open"] * bool(box.inside) + ["port"] * (not box.lines)
        classes += ["root"] * (node.parent is not None and node is node.parent.root)
        classes += ["focus"] * (node is sheets.focus)
        group = add(parent, "g", class_=" ".join(classes))
        if self._is_interactive:
            group.set("data-box", str(self._numbers[box]))
        frame = add(group, "rect", x=x, y=y, width=box.width, height=box.height, rx=5)
        if box.inside:
            height = len(box.lines) * LINE_HEIGHT + 2 * PADDING - 2
            frame.set("class", "ground")
            frame = add(group, "rect", x=x, y=y, width=box.width, height=height, rx=5)
        if (seconds := sheets.view.seconds.get(node)) and sheets.longest_seconds:
            frame.set("fill", heat(math.sqrt(min(1, seconds / sheets.longest_seconds))))
        for row, (text, role) in enumerate(box.lines, 1):
            add(group, "text", text, x=x + box.width / 2, y=y + row * LINE_HEIGHT + 1, class_=role)
        self._decorate(group, box)

    def _edge(self, parent: Element, edge: Edge, x: float, y: float) -> None:
        points = [(x + px, y + py) for px, py in edge.points or _direct(edge)]
        classes = ["edge"] + ["broadcast"] * edge.is_broadcast + ["far"] * (not edge.points)
        path = add(parent, "path", d=_path(points), class_=" ".join(classes))
        if self._is_interactive:
            path.set("data-from", str(self._numbers[edge.source]))
            path.set("data-to", str(self._numbers[edge.target]))
        if edge.label and edge.points:
            add(
                parent,
                "text",
                edge.label,
                x=points[-1][0] + 8,
                y=points[-1][1] - 3,
                class_="number",
            )


def _direct(edge: Edge) -> list[Point]:
    source, target = edge.source, edge.target
    start = source.x + source.width / 2, source.y + source.height
    end = target.x + target.width / 2, target.y
    return [start, start, end, end]


def _path(points: Sequence[Point]) -> str:
    """Straight through the layers, curved between them, and an arrowhead."""
    (x, y), n = points[0], _number
    pieces = [f"M{n(x)} {n(y)}"]
    for (_, bottom), (next_x, top) in zip(points[1::2], points[2::2], strict=False):
        if abs(next_x - x) > 0.1:
            top -= 5 * (top == points[-1][1])  # The arrowhead sits on a straight end.
            middle = n((bottom + top) / 2)
            pieces.append(f"V{n(bottom)}C{n(x)} {middle} {n(next_x)} {middle} {n(next_x)} {n(top)}")
            x = next_x
    return "".join(pieces) + f"V{n(points[-1][1])}m-3 -5l3 5l3 -5"


def _kind(node: Instruction) -> str:
    if is_group(node):
        return "kernel" if isinstance(node, ops.Fusion) else "control"
    if is_argument(node) or isinstance(node, ops.Constant):
        return "argument"
    if isinstance(node, labels.HEAVY):
        return "heavy"
    return "elementwise" if isinstance(node, ops.Elementwise) else "view"


def heat(level: float) -> str:
    step = min(int(level * (len(_HEAT) - 1)), len(_HEAT) - 2)
    past = level * (len(_HEAT) - 1) - step
    channels = zip(_HEAT[step], _HEAT[step + 1], strict=True)
    return "#" + "".join(f"{round(low + (high - low) * past):02x}" for low, high in channels)


def paint_legend(parent: Element, sheets: Sheets, x: float, y: float) -> None:
    if not sheets.view.seconds:
        for place, kind in enumerate(_KINDS):
            left, top = x + place % 3 * 107, y + place // 3 * 23
            group = add(parent, "g", class_=f"box {kind}")
            add(group, "rect", x=left + 1, y=top + 1, width=100, height=19, rx=5)
            add(group, "text", "other" if kind == "view" else kind, x=left + 51, y=top + 14.5)
        return
    cells = 32
    for cell in range(cells):
        left, colour = x + cell * LEGEND_WIDTH / cells, heat((cell + 0.5) / cells)
        add(
            parent,
            "rect",
            x=left,
            y=y + 16,
            width=LEGEND_WIDTH / cells + 0.5,
            height=12,
            fill=colour,
        )
    total = f"time, of {duration(sheets.view.total_seconds)} a run"
    add(parent, "text", total, x=x, y=y + 11, class_="start")
    for level, anchor in ((0, "start"), (0.5, "middle"), (1, "end")):
        text = duration(level**2 * sheets.longest_seconds) if level else "0"
        add(parent, "text", text, x=x + level * LEGEND_WIDTH, y=y + 42, class_=anchor)


def document(sheets: Sheets, figures: Sequence[Figure], note: str = "") -> str:
    """The figures one below another, each closed group a link to its own."""
    root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "class": "xla-py"})
    SubElement(root, "style").text = asset("picture.css")
    add(root, "rect", width="100%", height="100%", fill="white")
    anchors = {figure.computation: f"sheet{i}" for i, figure in enumerate(figures)}
    painter = Painter(sheets, _describer(Origins(sheets.module), anchors), is_interactive=False)
    callers = {
        part.computation: f"{part.caption or 'inside'} of {box.node.name}".replace(
            "inside of", "inside"
        )
        for figure in reversed(figures)
        for box in every_box(figure)
        for part in parts_of(box.node)
    }
    width, y = float(LEGEND_WIDTH), float(_MARGIN)
    for number, figure in enumerate(figures):
        title = callers[figure.computation] if number else sheets.title
        title = labels.clipped("; ".join(filter(None, (title, figure.caption, note))), 120)
        add(
            root, "text", title, x=_MARGIN, y=y + 10, id=anchors[figure.computation], class_="title"
        )
        y += 2 * LINE_HEIGHT
        if not number:
            paint_legend(root, sheets, _MARGIN, y - 6)
            y += LEGEND_HEIGHT + 10
        painter.paint(root, figure, _MARGIN, y)
        width = max(width, figure.width, len(title) * CHARACTER_WIDTH)
        y += figure.height + 2 * _MARGIN
    size = _number(width + 2 * _MARGIN), _number(y - _MARGIN)
    root.attrib.update(width=size[0], height=size[1], viewBox=f"0 0 {size[0]} {size[1]}")
    return tostring(root, encoding="unicode") + "\n"


def _describer(
    origins: Origins, anchors: Mapping[Computation, str]
) -> Callable[[Element, Box], None]:
    def describe(element: Element, box: Box) -> None:
        node = box.node
        lines = (labels.hlo_line(node), origins.op_name(node), origins.source(node))
        SubElement(element, "title").text = "\n".join(labels.clipped(x, 300) for x in lines if x)
        behind = [anchors.get(part.computation) for part in parts_of(node)]
        if not box.inside and behind and behind[-1]:
            element.tag = "a"
            element.set("href", f"#{behind[-1]}")

    return describe
