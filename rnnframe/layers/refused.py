"""RETURNN's layer classes that rnnframe does not have, each with the reason that its message gives."""

NEEDS_RASR = "it needs the external RASR program"

REFUSED_LAYERS: dict[str, str] = {}
