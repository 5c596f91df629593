"""Questions about the entries of a net dict that must be answered before their layers are built.

An entry's class is looked up in the registry and asked, so a subclass counts as its parent does.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from rnnframe.core.layer import Layer
from rnnframe.core.registry import LAYERS
from rnnframe.errors import ConfigError
from rnnframe.limits import MAX_NESTING


def class_of(entry: Mapping[str, Any]) -> type[Layer]:
    """The class that an entry names. An unknown one counts as a plain layer here, and is reported when it is built."""
    return LAYERS[entry["class"]] if entry.get("class") in LAYERS else Layer


def with_subnetworks(entries: Iterable[Any], depth: int = 0) -> Iterator[Mapping[str, Any]]:
    """These entries and those of their subnetworks, which all run in the same loop."""
    if depth > MAX_NESTING:
        raise ConfigError(f"networks are nested more than {MAX_NESTING} deep")
    for entry in entries:
        if isinstance(entry, Mapping):
            yield entry
            kind = class_of(entry)
            if kind.net_option and not kind.is_recurrent and isinstance(inner := entry.get(kind.net_option), Mapping):
                yield from with_subnetworks(inner.values(), depth + 1)


def names_with(net_dict: Mapping[str, Any], flag: str, depth: int = 0) -> Iterator[str]:
    """The references to the entries that set this option, also to those in subnetworks."""
    for name, entry in net_dict.items():
        if isinstance(entry, Mapping) and entry.get(flag):
            yield name
        elif isinstance(entry, Mapping) and not (kind := class_of(entry)).is_recurrent and depth < MAX_NESTING:
            inner = entry.get(kind.net_option or "")
            found = names_with(inner, flag, depth + 1) if isinstance(inner, Mapping) else ()
            yield from (f"{name}/{each}" for each in found)


def classes_in(entry: Any) -> set[type[Layer]]:
    """The classes of an entry and of all layers that its options hold."""
    return {class_of(value) for value in _values_in(entry) if isinstance(value, Mapping)}


def names_in(entry: Any) -> set[str]:
    """Every string in an entry, cut to what would be a layer's name in the outermost network."""
    return {value.rpartition(":")[2].partition("/")[0] for value in _values_in(entry) if isinstance(value, str)}


def may_read(entry: Any, names: Container[str], prefix: str = "") -> bool:
    """Whether an entry may refer to one of these layers beside it. `prefix` is the "base:" that leads out to them."""
    if isinstance(entry, str):
        return entry.startswith(prefix) and entry.removeprefix(prefix).removeprefix("prev:").partition("/")[0] in names
    if isinstance(entry, Mapping):
        inner = class_of(entry).net_option
        return any(may_read(x, names, prefix + "base:" * (key == inner)) for key, x in entry.items() if key != "class")
    return isinstance(entry, list | tuple) and any(may_read(item, names, prefix) for item in entry)


def outer_names_behind(name: str, net_dict: Mapping[str, Any]) -> set[str]:
    """The layers that an entry reads as "base:NAME", itself or through others, but not through a `choice`."""
    found, pending, seen = set(), [name], {name}
    while pending:
        entry = net_dict.get(pending.pop())
        if isinstance(entry, Mapping) and not class_of(entry).chooses_labels:
            found |= {
                x.removeprefix("base:") for x in _values_in(entry) if isinstance(x, str) and x.startswith("base:")
            }
            pending += (others := names_in(entry) - seen)
            seen |= others
    return found


def _values_in(entry: Any) -> Iterator[Any]:
    """The entry and all that is nested in it, each once, even if a dict contains itself."""
    pending, seen = [entry], set()
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen.add(id(value))
            yield value
            if isinstance(value, Mapping | list | tuple):
                pending += value.values() if isinstance(value, Mapping) else value
