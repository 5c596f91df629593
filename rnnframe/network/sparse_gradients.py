"""Which parameters have sparse gradients. That depends on the network alone, and not on how it is run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rnnframe.core.layer import Layer
from rnnframe.core.params import Param


def find_sparse_params(running: Iterable[Layer], params: Mapping[str, Param]) -> list[str]:
    """The trained parameters that are used only to look up rows by label.

    Their gradient is a set of rows, one for each lookup. Any other use, such as `L2` or a tied output layer, adds a
    dense gradient, which makes the sum dense.
    """
    looked_up: set[str] = set()
    dense: set[str] = set()
    for layer in (each for reader in running for each in (reader, *reader.param_lenders)):
        embeddings = (
            ()
            if layer.common.param_dropout or layer.common.param_variational_noise or not layer.keeps("embeddings")
            else layer.embeddings.values()
        )
        for key, param in layer.params.items():
            dense.update(param.derived_from, [param.name] if param.updater_opts else [])
            (looked_up if key in embeddings else dense).add(param.name)
    return [name for name, param in params.items() if name in looked_up - dense and param.trainable and not param.l2]
