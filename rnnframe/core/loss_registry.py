"""Loss classes by the name that a net dict gives as "loss". A layer's width can depend on its loss."""

from __future__ import annotations

from typing import Any

from rnnframe.core.refused import NEEDS_RASR
from rnnframe.registry import Registry

REFUSED_LOSSES = {
    **dict.fromkeys(("sprint", "fast_bw"), NEEDS_RASR),
    "neural_transducer": "use the full-sum loss 'transducer'",
    "generic_ce": "use 'ce', which also takes distributions as targets",
    "deep_clustering": "compute it in an 'eval' layer with the loss 'as_is'",
    "triplet_loss": "compute it in an 'eval' layer with the loss 'as_is'",
}

LOSSES: Registry[Any] = Registry("loss", REFUSED_LOSSES, per_config=True)
"""Its entries are subclasses of `Loss`."""
