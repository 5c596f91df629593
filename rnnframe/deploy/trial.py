"""A trial run that shows whether a layer with the user's own code works frame by frame."""

from __future__ import annotations

import numpy as np

from rnnframe.core.environment import Environment
from rnnframe.core.layer import Layer
from rnnframe.deploy.causality import refusal
from rnnframe.lazy import tf
from rnnframe.network.runner import evaluate
from rnnframe.network.templates import blame_layer
from rnnframe.tensor.data import Data
from rnnframe.tensor.rows import Rows

_TRIAL_PIECES = (slice(0, 1), slice(1, 14), slice(14, 32))


def try_in_pieces(layer: Layer, environment: Environment) -> None:
    """Refuse the layer unless it gives the same result for a random input in pieces as for that input whole."""
    random, rows = np.random.default_rng(0), Rows(2)

    def made_up(template: Data) -> Data:
        shape = [2 if dim.is_batch else dim.dimension or _TRIAL_PIECES[-1].stop for dim in template.dims]
        is_real = template.dtype.startswith(("float", "complex"))
        values = random.normal(size=shape) if is_real else random.integers(template.sparse_dim or 2, size=shape)
        tensor = tf.as_string(values) if template.dtype == "string" else tf.constant(values.astype(template.dtype))
        return template.replace(placeholder=tensor, rows=rows if template.batch_dim else None)

    def cut(value: Data, frames: slice) -> Data:
        tensor = value.placeholder[tuple(frames if dim.is_dynamic else slice(None) for dim in value.dims)]
        lengths = {dim: tf.fill([2], frames.stop - frames.start) for dim in value.dynamic_dims}
        return value.replace(placeholder=tensor, lengths=lengths)

    def output(frames: slice) -> Data:
        return evaluate(layer, environment.replace(rows=rows), {x: cut(inputs[x], frames) for x in inputs})[layer]

    inputs = {other: made_up(other.output.with_first()) for other in layer.inputs}
    with blame_layer(layer):
        whole = output(slice(0, _TRIAL_PIECES[-1].stop))
        for frames in _TRIAL_PIECES:
            found, expected = output(frames).placeholder.numpy(), cut(whole, frames).placeholder.numpy()
            is_inexact = found.dtype.kind in "fc" and found.shape == expected.shape
            if not (np.allclose(found, expected, 1e-3, 1e-4, True) if is_inexact else np.array_equal(found, expected)):
                raise refusal("its code makes a frame depend on other frames, or on its position")
