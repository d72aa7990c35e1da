"""Replacing axes by indices throughout expressions: the tool behind every loop transformation."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from xla_py.hlo.index import Axis, Index, Opaque
from xla_py.kernel.expr import Expr, Type, holds, index_value
from xla_py.kernel.memory import Access, Store, load

_MAX_PITCHED = 1 << 48


def from_data(value: Expr, low: int, high: int) -> Index:
    """An I64 value, known to lie in [low, high], as an index."""
    if value.op == "constant":
        return Index.of(value.detail - (value.detail >> 63 << 64))
    if value.op == "pitched" and value.args[0].op == "constant":
        return from_data(value.args[1], 0, _MAX_PITCHED) * int(value.args[0].detail)
    return Index.of(low) if low == high else Index({Opaque(value, low, high, value.axes): 1})


def pitched(steps: Expr, pitch: Expr) -> Index:
    """Their product, for a pitch that a routine is given. It is linear once the steps are known."""
    return from_data(Expr("pitched", Type.I64, (steps, pitch)), 0, _MAX_PITCHED)


class Substitution:
    """Rebuilds what depends on the axes, and folds the conditions that become known.

    `masks` has a guard for the accesses that depend on an axis: the tail of a vector loop. With
    `uses_padding`, one that would only be kept out of its buffer's padding goes without.
    """

    def __init__(
        self,
        values: Mapping[Axis, Index],
        masks: Mapping[Axis, Index] | None = None,
        uses_padding: bool = False,
    ) -> None:
        self.values = values
        self._axes = frozenset(values)
        self._masks, self._uses_padding = masks or {}, uses_padding
        self._done: dict[Expr, Expr] = {}
        self._moved: dict[Hashable, Index] = {}

    def preset(self, results: Mapping[Expr, Expr]) -> None:
        """Says what some expressions become."""
        self._done.update(results)

    def index(self, index: Index) -> Index:
        if not index.is_linear or self._axes.isdisjoint(index.axes):
            return index.substitute(self.values, self._opaque)
        key = tuple(index.terms.items())  # Unrolled accesses differ only in their constants.
        if (moved := self._moved.get(key)) is None:
            moved = self._moved[key] = (index - index.constant).substitute(self.values)
        return moved + index.constant

    def access(self, access: Access) -> Access:
        moved = Access(access.buffer, self.index(access.offset))
        if not (access.guards or self._masks):
            return moved
        guards = [self.index(guard) for guard in access.guards]
        masks = [mask for axis, mask in self._masks.items() if axis in access.offset.axes]
        if not (self._uses_padding and not guards and moved.ends_in_padding(masks)):
            guards += masks
        return moved.guarded(guards)

    def store(self, store: Store) -> Store:
        return Store(self.access(store.access), tuple(map(self.expr, store.values)))

    def expr(self, root: Expr) -> Expr:
        done, axes = self._done, self._axes
        if axes.isdisjoint(root.axes):
            return done.get(root, root)
        stack = [root]
        while stack:
            node = stack[-1]
            if node in done:
                stack.pop()
                continue
            args = []
            for arg in self._live_args(node) if node.op == "select" else node.args:
                new = done.get(arg)
                if new is not None:
                    args.append(new)
                elif axes.isdisjoint(arg.axes):
                    args.append(arg)
                else:
                    stack.append(arg)
            if stack[-1] is node:
                done[stack.pop()] = self._rebuild(node, tuple(args))
        return done[root]

    def _live_args(self, node: Expr) -> Sequence[Expr]:
        """The arm of a select that is never taken is not visited, so peeling stays linear."""
        condition = self._done.get(node.args[0], node.args[0])
        if node.args[0] not in self._done and not self._axes.isdisjoint(condition.axes):
            return node.args[:1]
        return (node.args[1 if condition.detail else 2],) if _is_known(condition) else node.args

    def _rebuild(self, node: Expr, args: tuple[Expr, ...]) -> Expr:
        match node.op:
            case "load":
                return load(self.access(node.detail))
            case "index":
                return index_value(self.index(node.detail), node.type)
            case "holds":
                return holds(self.index(node.detail))
        if node.op == "select" and len(args) == 1:
            return args[0]
        if node.op == "and" and node.type is Type.BOOL:
            for known, other in (args, args[::-1]):
                if _is_known(known):
                    return other if known.detail else known
        return Expr(node.op, node.type, args, node.detail)

    def _opaque(self, atom: Opaque) -> Index:
        assert isinstance(atom.source, Expr)
        return from_data(self.expr(atom.source), atom.low, atom.high)


def _is_known(condition: Expr) -> bool:
    return condition.op == "constant"
