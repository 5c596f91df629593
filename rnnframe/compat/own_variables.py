"""A config that is older than a setting may use its name for a variable of its own, and must run as before."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

from rnnframe.engine.config.settings import Settings
from rnnframe.engine.model_folder.manifest import is_model_folder
from rnnframe.errors import ConfigError
from rnnframe.pretrained.repository import names_repository
from rnnframe.search.options import SearchOptions

NEWER_SETTINGS = (
    *("pretrained", "new_labels", "freeze", "lora"),
    *("dev_metrics", "dev_metrics_interval", "dev_search_options", "search_options", "pause_margin_seconds"),
)
"""Those that neither RETURNN nor the first release has."""


def shadowed_settings(variables: Mapping[str, Any], read: Collection[str]) -> dict[str, str]:
    """The variables that only have a setting's name, each with the reason. The config's code uses those in `read`."""
    reasons = {
        name: _why_no_setting(name, variables[name]) for name in NEWER_SETTINGS if variables.get(name) is not None
    }
    has_network = variables.get("network") is not None or variables.get("get_network") is not None
    if "pretrained" in reasons and not (reasons["pretrained"] and has_network):
        return {}  # No older config starts from a pretrained model, or lacks a network.
    return {name: why for name, why in reasons.items() if why and (name in read or variables[name] is False)}


def _why_no_setting(name: str, value: Any) -> str | None:
    if name == "pretrained":
        return None if _is_model(value) else "it names no model"
    try:
        Settings({name: value})
        if name.endswith("search_options"):
            SearchOptions(value)
    except ConfigError as error:
        return str(error)
    if name == "new_labels":
        return "'pretrained' is not set"
    if name == "lora" and isinstance(value, Mapping):
        return None if "matrices" in value else "it has no key 'matrices'"
    if name in ("freeze", "lora") and not any("*" in pattern for pattern in value):
        return "it has no pattern with a '*', such as 'encoder*'"
    return None


def _is_model(value: Any) -> bool:
    if not isinstance(value, str):
        return hasattr(value, "_as_pretrained")
    path = os.path.expanduser(value)
    if os.path.lexists(path):
        return is_model_folder(path) or names_repository(path)
    owner = os.path.dirname(path)
    return bool(owner) and not os.path.isdir(owner) and names_repository(path)
