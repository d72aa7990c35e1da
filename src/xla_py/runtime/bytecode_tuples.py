"""The plain tuples in which `_bytecode` hands over a program's code."""

from typing import TypeAlias

Form: TypeAlias = tuple[int, int | None, int | None, tuple[int, ...]]
"""An op's name, its other attributes, its properties and its results' types, each by number."""

Operation: TypeAlias = tuple[Form, tuple[int, ...], tuple["Block", ...]]
"""With the numbers of its operands, and its regions."""

Block: TypeAlias = tuple[int, tuple[int, ...], tuple[int, ...], tuple[Operation, ...]]
"""The number of its first value, its arguments' types, the outer values that it uses, its ops."""
