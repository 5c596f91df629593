"""Which of a layer class's shortcuts still hold after a subclass has changed what it computes.

A class may promise things about its own `call`: that `call_sequence` gives the same, that it is a product, that it can
stream. A subclass that overrides `call` inherits those members, but nobody has promised them for its code.
"""

from __future__ import annotations

from collections.abc import Collection

from rnnframe.errors import ConfigError

_COMPUTING = ("call", "first_state", "matrices")
_KEPT_BY_VARIANTS = ("layer_class", "get_out_data_from_opts")


def _places(kind: type, names: Collection[str]) -> list[int]:
    """The places in the method resolution order of the classes that define one of these names."""
    return [place for place, base in enumerate(kind.__mro__) if not vars(base).keys().isdisjoint(names)]


def is_overridden(kind: type, member: str) -> bool:
    """Whether a subclass has replaced the member's first definition."""
    return len(_places(kind, [member])) > 1


def still_holds(kind: type, member: str) -> bool:
    """Whether no subclass has changed the computation since `member` was defined.

    An abstract base may define the member for the first `call` that a subclass adds.
    """
    calls = _places(kind, ["call"])[:-1]  # The last is that of `Layer`, which computes nothing.
    promised_at = min([_places(kind, [member])[0], *calls[-1:]])
    return not calls or _places(kind, _COMPUTING)[0] >= promised_at


def refuse_lost_overrides(kind: type, variant: type) -> None:
    """Refuse to build a `variant` in place of `kind` if that would drop what a subclass has overridden."""
    place = _places(kind, ["variant"])[0]
    own = [member for base in kind.__mro__[:place] for member in vars(base) if not member.startswith("_")]
    if lost := [member for member in own if hasattr(variant, member) and member not in _KEPT_BY_VARIANTS]:
        names = (vars(base).get("layer_class") for base in variant.__mro__)
        name = next(name for name in names if name and name != vars(kind.__mro__[place])["layer_class"])
        raise ConfigError(f"with these options, its own {lost[0]!r} would have no effect; derive it from {name!r}")
