"""A dataset as a `tf.data.Dataset`, for training loops of your own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rnnframe.datasets.batching.batches import Batch, Batching, plan_batches
from rnnframe.datasets.batching.source import BatchSource
from rnnframe.datasets.templates import has_time
from rnnframe.errors import ConfigError, DataError, unknown
from rnnframe.lazy import tf


def as_tf_dataset(
    dataset: BatchSource, batch_size: int | None, pad_to: int | Mapping[str, int] | None, epoch: int
) -> Any:
    timed = [key for key, template in dataset.templates.items() if has_time(template)]
    widths = dict(pad_to) if isinstance(pad_to, Mapping) else {} if pad_to is None else dict.fromkeys(timed, pad_to)
    for key in widths.keys() - set(timed):
        raise ConfigError(f"pad_to: {unknown('data key with a time axis', key, timed)}")
    if batch_size is not None and batch_size < 1:
        raise ConfigError(f"batch_size must be at least 1, not {batch_size}")
    plan = plan_batches(dataset, Batching({"max_seqs": batch_size or 1}), epoch=epoch)
    for key, width in widths.items():
        lengths = plan.lengths(key)
        if lengths.max() > width:
            place = dataset.place(int(plan.order[lengths.argmax()]))
            raise DataError(f"{place}: {key!r} has {lengths.max()} frames, but pad_to is {width}")

    rows = [None] if batch_size else []
    signature = {f"{key}_lengths": tf.TensorSpec(rows, "int32") for key in timed}
    for key, template in dataset.templates.items():
        shape = [widths[key], *template.shape[1:]] if key in widths else template.shape
        signature[key] = tf.TensorSpec([*rows, *shape], template.dtype)

    def elements() -> Iterator[dict[str, np.ndarray]]:
        for batch in plan.batches():
            arrays = _arrays(batch, widths)
            yield arrays if batch_size else {name: array[0] for name, array in arrays.items()}

    generated = tf.data.Dataset.from_generator(elements, output_signature=signature)
    return generated.apply(tf.data.experimental.assert_cardinality(len(plan)))


def _arrays(batch: Batch, widths: Mapping[str, int]) -> dict[str, np.ndarray]:
    arrays = {}
    for key, (values, lengths) in batch.inputs.items():
        if key in widths:
            values = np.pad(values, [(0, 0), (0, widths[key] - values.shape[1]), *[(0, 0)] * (values.ndim - 2)])
        arrays[key] = values
        if lengths is not None:
            arrays[f"{key}_lengths"] = lengths
    return arrays
