"""Reads inside annotations, which the parser keeps as text because most modules never use them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from xla_py.errors import Location, ParseError, Source
from xla_py.hlo.lexer import Scanner

Item = TypeVar("Item")


def read_in_place(text: str, owner: Location | None, parse: Callable[[str], Item]) -> Item:
    """`parse(text)`, with any error shown where the text stands in its owner's source."""
    try:
        return parse(text)
    except ParseError as error:
        start = owner.source.text.find(text, owner.offset) if owner else -1
        if owner and error.location and start >= 0:
            error.location = Location(owner.source, start + error.location.offset)
        raise


class FrontendAttribute(NamedTuple):
    value: str
    """A string's contents, or a dictionary with its braces."""
    start: Location

    def location(self, offset: int) -> Location:
        """Of a character of the value, which a string may have had to escape."""
        source, position = self.start.source, self.start.offset
        if source.text[position] == "{":
            return Location(source, position + offset)
        position += 1
        for _ in range(offset):
            position += 1 + (source.text[position] == "\\")
        return Location(source, position)


def frontend_attribute(attributes: str, key: str) -> FrontendAttribute | None:
    """An entry of the text `{a="1",b={"x":1}}`."""
    reader = Scanner(Source("<frontend_attributes>", attributes))

    def entry() -> tuple[str, FrontendAttribute]:
        name = reader.name("the name of an attribute")
        reader.expect("=")
        start = reader.location()
        value = reader.config()
        return name, FrontendAttribute(value, start)

    return dict(reader.sequence("{}", entry)).get(key)
