"""Networks composed in Python. `net_dict` turns them into plain net dicts.

Every registered layer class is a block here, under its name in camel case: `Linear`, `LayerNorm`, `SpecAugment`.
"""

# ruff: noqa: F401
import functools
from collections.abc import Callable

import rnnframe.rec  # registers the layers of a loop
from rnnframe.blocks.base import Block, LayerBlock, Placeholder, Value, block
from rnnframe.blocks.context import trace
from rnnframe.blocks.decoders import AttentionDecoder, TransformerDecoder, TransformerLanguageModel
from rnnframe.blocks.encoders import BlstmEncoder, ConformerEncoder, TransformerEncoder
from rnnframe.blocks.functions import Merge, detach, minimize, ones, rand_uniform, reduce_loss, sum, undefined, zeros
from rnnframe.blocks.loops import Decoder, Recurrence
from rnnframe.blocks.networks import net_dict, placeholders
from rnnframe.blocks.ready_made import Embedding
from rnnframe.blocks.transducer import TransducerDecoder
from rnnframe.core.registry import LAYERS
from rnnframe.errors import unknown

_OWN = [
    *("Block", "Value", "Placeholder", "LayerBlock", "block", "placeholders", "net_dict", "trace"),
    *("Recurrence", "Decoder", "TransducerDecoder", "Merge", "Embedding"),
    *("zeros", "ones", "rand_uniform", "undefined", "detach", "reduce_loss", "minimize"),
    *("BlstmEncoder", "TransformerEncoder", "ConformerEncoder", "AttentionDecoder", "TransformerDecoder"),
    "TransformerLanguageModel",
]


def _layer_classes() -> dict[str, str]:
    return {name.title().replace("_", ""): name for name in LAYERS.entries}


def __getattr__(name: str) -> Callable[..., Block]:
    classes = _layer_classes()
    if name not in classes:
        raise AttributeError(unknown("block", name, __dir__()))
    maker = functools.partial(LayerBlock, classes[name])
    maker.__doc__ = LAYERS[classes[name]].__doc__
    return maker


def __dir__() -> list[str]:
    return [*_OWN, "sum", *_layer_classes()]


__all__ = [*_OWN, *_layer_classes()]  # `sum` is left out, as it would hide Python's own
