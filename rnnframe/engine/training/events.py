"""The events that the setting `tf_log_dir` asks for."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from rnnframe.lazy import tf
from rnnframe.storage import StorageError


class Events:
    """Scalars for TensorBoard, which need not be installed to write them."""

    def __init__(self, folder: str) -> None:
        try:
            self._writer = tf.summary.create_file_writer(folder)
        except tf.errors.OpError as error:
            raise StorageError(f"cannot write TensorBoard events to {folder}") from error

    def add(self, values: Mapping[str, float], step: int) -> None:
        with contextlib.suppress(tf.errors.OpError), self._writer.as_default(), tf.device("CPU"):
            summary = tf.raw_ops.ScalarSummary(tags=list(values), values=[float(value) for value in values.values()])
            tf.summary.experimental.write_raw_pb(summary, step=step)
            self._writer.flush()
