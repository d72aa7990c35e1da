"""Makes a failing case small.

A change is kept only if the case still fails. So a fault that needs some fusion, or two values in
one buffer, keeps what it needs.
"""

from __future__ import annotations

import bisect
import contextlib
import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from xla_py.debugging import cuts
from xla_py.debugging.cases import Case, leaves, outputs_of
from xla_py.debugging.watching import Frame, Watcher, values_of
from xla_py.errors import UnsupportedError, XlaError
from xla_py.hlo import ops
from xla_py.hlo.verifier import verify

AnyCase = TypeVar("AnyCase", bound=Case)
Item = TypeVar("Item")

_FEW_INSTRUCTIONS = 30
"""With no more than these, there is time to try each as the only result."""


class Shrinker(Generic[AnyCase]):
    def __init__(
        self, case: AnyCase, fails: Callable[[AnyCase], bool], seconds: float = math.inf
    ) -> None:
        self.case = case
        """The smallest so far."""
        self.frames: list[Frame] = []
        """The loops and branches that `case` was taken out of, outermost first."""
        self._fails, self._deadline = fails, time.monotonic() + seconds
        self._verdicts: dict[bytes, bool] = {}

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def cut(self) -> AnyCase:
        """Only drops results, and gives instructions' values as arguments: no value changes."""
        return self._repeat(self._first_results, self._fewer_results, self._later_inputs)

    def shrink(self) -> AnyCase:
        """Also goes into calls, loops and branches, shortens loop bodies, and halves arrays."""
        with contextlib.suppress(_OutOfTime):
            self._try(cuts.inlined)
        return self._repeat(
            self._first_results,
            self._fewer_results,
            self._later_inputs,
            self._one_device,
            self._inside,
            self._shorter_bodies,
            self._smaller_arrays,
        )

    def _repeat(self, *steps: Callable[[], object]) -> AnyCase:
        """After a step that helps, the earlier ones get another turn before any later one."""
        with contextlib.suppress(_OutOfTime):
            self._try(lambda case: case.draft().tidied())
            self._try(lambda case: replace(case, donate=()))
            i = 0
            while i < len(steps):
                before = self.case
                steps[i]()
                i = 0 if self.case is not before and i else i + 1
        return self.case

    def _failing(self, edit: Callable[..., AnyCase], *details: Any) -> AnyCase | None:
        if self.is_out_of_time:
            raise _OutOfTime
        with contextlib.suppress(XlaError, TimeoutError):  # The edit made no sense.
            edited = edit(self.case, *details)
            verify(edited.module)
            if (key := _digest(edited)) not in self._verdicts:
                self._verdicts[key] = self._fails(edited)
            return edited if self._verdicts[key] else None
        return None

    def _try(self, edit: Callable[..., AnyCase], *details: Any) -> bool:
        if edited := self._failing(edit, *details):
            self.case = edited
            self._verdicts[_digest(edited)] = False  # To come back to it is no progress.
        return edited is not None

    def _keep_first(self, count: int, edit: Callable[[AnyCase, int], AnyCase]) -> int:
        """Bisects for the least number below `count` whose edit fails; `count` if none does."""
        return bisect.bisect_left(range(count), True, key=lambda n: bool(self._failing(edit, n)))

    def _most_of(
        self, items: Sequence[Item], edit: Callable[[AnyCase, list[Item]], AnyCase]
    ) -> None:
        """Applies `edit` to as many of the items as it can."""
        start = self.case
        taken: dict[Item, None] = {}
        for chunk in _chunks(items):
            more = taken | dict.fromkeys(chunk)
            if len(more) > len(taken) and self._try(lambda _, some: edit(start, some), list(more)):
                taken = more

    def _first_results(self) -> None:
        """Stops the entry as early as possible. What is then alive becomes the result."""
        last = cuts.work(self.case)[:-1]
        first = self._keep_first(len(last), lambda case, n: cuts.stopped_after(case, last[n]))
        if first < len(last):
            self._try(cuts.stopped_after, last[first])

    def _fewer_results(self) -> None:
        work, outputs = cuts.work(self.case), outputs_of(self.case.module.entry.root)
        for node in work if len(work) <= _FEW_INSTRUCTIONS else ():
            is_less = len(outputs) > 1 or node is not work[-1]
            if is_less and self._try(cuts.with_results, [node]):
                return

        def without(case: AnyCase, dropped: Sequence[int]) -> AnyCase:
            return cuts.with_results(case, [x for i, x in enumerate(outputs) if i not in dropped])

        if len(outputs) > 1:
            self._most_of(range(len(outputs)), without)

    def _later_inputs(self) -> None:
        nodes = cuts.work(self.case)[:-1]
        with contextlib.suppress(TimeoutError, UnsupportedError):
            values = dict(zip(nodes, values_of(self.case, nodes, self._deadline), strict=True))
            self._most_of(
                nodes[::-1], lambda case, some: cuts.with_inputs(case, {x: values[x] for x in some})
            )

    def _one_device(self) -> None:
        """Until this succeeds, devices may take different paths, so there is no going inside."""
        for device in range(self.case.devices) if self.case.devices > 1 else ():
            if self._try(cuts.on_one_device, device):
                return

    def _inside(self) -> None:
        for node in reversed(cuts.work(self.case)) if self.case.devices == 1 else ():
            if isinstance(node, ops.Conditional | ops.Call | ops.Fusion):
                if self._try(cuts.entered, node):
                    self.frames.append(Frame(node))
                    return
            elif isinstance(node, ops.While) and self._inside_loop(node):
                return

    def _inside_loop(self, loop: ops.While) -> bool:
        """Takes out the first trip that goes wrong."""
        trips = sum(1 for _ in cuts.states(self.case, loop, self._deadline)) - 1
        trip = self._keep_first(trips, lambda case, n: cuts.with_trips(case, loop, n + 1))
        for number in dict.fromkeys((trip, 0)):
            for part in (loop.body, loop.condition) if number < trips else (loop.condition,):
                if self._try(cuts.one_trip, loop, part, number):
                    self.frames.append(Frame(loop, number))
                    return True
        return False

    def _shorter_bodies(self) -> None:
        self._most_of(cuts.bypassable(self.case), self._ending(cuts.bypassed))

    def _smaller_arrays(self) -> None:
        if self.case.devices > 1:
            return
        resized = self._ending(cuts.resized)
        for size in sorted(cuts.sizes(self.case) - {0, 1}, reverse=True):
            half = (size + 1) // 2
            for kept in dict.fromkeys((range(1), range(half), range(size - half, size))):
                if self._try(resized, size, kept):
                    return

    def _ending(self, edit: Callable[..., AnyCase]) -> Callable[..., AnyCase]:
        """An edit that changes values may make a loop endless. This finds out without waiting."""
        (watcher := Watcher()).run(self.case)

        def checked(case: AnyCase, *details: Any) -> AnyCase:
            edited = edit(case, *details)
            verify(edited.module)
            Watcher(most_trips=watcher.trips).run(edited)
            return edited

        return checked


class _OutOfTime(Exception):
    pass


def _digest(case: Case) -> bytes:
    digest = hashlib.sha256(f"{case.donate}{case.module}".encode(errors="surrogatepass"))
    for array in leaves(case.arguments):
        digest.update(array.tobytes())
    return digest.digest()


def _chunks(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """All of them, then halves, quarters and so on, down to each on its own."""
    size = len(items)
    while size:
        yield from (items[start : start + size] for start in range(0, len(items), size))
        size = (size + 1) // 2 if size > 1 else 0
