"""What a kernel computes, before a backend decides how its loops run."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

from xla_py.hlo.computation import post_order
from xla_py.hlo.index import Axis, Index
from xla_py.kernel.expr import Expr
from xla_py.kernel.memory import Access, Store
from xla_py.kernel.substitution import Substitution

Combiner = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]


@dataclass(frozen=True)
class Reduction:
    """Folds `inputs` over `axes`, in any order, into one or more totals."""

    axes: tuple[Axis, ...]
    inputs: tuple[Expr, ...]
    identities: tuple[Expr, ...]
    step: Combiner
    """From totals and inputs to new totals."""
    merge: Combiner
    """From two lists of partial totals to one."""
    outputs: tuple[Access, ...]
    encode: Callable[[Sequence[Expr]], Sequence[Expr]]
    """From totals to what the outputs store."""
    is_running: bool = False
    """A prefix scan: it has one axis, taken in order, and every step's totals are stored."""
    is_product: bool = False
    """A sum of products, whose totals are stored as they are."""

    def substitute(self, substitution: Substitution, axes: tuple[Axis, ...]) -> Reduction:
        # A tile does this for each of its vectors, and `replace` takes several times as long.
        moved = object.__new__(Reduction)
        vars(moved).update(
            vars(self),
            axes=axes,
            inputs=tuple(map(substitution.expr, self.inputs)),
            outputs=tuple(map(substitution.access, self.outputs)),
        )
        return moved


@dataclass(eq=False)  # It is never changed, but a frozen one is slow to make.
class Nest:
    """Stores, and at most one reduction, at every point of a box of axes.

    A kernel is called once per block. This nest runs for `block.extent` of them, from
    `first_block` on.
    """

    block: Axis
    first_block: int
    axes: tuple[Axis, ...]
    """Outermost first. Iterations are independent, unless the axis is in `ordered`."""
    stores: tuple[Store, ...]
    """With a reduction, these run at each of its points too."""
    reduction: Reduction | None = None
    ordered: frozenset[Axis] = frozenset()

    @property
    def reduced_axes(self) -> tuple[Axis, ...]:
        return self.reduction.axes if self.reduction else ()

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return self.axes + self.reduced_axes

    @property
    def volume(self) -> int:
        return math.prod(axis.extent for axis in self.all_axes)

    @cached_property
    def writes(self) -> list[Access]:
        outputs = self.reduction.outputs if self.reduction else ()
        return [*(store.access for store in self.stores), *outputs]

    @cached_property
    def exprs(self) -> list[Expr]:
        """Every expression, each after its arguments."""
        roots = [value for store in self.stores for value in store.values]
        if self.reduction:
            roots += self.reduction.inputs
        for access in self.writes:
            roots += [a.source for index in access.indices for a in index.opaques()]  # type: ignore[misc]
        return post_order(roots, attrgetter("args"))

    @cached_property
    def reads(self) -> list[Access]:
        return list(dict.fromkeys(expr.detail for expr in self.exprs if expr.op == "load"))

    @cached_property
    def conditions(self) -> list[Index]:
        """The indices whose sign decides between two values."""
        return list(dict.fromkeys(expr.detail for expr in self.exprs if expr.op == "holds"))

    @cached_property
    def indices(self) -> list[Index]:
        found = [index for access in self.reads + self.writes for index in access.indices]
        found += [expr.detail for expr in self.exprs if expr.op in ("index", "holds")]
        return list(dict.fromkeys(found))

    def substitute(
        self,
        values: Mapping[Axis, Index],
        new_axes: Mapping[Axis, Sequence[Axis]] | None = None,
        masks: Mapping[Axis, Index] | None = None,
    ) -> Nest:
        """Gives axes their `values`; `new_axes` take their places among the loops."""
        return self.after(self.substitution(values, masks), new_axes)

    def substitution(
        self, values: Mapping[Axis, Index], masks: Mapping[Axis, Index] | None = None
    ) -> Substitution:
        # A sum may count on the zeros that a masked load gives.
        return Substitution(values, masks, uses_padding=self.reduction is None)

    def after(
        self, substitution: Substitution, new_axes: Mapping[Axis, Sequence[Axis]] | None = None
    ) -> Nest:
        """Nests that are given one substitution go on sharing the expressions that they share."""
        values = substitution.values

        def loops(axes: Collection[Axis]) -> tuple[Axis, ...]:
            found: list[Axis] = []
            for axis in axes:
                if axis not in values:
                    found.append(axis)
                elif new_axes:
                    found += new_axes.get(axis, ())
            return tuple([axis for axis in found if axis.extent > 1])

        reduction = self.reduction and self.reduction.substitute(
            substitution, loops(self.reduction.axes)
        )
        stores = tuple(map(substitution.store, self.stores))
        ordered = self.ordered and frozenset(loops(self.ordered))
        return Nest(self.block, self.first_block, loops(self.axes), stores, reduction, ordered)

    def restrict(self, axis: Axis, start: int, stop: int) -> Nest:
        """The part where `axis`, which may be the block, lies in [start, stop)."""
        part = Axis(axis.name, stop - start)
        nest = self.substitute({axis: part.index + start}, {axis: (part,)})
        if axis is self.block:
            return replace(nest, block=part, first_block=self.first_block + start)
        return nest

    def split(self, axis: Axis, inner_extent: int) -> tuple[Nest, Axis, Axis]:
        """Makes two loops of one whose extent is a multiple of `inner_extent`."""
        outer = Axis(f"{axis.name}o", axis.extent // inner_extent)
        inner = Axis(f"{axis.name}i", inner_extent)
        value = outer.index * inner_extent + inner.index
        return self.substitute({axis: value}, {axis: (outer, inner)}), outer, inner

    def unroll(self, axis: Axis) -> Nest:
        """One body that does all iterations of `axis`. The nest must have no reduction."""
        copies = [self.substitute({axis: Index.of(i)}) for i in range(axis.extent)]
        return replace(copies[0], stores=tuple(s for copy in copies for s in copy.stores))
