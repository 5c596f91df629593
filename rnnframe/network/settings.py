"""The settings that decide what a network computes, and how."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from rnnframe.options import Configurable, option


class NetworkSettings(Configurable):
    option_noun = "setting"

    behavior_version: int | None = option(None, "Which of RETURNN's generations of defaults applies.", minimum=0)
    random_seed: int = option(42, "Decides initial weights, dropout and all other noise.")
    target: str = option("classes", "The data key of a loss that names none.")
    param_variational_noise: float | None = option(None, "Every layer's default for this option.", minimum=0)
    param_dropout: float | None = option(None, "Every layer's default for this option.", minimum=0, maximum=1)
    param_dropout_min_ndim: int | None = option(None, "Every layer's default for this option.", minimum=0)
    optimize_move_layers_out: bool = option(True, "Compute a loop's layers without feedback for all steps at once.")
    eager: bool = option(False, "Run operation by operation, so that a debugger can step through the layers.")
    jit_compile: bool = option(False, "Compile the network with XLA, on batches padded to a few sizes.")
    mixed_precision: Literal["bfloat16", "float16"] | None = option(None, "The precision of matrix products.")
    inference_precision: Literal["int8", "bfloat16", "reduced"] | None = option(
        None,
        'That in search and forwarding. "reduced" is [the faster one](performance.md#reduced-precision).',
    )
    decouple_constraints: bool = option(
        False, "`L2` leaves the objective. Instead, each step multiplies the layer's parameters by 1 - 2 `L2`."
    )
    freeze: str | Sequence[str] = option((), "[Patterns](fine-tuning.md#freezing) for parameters that are not trained.")
    lora: str | Sequence[str] | Mapping[str, Any] | None = option(
        None, "Train only [low-rank adapters](fine-tuning.md#lora) of these matrices."
    )
