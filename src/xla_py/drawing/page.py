"""One HTML page that holds every sheet, and needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from string import Template
from typing import Any
from xml.etree.ElementTree import Element, tostring

from xla_py.drawing import labels, svg
from xla_py.drawing.figure import Box, Figure, is_group, parts_of
from xla_py.drawing.folding import is_plumbing
from xla_py.drawing.sheets import Sheets, every_figure
from xla_py.hlo.instruction import Instruction
from xla_py.hlo.metadata import Origins, printable
from xla_py.support.units import duration


def page(sheets: Sheets) -> str:
    figures = sheets.all(combiners=True)
    homes: dict[Instruction, tuple[int, Figure]] = {}
    for number, figure in enumerate(figures):
        for each in every_figure(figure):
            for node in each.computation:
                homes.setdefault(node, (number, each))
    numbers = {node: number for number, node in enumerate(homes)}

    def identify(element: Element, box: Box) -> None:
        element.set("data-node", str(numbers[box.node]))

    painter, templates = svg.Painter(sheets, identify, is_interactive=True), []
    for figure in figures:
        picture = Element("svg")
        painter.paint(svg.add(picture, "g"), figure, 0, 0)
        templates.append(f"<template>{tostring(picture, encoding='unicode')}</template>")
    legend = Element(
        "svg", {"class": "xla-py", "viewBox": f"0 0 {svg.LEGEND_WIDTH} {svg.LEGEND_HEIGHT}"}
    )
    svg.paint_legend(legend, sheets, 0, 0)
    data = {
        "sheets": [
            {"name": printable(f.computation.name), "note": f.caption, "size": [f.width, f.height]}
            for f in figures
        ],
        "nodes": _records(sheets, figures, homes),
        "focus": numbers[sheets.focus] if sheets.focus else None,
    }
    script = svg.asset("page.js")
    return Template(svg.asset("page.html")).substitute(
        title=html.escape(printable(sheets.title)),
        style=svg.asset("picture.css") + svg.asset("page.css"),
        legend=tostring(legend, encoding="unicode"),
        sheets="\n".join(templates),
        # Within a script element, only "<" can begin anything but text.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _records(
    sheets: Sheets, figures: Sequence[Figure], homes: dict[Instruction, tuple[int, Figure]]
) -> list[dict[str, Any]]:
    """What the page can say of each instruction. It refers to others, and to sheets, by number."""
    origins, view = Origins(sheets.module), sheets.view
    numbers = {node: number for number, node in enumerate(homes)}
    own_sheets = {figure.computation: number for number, figure in enumerate(figures)}
    records = []
    for node, (sheet, figure) in homes.items():
        seconds = view.seconds.get(node, 0)
        records.append(
            {
                "name": printable(node.name),
                "op": labels.clipped(f"{labels.operation(node)} {labels.shape_text(node.shape)}"),
                "hlo": labels.hlo_line(node),
                "opName": origins.op_name(node),
                "source": origins.program_line(node),
                "line": origins.hlo_line(node),
                "seconds": seconds,
                "time": f"{duration(seconds)}, {seconds / view.total_seconds:.1%}"
                if seconds
                else "",
                "operands": [numbers[operand] for operand in node.operands],
                "sheet": sheet,
                "host": numbers[figure.hosts.get(node, node)],
                "isFolded": node in figure.hosts and is_plumbing(node),
                "isGroup": is_group(node),
                "opens": [
                    (part.caption, own_sheets[part.computation])
                    for part in parts_of(node)
                    if part.computation in own_sheets
                ],
            }
        )
    return records
