"""Lazy expressions, and their text in the language of map and reduce.

An expression is a graph of nodes that never change. A node that is used twice is written once,
under a name, so the text grows with the number of nodes only.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from spillway._array import Array

C_TYPES: dict[np.dtype[Any], str] = {
    np.dtype(name): f"{name}_t"
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
} | {
    np.dtype(np.bool_): "bool",
    np.dtype(np.float16): "half",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> object:
        """Nodes with equal keys have equal values."""
        return self


@dataclasses.dataclass(frozen=True, eq=False)
class Part(Node):
    """Consecutive elements of an Array that has values of its own."""

    array: "Array"
    first: int

    @property
    def key(self) -> object:
        return id(self.array), self.first, self.shape

    def moved(self, by: int, shape: tuple[int, ...]) -> "Part":
        return Part(self.dtype, shape, self.array, self.first + by)


@dataclasses.dataclass(frozen=True, eq=False)
class Constant(Node):
    value: np.generic

    @property
    def key(self) -> object:
        return self.dtype, self.value.tobytes()


@dataclasses.dataclass(frozen=True, eq=False)
class Operation(Node):
    template: str
    operands: tuple[Node, ...]


def constant(value: object, dtype: Any) -> Constant:
    return Constant(np.dtype(dtype), (), np.array(value, dtype).flat[0])


def operation(template: str, dtype: Any, *operands: Node) -> Operation:
    """`template` is a C expression with {0}, {1} and so on. Its value is converted to `dtype`."""
    shapes = {each.shape for each in operands} - {()} or {()}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop()
    return Operation(np.dtype(dtype), shape, template, operands)


def nodes_of(*roots: Node) -> list[Node]:
    """Each distinct node once, behind its operands."""
    found: dict[object, Node] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, is_ready = pending.pop()
        if node.key in found:
            continue
        if is_ready or not isinstance(node, Operation):
            found[node.key] = node
        else:
            pending += [(node, True), *((each, False) for each in reversed(node.operands))]
    return list(found.values())


def parts_of(root: Node) -> list[Part]:
    return [node for node in nodes_of(root) if isinstance(node, Part)]


def render(root: Node, rank: int) -> tuple[str, dict[str, Part | np.generic]]:
    """The text and its operands. All arrays get the same rank, because to the library a flat array
    agrees with any shape of its size."""
    names: dict[object, str] = {}
    statements = []
    operands: dict[str, Part | np.generic] = {}
    for node in nodes_of(root):
        name = names[node.key] = f"x{len(names)}"
        if isinstance(node, Operation):
            value = node.template.format(*(names[each.key] for each in node.operands))
            statements.append(f"{name} = ({C_TYPES[node.dtype]})({value});")
        elif isinstance(node, Part):
            operands[name] = node.moved(0, (1,) * (rank - len(node.shape)) + node.shape)
        elif isinstance(node, Constant):
            operands[name] = node.value
    return " ".join([*statements, names[root.key]]), operands


def _with_parts(root: Node, change: Callable[[Part], Part]) -> Node:
    changed: dict[object, Node] = {}
    for node in nodes_of(root):
        if isinstance(node, Operation):
            operands = (changed[each.key] for each in node.operands)
            changed[node.key] = operation(node.template, node.dtype, *operands)
        else:
            changed[node.key] = change(node) if isinstance(node, Part) else node
    return changed[root.key]


def _rows(root: Node, first: int, count: tuple[int, ...]) -> Node:
    """`count` rows of the first axis. With no count, one row without that axis."""

    def change(part: Part) -> Part:
        if len(part.shape) < len(root.shape):
            return part
        if part.shape[0] != root.shape[0]:
            return part.moved(0, part.shape[1:])
        return part.moved(first * math.prod(part.shape[1:]), (*count, *part.shape[1:]))

    return _with_parts(root, change)


def narrowed(root: Node, first: int, shape: tuple[int, ...]) -> Node | None:
    """An expression for some consecutive elements of another, or None if its arrays are broadcast
    in a way that no such expression could follow."""
    if all(part.size in (1, root.size) for part in parts_of(root)):
        return _with_parts(
            root, lambda p: p.moved(first, shape) if p.size == root.size else p.moved(0, ())
        )
    if not (length := math.prod(root.shape[1:])):
        return None
    row, within = divmod(first, length)
    if not within and len(shape) == len(root.shape) and shape[1:] == root.shape[1:]:
        return _rows(root, row, shape[:1])
    if row < root.shape[0] and within + math.prod(shape) <= length:
        return narrowed(_rows(root, row, ()), within, shape)
    return None
