"""The stages that every compiling backend shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from xla_py.hlo import ops
from xla_py.hlo.decisions import Decision
from xla_py.hlo.module import Module
from xla_py.machine import Machine
from xla_py.passes import Pass, run_pipeline
from xla_py.passes.dumping import Dump
from xla_py.passes.planning import assign_buffers
from xla_py.passes.planning.explaining import print_decisions
from xla_py.passes.planning.plan import Launch
from xla_py.passes.planning.usage import print_plan
from xla_py.passes.stages import announce


class Planned:
    """A module after its passes, with its plan. It takes the module over."""

    def __init__(
        self, module: Module, donate: Sequence[int], passes: Sequence[Pass | str], machine: Machine
    ) -> None:
        module.entry_computation_layout = module.signature
        self.module, self.machine, self._dump = module, machine, Dump(module.name)
        run_pipeline(module, passes, dump=self._dump, machine=machine)
        announce("assigning buffers")
        self.plan = assign_buffers(module, machine, donate)
        self._dump.write("plan", "txt", self.buffers)

    @property
    def worker_bytes(self) -> int:
        """What each thread needs besides the arena."""
        return 0

    def hlo(self) -> str:
        return str(self.module)

    def buffers(self) -> str:
        return print_plan(self.module, self.plan)

    def decisions(self) -> str:
        self.module.name_uniquely()
        return print_decisions(self.plan, self.machine, self._scheduling_decisions)

    def _scheduling_decisions(self, launch: Launch, fusion: ops.Fusion) -> Iterable[Decision]:
        """Those that the backend took after the passes."""
        return ()


STAGES: Mapping[str, Callable[[Planned], str]] = {
    "hlo": Planned.hlo,
    "plan": Planned.buffers,
    "decisions": Planned.decisions,
}
"""The first `Backend.stages` of one whose `lower` gives a `Planned`."""
