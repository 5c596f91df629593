"""Ready-made decoders. Each is applied to an encoder's frames and the target, has its loss, and can search."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rnnframe.blocks.base import Block, LayerBlock, Value, block
from rnnframe.blocks.context import changed, current
from rnnframe.blocks.loops import Decoder
from rnnframe.blocks.ready_made import Embedding, ReadyMade, linear, scoped
from rnnframe.blocks.transformer_parts import TransformerStack
from rnnframe.options import option


class Decoding(ReadyMade):
    default_name = "decoder"

    label_smoothing: float = option(0.1, "The share of the target spread over other labels.", minimum=0, maximum=1)
    loss_scale: float = option(1.0, "The cross-entropy's weight in the objective.", minimum=0)
    tie_embeddings: bool = option(False, "Score the labels with the matrix that embeds them.")
    embedding: Block | None = option(None, "An `Embedding` to share, as with the encoder.")
    beam_size: int = option(8, "The hypotheses that a search keeps.", minimum=1)
    length_ratio: float = option(2.0, "A search takes at most this many steps for each frame...", minimum=0)
    length_extra: int = option(10, "...and this many more.", minimum=0)
    start_label: int = option(0, "The label that the decoder reads first.", minimum=0)
    end_label: int | tuple[int, ...] = option(0, "The label that ends a hypothesis, or several.", minimum=0)

    def decoded(self, step: Callable[..., Any], *inputs: Value, prompted: bool = False) -> Value:
        keys = ("beam_size", "length_ratio", "length_extra", "start_label", "end_label")
        options = {key: getattr(self, key) for key in keys}
        name = current().prefix
        with changed(prefix=""):
            return Decoder(block(step), name=name, prompted=prompted, **options)(*inputs)

    def probabilities(self, frame: Value, embedded: Value, target: Value, with_bias: bool = True) -> Value:
        options: dict[str, Any] = {"loss": "ce", "loss_opts": {"label_smoothing": self.label_smoothing}}
        if self.loss_scale != 1:
            options["loss_scale"] = self.loss_scale
        if not with_bias:
            options["with_bias"] = False
        if self.tie_embeddings:
            shared = {"W": embedded, **({"b": None} if with_bias else {})}
            options |= {"use_transposed_weights": True, "reuse_params": {"map": shared}}
        return LayerBlock("softmax", target=target, name="probabilities", **options)(frame)


class AttentionDecoder(Decoding):
    """An LSTM with additive attention. The attention weights are the layer "weights" of its loop."""

    width: int = option(256, "The size of the LSTM.", minimum=1)
    layers: int = option(1, "The number of LSTMs.", minimum=1)
    embedding_width: int | None = option(None, "Of labels, and of what scores them. Default: `width`.", minimum=1)
    attention_width: int | None = option(None, "The size of keys and queries. Default: `width`.", minimum=1)
    coverage: bool = option(True, "Tell attention how much weight each frame has had so far.")

    def network(self, memory: Value, target: Value) -> Value:
        keys = linear(self.attention_width or self.width, "keys")(memory)
        step = functools.partial(self._step, memory, keys, target)
        if self.coverage:
            return self.decoded(lambda label, context, spent: step(label, context, spent), memory, target)
        return self.decoded(lambda label, context: step(label, context, None), memory, target)

    def _step(
        self, memory: Value, keys: Value, target: Value, label: Value, context: Value, spent: Value | None
    ) -> tuple[Value, ...]:
        embedding_width, attention_width = self.embedding_width or self.width, self.attention_width or self.width
        embedded = (self.embedding or Embedding(embedding_width))(label)
        previous = self.dropped(embedded * embedding_width**0.5)
        state = LayerBlock("rec", "nativelstm2", self.width, name="lstm")(previous, context)
        for _ in range(self.layers - 1):
            state = LayerBlock("rec", "nativelstm2", self.width, name="lstm", **self.dropping())(state)
        summands = [keys, linear(attention_width, "query", with_bias=False)(state)]
        summands += [linear(attention_width, "coverage", with_bias=False)(spent)] if spent else []
        hidden = LayerBlock("combine", "add", activation="tanh", name="energy_hidden")(summands)
        weights = LayerBlock("softmax_over_spatial", name="weights")(linear(1, "energy", with_bias=False)(hidden))
        stated = {"n_out": memory.shape.sizes[-1]} if memory.shape else {}
        context = LayerBlock("generic_attention", weights, memory, name="context", **stated)()
        wide = linear(2 * embedding_width, "readout_pairs", **self.dropping())(state, context, previous)
        readout = self.dropped(LayerBlock("reduce_out", "max", 2, name="readout")(wide))
        return self.probabilities(readout, embedded, target), context, *([spent + weights] if spent else [])


class DecodingTransformer(Decoding, TransformerStack):
    output_scale: float = option(1.0, "Multiplies the last layer's result, before the labels are scored.")

    def step(self, memories: list[tuple[Value, Value]], bias: list[Value], target: Value, label: Value) -> Value:
        embedded = (self.embedding or Embedding(self.width))(label)
        frame = self.first_frames(embedded)
        for index in range(self.layers):
            frame = scoped(f"{index}_self_attention", self.self_attention, frame, *bias)
            if memories:
                frame = scoped(f"{index}_attention", self.cross_attention, frame, *memories[index])
            frame = scoped(f"{index}_feed_forward", self.feed_forward, frame)
        frame = self.last_frames(frame)
        frame = frame if self.output_scale == 1 else frame * self.output_scale
        return self.probabilities(frame, embedded, target, with_bias="output" in self.biases)


class TransformerDecoder(DecodingTransformer):
    """The attention weights of its layer N are the layer "N_attention_weights" of its loop."""

    def network(self, memory: Value, target: Value) -> Value:
        memories = [scoped(str(index), self.keys_and_values, memory) for index in range(self.layers)]
        bias = self.position_bias()
        return self.decoded(lambda label: self.step(memories, bias, target, label), memory, target)


class TransformerLanguageModel(DecodingTransformer):
    """A decoder without an encoder. It is applied to a target, or to a prompt and the target that continues it."""

    length_ratio: float = option(
        0.0, "A search takes at most this many steps for each label of the prompt...", minimum=0
    )
    length_extra: int = option(256, "...and this many more.", minimum=0)

    def network(self, first: Value, second: Value | None = None) -> Value:
        inputs, bias = [first] if second is None else [first, second], self.position_bias()
        return self.decoded(lambda label: self.step([], bias, inputs[-1], label), *inputs, prompted=len(inputs) == 2)
