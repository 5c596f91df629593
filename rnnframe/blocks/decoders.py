"""Ready-made decoders. Each is applied to an encoder's frames and the target, has its loss, and can search."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rnnframe.blocks.base import Block, LayerBlock, Value, block
from rnnframe.blocks.context import changed, current
from rnnframe.blocks.encoders import SelfAttending
from rnnframe.blocks.loops import Decoder
from rnnframe.blocks.ready_made import Embedding, ReadyMade, linear, normalized, scoped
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

    def decoded(self, step: Callable[..., Any], memory: Value, target: Value) -> Value:
        limits = {key: getattr(self, key) for key in ("beam_size", "length_ratio", "length_extra")}
        name = current().prefix
        with changed(prefix=""):
            return Decoder(block(step), name=name, **limits)(memory, target)

    def probabilities(self, frame: Value, embedded: Value, target: Value) -> Value:
        options: dict[str, Any] = {"loss": "ce", "loss_opts": {"label_smoothing": self.label_smoothing}}
        if self.loss_scale != 1:
            options["loss_scale"] = self.loss_scale
        if self.tie_embeddings:
            options |= {"use_transposed_weights": True, "reuse_params": {"map": {"W": embedded, "b": None}}}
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


class TransformerDecoder(Decoding, SelfAttending):
    """The attention weights of its layer N are the layer "N_attention_weights" of its loop."""

    def network(self, memory: Value, target: Value) -> Value:
        memories = [scoped(str(index), self._keys_and_values, memory) for index in range(self.layers)]
        return self.decoded(lambda label: self._step(memories, target, label), memory, target)

    def _step(self, memories: list[tuple[Value, Value]], target: Value, label: Value) -> Value:
        embedded = (self.embedding or Embedding(self.width))(label)
        frame = self.with_positions(embedded)
        for index, (keys, values) in enumerate(memories):
            frame = scoped(f"{index}_self_attention", self.self_attention, frame)
            frame = scoped(f"{index}_attention", self._attention, frame, keys, values)
            frame = scoped(f"{index}_feed_forward", self.feed_forward, frame)
        return self.probabilities(normalized(frame), embedded, target)

    def _by_head(self, frames: Value, name: str) -> Value:
        projected = linear(self.width, name, with_bias=False)(frames)
        return LayerBlock("split_dims", "F", [self.heads, self.width // self.heads], name=f"{name}_by_head")(projected)

    def _keys_and_values(self, memory: Value) -> tuple[Value, Value]:
        return self._by_head(memory, "keys"), self._by_head(memory, "values")

    def _attention(self, frame: Value, keys: Value, values: Value) -> Value:
        query = self._by_head(normalized(frame), "query")
        energy = LayerBlock("dot", red1="F", red2="F", var1="T", var2=None, name="energy")(keys, query)
        factor = (self.width // self.heads) ** -0.5
        weights = LayerBlock("softmax_over_spatial", energy_factor=factor, name="weights")(energy)
        weights = self.dropped(weights, self.attention_dropout)
        by_head = LayerBlock("generic_attention", weights, values, name="context_by_head")()
        context = LayerBlock("merge_dims", "static", name="context")(by_head)
        return frame + self.dropped(linear(self.width, "out")(context))
