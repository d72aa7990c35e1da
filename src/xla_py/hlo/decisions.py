"""What the compiler chose and why. Instructions carry these, for `xla-py opt --emit decisions`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Option(NamedTuple):
    action: str
    nanoseconds: float | None = None
    """The estimate for one core; None if the option was ruled out, or had no rival."""


class Decision(NamedTuple):
    subject: str
    chosen: Option
    rejected: Option | None = None
    """The best of the rest."""
    reason: str = ""
    """The limit that decided, where no estimate did."""


def cheapest(subject: str, options: Iterable[Option]) -> Decision:
    """The first of equals wins."""
    best, *others = sorted(options, key=lambda option: option.nanoseconds or 0)
    return Decision(subject, best, others[0] if others else None)
