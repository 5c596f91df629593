"""`TemplateRequest`: the builder's call of a class's `get_out_data_from_opts`.

That is a class method, so it does not get the layer. Its base version needs the layer, whose `plan` declares the
parameters. The list of sources therefore carries the request, through any override that passes it on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rnnframe.errors import ConfigError
from rnnframe.tensor.data import Data

Node = TypeVar("Node")


@dataclass(frozen=True)
class TemplateRequest(Generic[Node]):
    layer: Node
    named_class: Any
    """The layer class that the net dict names."""
    name: str
    sources: list[Node]
    options: dict[str, Any]

    def send(self) -> Data:
        sources = _Sources(self.sources)
        sources.request = self
        template = self.named_class.get_out_data_from_opts(name=self.name, sources=sources, **self.options)
        if not isinstance(template, Data):
            raise ConfigError(f"expected a Data from its get_out_data_from_opts, found {template!r:.80}")
        return template

    @staticmethod
    def carried_by(sources: Sequence[Any]) -> TemplateRequest[Any] | None:
        return sources.request if isinstance(sources, _Sources) else None

    def matches(self, kind: type, name: str, sources: Sequence[Any], options: Mapping[str, Any]) -> bool:
        """Whether these are the arguments that were sent."""
        if (kind, name, list(sources)) != (self.named_class, self.name, self.sources):
            return False
        return options.keys() == self.options.keys() and all(options[key] is self.options[key] for key in options)


class _Sources(list[Any]):
    request: TemplateRequest[Any]
