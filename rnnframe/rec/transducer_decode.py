"""The search over a transducer's frames, built from the layers that train it."""

from __future__ import annotations

from rnnframe.core.call import Call
from rnnframe.core.common_options import Ref
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.scope import Place
from rnnframe.core.streaming import NotStreamable, Streaming
from rnnframe.errors import ConfigError
from rnnframe.limits import MAX_BEAM_SIZE
from rnnframe.losses.softmax import InputType
from rnnframe.network.composite import CompositeLayer
from rnnframe.options import option
from rnnframe.rec.ctc_decode import DropBlanks
from rnnframe.rec.layer import RecLayer
from rnnframe.rec.rebuilding import RebuiltScope, held
from rnnframe.search.blank_layers import IsLabel, PreviousLabel
from rnnframe.search.transducer_beam import CurrentFrame, TransducerChoice
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


@register_layer_class
class TransducerDecode(DropBlanks, CompositeLayer):
    """The beam search of a transducer, which sums over alignments. Its source is the layer with the loss `transducer`.

    Output: a beam of different label sequences, for `decide`. Outside search it gives the target.
    """

    layer_class = "transducer_decode"
    differs_under_search = True
    merge_repeats = False

    encoder: Ref = option(help="The frames that the joint network reads.")
    labels: Ref = option(help="What the prediction network reads: the target after `start_label`.")
    prediction: Ref = option(help="What the joint network reads of it. Its layers must be able to run step by step.")
    start_label: int = option(0, "The first entry of `labels`.", minimum=0)
    beam_size: int = option(8, "The hypotheses kept for each sequence.", minimum=1, maximum=MAX_BEAM_SIZE)
    max_labels_per_frame: int = option(10, "After so many, a frame must give the blank.", minimum=1, maximum=1000)
    input_type: InputType = option("prob", "What the source holds.")

    def link(self) -> None:
        super().link()
        if len(self.source_layers) != 1:
            raise ConfigError(f"expected one source, found {len(self.source_layers)}")
        self.frames = self.links[self.encoder]
        # The layers that train are planned, but do not run.
        self.template_links, self.links = {**self.links, "joint": self.source_layers[0]}, {}
        if self.scope.search:
            self.source_layers = [self._search()]
        else:
            self.source_layers = [self.scope.target(self.common.target_key or self.scope.default_target)]

    def plan(self) -> Data:
        count = self.template(self.labels).dim
        if count and self.start_label >= count:
            raise ConfigError(f"expected a 'start_label' among the {count} labels, found {self.start_label}")
        return super().plan() if self.scope.search else self.input

    def streaming(self, time: Dim) -> Streaming:
        return NotStreamable("outside a search it only repeats the target; see `Model.recognizer`")

    def call(self, run: Call) -> Data:
        return super().call(run) if self.scope.search else run.input

    def _search(self) -> Layer:
        """A loop whose output is a label, or the blank."""
        unit = {"end": {"class": "copy", "from": "is_closing"}}
        limit = f"max_len_from({'base:' + self.encoder!r}) * {self.max_labels_per_frame + 1} + 1"
        given = {"from": [], "unit": unit, "max_seq_len": limit}
        loop = RecLayer(self.name, given, self.scope, Place(f"{self.path}:search"))
        inner, joint = loop.inner, self.template_links["joint"]
        choice = {"from": "joint", "beam_size": self.beam_size, "input_type": self.input_type}
        choice["initial_output"] = self.start_label
        own = [
            TransducerChoice("output", choice, inner, joint, self.blank_index, self.max_labels_per_frame),
            IsLabel("is_label", {"from": "output", "initial_output": True}, inner, self.blank_index),
            CurrentFrame("frame", self.frames, inner),
        ]
        inner.layers |= {layer.name: inner.add(layer) for layer in own}
        inner.layers["is_closing"] = inner.layers["frame"].sub_output("is_closing")
        inner.layers["joint"] = self.joint_in(loop, "", inner.layers["frame"], self.prediction_in(loop, ""))
        return self.scope.add(loop)

    def prediction_in(self, loop: RecLayer, prefix: str) -> Layer:
        """The prediction network's output after the labels so far, in the step of a transducer's search."""
        inner = loop.inner
        label = inner.add(PreviousLabel(f"{prefix}label", self.scope.resolve(self.labels), inner))
        gate = inner.resolve("prev:is_label")
        scope = RebuiltScope(self.scope, loop, f"{prefix}predict", {self.labels: label}, gate)
        return held(f"{prefix}prediction", scope.resolve(self.prediction), gate, loop)

    def joint_in(self, loop: RecLayer, prefix: str, frame: Layer, prediction: Layer) -> Layer:
        """The joint network's output for one frame and one prediction."""
        parts: dict[str, Layer] = {self.encoder: frame, self.prediction: prediction}
        return RebuiltScope(self.scope, loop, f"{prefix}join", parts).resolve(self.source_names()[0])
