"""Resolves the ways in which a config names an axis, such as "T", "static:0" or -1, to dims."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from rnnframe.errors import ConfigError, unknown
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim

Axis: TypeAlias = str | int | Dim
Axes: TypeAlias = Axis | tuple[Axis, ...]

_GROUPS: dict[str, Callable[[Data, Dim], bool]] = {
    "spatial": lambda data, dim: not dim.is_batch and dim != data.feature_dim,
    "spatial_except_time": lambda data, dim: not dim.is_batch and dim not in (data.feature_dim, data.time_dim),
    "static": lambda data, dim: dim.is_static,
    "dyn": lambda data, dim: dim.is_dynamic,
    "except_batch": lambda data, dim: not dim.is_batch,
    "except_time": lambda data, dim: not dim.is_batch and dim != data.time_dim,
    "all": lambda data, dim: True,
}
_SYNONYMS = {"s": "spatial", "dynamic": "dyn", "*": "all", "batch": "b", "time": "t", "feature": "f", "feat": "f"}
_ROLES = {"b": "batch", "t": "time", "f": "feature"}


def find_dims(data: Data, axes: Axes | None) -> tuple[Dim, ...]:
    """The dims of the template `data` that `axes` names, in the order given."""
    if axes is None:
        return ()
    if isinstance(axes, tuple | list):
        dims: list[Dim] = []
        for axis in axes:  # A dim that is listed twice names both of its repetitions.
            other = axis.among(dim for dim in data.dims if dim not in dims) if isinstance(axis, Dim) else None
            dims += [other] if other else find_dims(data, axis)
        return tuple(dict.fromkeys(dims))
    if isinstance(axes, Dim):
        if (found := axes.among(data.dims)) is None:
            raise ConfigError(f"expected the axis {axes.name!r}, found {data}")
        return (found,)
    if isinstance(axes, int):
        return (_pick(data.dims, axes, axes, data),)
    return _spelled(data, axes)


def find_dim(data: Data, axis: Axes) -> Dim:
    """The dim that `axis` names. It is an error if it names none or several."""
    dims = find_dims(data, axis)
    if len(dims) != 1:
        raise ConfigError(f"expected {axis!r} to name one axis, but it names {len(dims)} in {data}")
    return dims[0]


def permuted(data: Data, perm: Mapping[Any, Axis] | Sequence[Axis]) -> list[Dim]:
    """The dims in a new order: all listed, or by a dict from the place of an axis to the axis that goes there."""
    if isinstance(perm, Mapping):
        moved = {find_dim(data, place): find_dim(data, axis) for place, axis in perm.items()}
        others = (dim for dim in data.dims if dim not in moved.values())
        dims = [moved.get(dim) or next(others) for dim in data.dims]
    else:
        dims = [find_dim(data, axis) for axis in perm]
    if len(dims) != len(data.dims) or set(dims) != set(data.dims):
        raise ConfigError(f"expected 'perm' to give each axis of {data} one place, found {perm}")
    return dims


def _spelled(data: Data, spelling: str) -> tuple[Dim, ...]:
    word, colon, argument = spelling.lower().partition(":")
    word = _SYNONYMS.get(word, word)
    numbered = argument.lstrip("-").isdigit()
    if word in _GROUPS and (numbered or not colon):
        group = tuple(dim for dim in data.dims if _GROUPS[word](data, dim))
        return (_pick(group, int(argument), spelling, data),) if colon else group
    if (word == "dim" and numbered) or word in ("stag", "stag-single", "tag"):
        if word == "dim":
            matches = [dim for dim in data.dims if dim.size == int(argument)]
        elif word == "tag":
            matches = [dim for dim in data.dims if argument == dim.name.lower()]
        elif word == "stag":
            matches = _named(data, argument)
        else:
            index, _, text = argument.partition(":")
            named = tuple(dim for dim in data.dims if text in dim.name.lower())
            matches = [_pick(named, int(index), spelling, data)]
        if len(matches) != 1:
            raise ConfigError(f"expected {spelling!r} to name one axis, but it names {len(matches)} in {data}")
        return (matches[0],)
    if word == "t?":
        return (data.time_dim,) if data.time_dim else ()
    if word and not colon and set(word) <= set(_ROLES):
        return tuple(_by_role(data, _ROLES[letter]) for letter in word)
    raise ConfigError(unknown("axis", spelling, [*_GROUPS, "B", "T", "F", "T?", "dim:N", "stag:NAME"]))


def _named(data: Data, text: str) -> list[Dim]:
    """The dims with this text in their names. RETURNN joins the parts of some names by "_", where these have ":"."""
    dims = [dim for dim in data.dims if not dim.is_batch]
    found = [dim for dim in dims if text in dim.name.lower()]
    found = found or [dim for dim in dims if text.replace("_", ":") in dim.name.lower().replace("_", ":")]
    return [dim for dim in found if dim != data.feature_dim] or found


def _by_role(data: Data, role: str) -> Dim:
    dim: Dim | None = getattr(data, f"{role}_dim")
    if dim is None and role == "feature" and not data.sparse and len(data.dynamic_dims) > 1:
        dim = [x for x in data.dynamic_dims if x != data.time_dim][-1]  # As in the product of two sequences.
    if dim is None:
        raise ConfigError(f"expected a {role} axis, found {data}")
    return dim


def _pick(dims: tuple[Dim, ...], index: int, spelling: Axis, data: Data) -> Dim:
    if not -len(dims) <= index < len(dims):
        raise ConfigError(f"there is no axis {spelling!r} in {data}")
    return dims[index]
