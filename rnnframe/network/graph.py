"""Orders in a graph of layers. Nothing here recurses, so a chain may be as long as it likes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from rnnframe.core.layer import Layer
from rnnframe.errors import ConfigError

Edges = Callable[[Layer], Iterable[Layer]]


def components(roots: Iterable[Layer], inputs_of: Edges) -> list[list[Layer]]:
    """The groups of layers that all depend on each other, each group after its inputs (Tarjan's algorithm)."""
    number: dict[Layer, int] = {}
    lowest: dict[Layer, int] = {}  # It holds only the layers whose group is still open.
    open_layers: list[Layer] = []
    path: list[tuple[Layer, Iterator[Layer], int]] = []
    groups = []

    def enter(layer: Layer) -> None:
        number[layer] = lowest[layer] = len(number)
        path.append((layer, iter(inputs_of(layer)), len(open_layers)))
        open_layers.append(layer)

    for root in roots:
        if root not in number:
            enter(root)
        while path:
            layer, inputs, start = path[-1]
            if (other := next(inputs, None)) is not None:
                if other not in number:
                    enter(other)
                elif other in lowest:
                    lowest[layer] = min(lowest[layer], number[other])
                continue
            path.pop()
            if lowest[layer] == number[layer]:
                groups.append(open_layers[start:])
                del open_layers[start:]
                for member in groups[-1]:
                    del lowest[member]
            else:
                lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[layer])
    return groups


def is_cycle(group: list[Layer], inputs_of: Edges) -> bool:
    return len(group) > 1 or group[0] in inputs_of(group[0])


def reachable(roots: Iterable[Layer], inputs_of: Edges) -> list[Layer]:
    return [layer for group in components(roots, inputs_of) for layer in group]


def ordered(layers: Iterable[Layer], inputs_of: Edges) -> list[Layer]:
    """`layers`, each after those of its inputs that are among them. `prev:` waits for nothing in its own step."""
    members = dict.fromkeys(layers)

    def earlier(layer: Layer) -> list[Layer]:
        return [] if layer.closes_cycle else [other for other in inputs_of(layer) if other in members]

    groups = components(members, earlier)
    for group in groups:
        if is_cycle(group, earlier):
            hint = "read one of them through 'prev:'" if group[0].in_loop else "only a 'rec' layer can hold a cycle"
            raise ConfigError(f"the layers {names(group)} depend on each other in a circle; {hint}")
    return [layer for (layer,) in groups]


def names(layers: list[Layer], most: int = 12) -> str:
    return ", ".join(repr(layer.path) for layer in layers[:most]) + (", ..." if len(layers) > most else "")
