"""Calls of a config's own functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from rnnframe.errors import ConfigError


def call_back(setting: str, function: Callable[..., Any], **offered: Any) -> Any:
    """Call `function` with those of the offered keywords that it takes.

    A signature that does not fit would raise outside the config's code, so it gets a message that names the setting.
    """
    signature = inspect.signature(function)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    keywords = {name: value for name, value in offered.items() if takes_all or name in signature.parameters}
    try:
        signature.bind(**keywords)
    except TypeError:
        raise ConfigError(
            f"{setting!r} is called with the keywords {', '.join(offered)}, but takes {signature}"
        ) from None
    return function(**keywords)
