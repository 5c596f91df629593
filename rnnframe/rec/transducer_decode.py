"""The search over a transducer's frames, built from the layers that train it."""

from __future__ import annotations

from collections.abc import Mapping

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
from rnnframe.network.scopes import NetScope
from rnnframe.options import option
from rnnframe.rec.ctc_decode import DropBlanks
from rnnframe.rec.layer import RecLayer
from rnnframe.search.ctc_prefix_beam import IsLabel
from rnnframe.search.transducer_beam import CurrentFrame, PreviousLabel, TransducerChoice
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import Dim


class RebuiltScope(NetScope):
    """The net dict around `loop`, built again inside its step on the same parameters.

    The layers in `given` take the place of those of their names.
    """

    def __init__(self, loop: RecLayer, role: str, given: Mapping[str, Layer], gate: Layer | None = None) -> None:
        self.outer = outer = loop.scope
        super().__init__(outer.net_dict)
        self.inherit(outer)
        self.parent, self.owner, self.param_path = outer.parent, outer.owner, outer.param_path
        self.path, self.loop, self.gate = f"{loop.inner.path}{role}:", loop, gate
        self.layers = dict(given)

    def data(self, key: str) -> Layer:
        return self.outer.data(key)

    def extra(self, prefix: str) -> NetScope:
        return self.outer.extra(prefix)

    def input_with(self, dim: Dim) -> Layer:
        return self.outer.input_with(dim)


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
        unit = {
            "prediction": {"class": "unmask", "from": "next_prediction", "mask": "prev:is_label"},
            "end": {"class": "copy", "from": "is_closing"},
        }
        limit = f"max_len_from({'base:' + self.encoder!r}) * {self.max_labels_per_frame + 1} + 1"
        given = {"from": [], "unit": unit, "max_seq_len": limit}
        loop = RecLayer(self.name, given, self.scope, Place(f"{self.path}:search"))
        inner, joint = loop.inner, self.template_links["joint"]
        choice = {"from": "joint", "beam_size": self.beam_size, "input_type": self.input_type}
        choice["initial_output"] = self.start_label
        own = [
            TransducerChoice("output", choice, inner, joint, self.blank_index, self.max_labels_per_frame),
            IsLabel("is_label", {"from": "output", "initial_output": True}, inner, self.blank_index),
            PreviousLabel("label", self.template_links[self.labels], inner),
            CurrentFrame("frame", self.frames, inner),
        ]
        inner.layers |= {layer.name: inner.add(layer) for layer in own}
        inner.layers["is_closing"] = inner.layers["frame"].sub_output("is_closing")
        predicting = RebuiltScope(loop, "predict", {self.labels: inner.layers["label"]}, inner.resolve("prev:is_label"))
        inner.layers["next_prediction"] = predicting.resolve(self.prediction)
        parts: dict[str, Layer] = {self.encoder: inner.layers["frame"], self.prediction: inner.resolve("prediction")}
        inner.layers["joint"] = RebuiltScope(loop, "join", parts).resolve(self.source_names()[0])
        return self.scope.add(loop)
