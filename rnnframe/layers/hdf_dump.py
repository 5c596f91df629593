"""Marking values that the tasks other than training write to a file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import (
    WHOLE_SEQUENCES,
    Streaming,
)
from rnnframe.errors import ConfigError
from rnnframe.options import option
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


@register_layer_class
class HdfDump(Layer):
    """Has the tasks `eval`, `forward` and `search` write its input as an HDF dataset. Training refuses it.

    Output: the input. Set `is_output_layer` if no layer reads it. The file must not exist yet.
    """

    layer_class = "hdf_dump"
    ignored_options = {"dump_per_run": "each run of a task writes one file"}

    filename: str | Callable = option(help="The file, or a function of `dataset_name` and `epoch` that gives it.")
    extra: Mapping[str, Ref] | None = option(None, "Further layers to write, by their data key in the file.")
    labels: tuple[str, ...] | None = option(None, "The names of the input's classes.")
    extend_existing_file: bool = option(False, "Must be False: a file appears whole or not at all.")
    dump_whole_batches: bool = option(False, "Must be False: a file never depends on how its batches were made.")

    def link(self) -> None:
        super().link()
        if "data" in self.sub_output_names():
            raise ConfigError("the key 'data' holds the input, so it cannot be in 'extra'")
        if self.extend_existing_file:
            self.refusal = ConfigError("'extend_existing_file' is not supported; 'HDFDataset' reads several 'files'")
        if self.dump_whole_batches:
            self.refusal = ConfigError("'dump_whole_batches' is not supported; the file holds each sequence by its tag")
        if self.scope.training:
            self.refusal = ConfigError(
                "only the tasks 'eval', 'forward' and 'search' write an 'hdf_dump'; leave it out here"
            )
        # A refused layer must raise its error even if nothing reads it, or its file would silently be missing.
        self.has_effect = self.refusal is not None

    def sub_output_names(self) -> Iterable[str]:
        return self.extra or ()

    def plan(self) -> Data:
        for key, name in (self.extra or {}).items():
            self.declare_sub_output(key, self.template(name))
        return self.input

    def streaming(self, time: Dim) -> Streaming:
        return WHOLE_SEQUENCES

    def call(self, run: Call) -> Data:
        for key, name in (self.extra or {}).items():
            run.emit(key, run[name])
        return run.input
