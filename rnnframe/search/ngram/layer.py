"""The layer `kenlm`, with which a net dict itself reads an n-gram model."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rnnframe.core.call import Call
from rnnframe.core.layer import Layer
from rnnframe.core.registry import register_layer_class
from rnnframe.core.streaming import NotStreamable, Streaming
from rnnframe.datasets.io.files import FileName
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary
from rnnframe.errors import ConfigError
from rnnframe.lazy import Tensor, tf
from rnnframe.options import option
from rnnframe.search.ngram.arpa import UNKNOWN_ID
from rnnframe.search.ngram.model import History, NgramModel
from rnnframe.search.scorer import State
from rnnframe.search.words.prefix_tree import ROOT, PrefixTree, text_tables, value_at, with_text
from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim


@register_layer_class
class KenLm(Layer):
    """By how much a label changes an n-gram model's log-probability of the text so far, in a loop or along time.

    Output: a number for each input label, or with `dense_output` one for each label that could follow it.
    """

    layer_class = "kenlm"
    ignored_options = {"debug": "it only prints"}

    lm_file: FileName = option(help="The model, as an ARPA file, which may be compressed.")
    vocab_file: FileName = option(help="The names of the labels. The end of a sentence is the label `</s>`.")
    vocab_unknown_label: str | None = option("UNK", "The label that stands for the model's `<unk>`.")
    bpe_merge_symbol: str | None = option(
        None, "Ends each label that does not end a word. Until it is finished, a word counts as `<unk>`."
    )
    input_step_offset: int = option(0, "So many first inputs are skipped, such as 1 for `prev:output`.", minimum=0)
    dense_output: bool = option(False, "Score every label that could come next.")

    def link(self) -> None:
        super().link()
        self._files = _LazyTables(self.lm_file, self.vocab_file, self.vocab_unknown_label, self.bpe_merge_symbol)

    def plan(self) -> Data:
        data = self.input
        in_loop = data.dims == (BATCH,) and self.scope.loop is not None
        if not data.sparse or not data.dim or not (in_loop or (len(data.dims) == 2 and data.batch_dim)):
            raise ConfigError(f"expected a sequence of labels or, in a loop, one label, found {data}")
        if data.dim != len(self._files.names):
            raise ConfigError(f"'vocab_file' has {len(self._files.names)} labels, but the input is {data}")
        if in_loop:
            for name, first in self._files.first_state().items():
                self.declare_state(name, Data.of([BATCH, self.new_dim(len(first), name)], first.dtype.name))
        dims = sorted(data.dims, key=lambda dim: dim != data.batch_dim)
        return Data.of([*dims, *([self.new_dim(data.dim)] if self.dense_output else [])])

    def streaming(self, time: Dim) -> Streaming:
        return NotStreamable("it scores a text from its start")

    def first_state(self, run: Call) -> None:
        for name, value in self._files.first_state().items():
            run.create_state_var(name, value)

    def call(self, run: Call) -> Tensor:
        labels = tf.cast(run.input.placeholder, tf.int32)
        if not self.states:
            return self._along_time(labels)
        state, scores = self._step({name: var.read() for name, var in run.state_vars.items()}, labels)
        for name, var in run.state_vars.items():
            var.set_final_value(state[name])
        return scores

    def _along_time(self, labels: Tensor) -> Tensor:
        rows, sizes = tf.shape(labels)[0], [len(self._files.names)] * self.dense_output
        first = {name: tf.tile(x[None], [rows, 1]) for name, x in self._files.first_state().items()}
        start = first, tf.zeros([rows, *sizes])
        _, scores = tf.scan(lambda before, label: self._step(before[0], label), tf.transpose(labels), start)
        return tf.experimental.numpy.swapaxes(scores, 0, 1)

    def _step(self, state: State, label: Tensor) -> tuple[State, Tensor]:
        model, tables, label = self._files.model, self._files.tensors, label[:, None]
        node, ends_word = with_text(tables, state["node"], label), tf.gather(tables["ends_word"], label)
        old = History(state["hashes"], state["backoffs"])
        history = model.following(tables, old, value_at(tables, "id", node))._asdict()
        new = {name: tf.where(ends_word, x, state[name]) for name, x in history.items()}
        new["node"] = tf.where(ends_word, np.int64(ROOT), node)
        counts = state["steps"] >= self.input_step_offset
        new = {name: tf.where(counts, x, state[name]) for name, x in new.items()} | {"steps": state["steps"] + 1}
        if self.dense_output:
            return new, self._changes(new, tf.range(len(self._files.names))[None])
        return new, tf.where(counts, self._changes(state, label), 0.0)[:, 0]

    def _changes(self, state: State, labels: Tensor) -> Tensor:
        model, tables, history = self._files.model, self._files.tensors, History(state["hashes"], state["backoffs"])
        if not self.bpe_merge_symbol:
            return model.log_probs(tables, history, tf.gather(tables["ids"], labels))
        words, unknown = value_at(tables, "id", with_text(tables, state["node"], labels)), np.int64(UNKNOWN_ID)
        words = tf.where(tf.gather(tables["ends_word"], labels), words, unknown)
        unfinished = tf.where(tf.equal(state["node"], ROOT), 0.0, model.log_probs(tables, history, unknown))
        return model.log_probs(tables, history, words) - unfinished


class _LazyTables:
    """What a layer reads from its files, when it first needs it."""

    def __init__(self, lm_file: FileName, vocab_file: FileName, unknown: str | None, joint: str | None) -> None:
        self.lm_file, self.vocab_file, self.unknown, self.joint = lm_file, vocab_file, unknown, joint

    @functools.cached_property
    def model(self) -> NgramModel:
        return NgramModel.load(self.lm_file)

    @functools.cached_property
    def names(self) -> list[str]:
        labels = Vocabulary(vocab_file=self.vocab_file, unknown_label=None).labels
        return [self.model.words[UNKNOWN_ID] if name == self.unknown else name for name in labels]

    def first_state(self) -> dict[str, np.ndarray]:
        return {**self.model.start()._asdict(), "node": np.array([ROOT], np.int64), "steps": np.zeros(1, np.int32)}

    @functools.cached_property
    def tensors(self) -> Mapping[str, Any]:
        model, texts = self.model, [name.removesuffix(self.joint or "") or name for name in self.names]
        tree = PrefixTree([word.encode() for word in model.words])
        tables = {
            **model.tables,
            **tree.tables(id=tree.of_entries(np.arange(len(model.words), dtype=np.int64), UNKNOWN_ID)),
            **text_tables([text.encode() for text in texts]),
            "ids": np.array([model.id_of(name) for name in self.names], np.int64),
            "ends_word": np.array([text == name for text, name in zip(texts, self.names, strict=True)]),
        }
        with tf.init_scope():  # Outside the graph, which would otherwise hold a copy of each table.
            return {name: tf.constant(table) for name, table in tables.items()}
