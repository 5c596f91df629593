import collections
import io
import math
import random

import numpy as np
import pytest
import sentencepiece
import tokenizers

from rnnframe.datasets import Batching, open_dataset, open_vocabulary, plan_batches
from rnnframe.datasets.vocabularies import sentence_pieces
from rnnframe.datasets.vocabularies.building import VocabularyRecipe
from rnnframe.datasets.vocabularies.sampling import unigram_sample

TEXTS = ["<2fr> the lowest tower", "<2de> the newest flower", "<2fr> lower the tallest towers", "wide west"]


def built(**options):
    recipe = VocabularyRecipe(options)
    return recipe.vocabulary(recipe.build(TEXTS), "the vocabulary")


@pytest.mark.parametrize("options", [{"units": "characters"}, {"units": "words", "size": 5}, {"units": "subwords"}])
def test_a_protected_symbol_is_one_label_even_if_training_lacks_it(options):
    vocabulary = built(**options, protected_symbols=["<2fr>", "<2es>"])
    assert vocabulary.ids["<2es>"] in vocabulary.encode("<2es> the")
    assert vocabulary.decode(vocabulary.encode("<2es> the <2fr>")) == "<2es> the <2fr>"


def test_byte_fallback_spells_any_character():
    assert built(units="subwords").unknown_id in built(units="subwords").encode("the 塔")
    vocabulary = built(units="subwords", byte_fallback=True, dropout=0.5)
    assert vocabulary.decode(vocabulary.sampled(vocabulary.encode("the 塔"), random.Random(0))) == "the 塔"


def test_a_large_corpus_is_sampled_to_its_end(monkeypatch):
    monkeypatch.setattr(sentence_pieces, "MOST_SENTENCES_LEARNT_FROM", 20)
    assert "b" in open_vocabulary({"model_file": sentence_pieces.learn_pieces(["a"] * 50 + ["b"] * 50, 10)}).ids


def test_sampling_depends_on_the_epoch_and_the_sequence_alone(write):
    vocabulary = {"units": "subwords", "size": 60, "dropout": 0.3, "protected_symbols": ["<2fr>"]}
    spec = {"class": "LmDataset", "corpus_file": write("text", "\n".join(TEXTS)), "add_delayed_seq_data": True}
    dataset = open_dataset({**spec, "orth_vocab": vocabulary})

    def rows(epoch, purpose="train", max_seqs=4):
        found = {}
        for batch in plan_batches(dataset, Batching({"max_seqs": max_seqs}), epoch=epoch, purpose=purpose).batches():
            for index, row, length, delayed in zip(batch.indices, *batch.inputs["data"], batch.inputs["delayed"][0]):  # noqa: B905
                found[index] = row[:length].tolist()
                assert delayed[1:length].tolist() == found[index][:-1]
        return [found[index] for index in range(len(TEXTS))]

    vocabulary = dataset.vocabularies["data"]
    plain = [vocabulary.encode(text) for text in TEXTS]
    assert rows(1) != rows(2) == rows(2, max_seqs=1) != plain == rows(2, "eval") == rows(2, "search")
    assert [vocabulary.decode(row) for row in rows(2)] == TEXTS
    assert vocabulary.ids["<2fr>"] in rows(2)[0]


def test_no_dropout_is_the_plain_split_and_full_dropout_gives_letters():
    model = sentence_pieces.learn_pieces(TEXTS, 50)
    never, always = (open_vocabulary({"model_file": model, "enable_sampling": True, "alpha": x}) for x in (0.0, 1.0))
    for text in TEXTS:
        assert never.sampled(ids := never.encode(text), random.Random(0)) == ids
        assert len(always.sampled(ids, random.Random(0))) == len(text) + 1


def test_dropout_and_protected_symbols_in_codes_of_subword_nmt(write):
    codes = write("codes", "#version: 0.2\nl o\nlo w</w>\n")
    labels = ["</s>", "UNK", "low", "lo@@", "w", "l@@", "o@@", "<2fr>"]
    spec = {"bpe_file": codes, "labels": labels, "seq_postfix": [0], "protected_symbols": ["<2fr>"], "dropout": 0.5}
    vocabulary, generator = open_vocabulary(spec), random.Random(0)
    found = collections.Counter(
        tuple(vocabulary.sampled(vocabulary.encode("<2fr> low"), generator)) for _ in range(999)
    )
    wanted = {(7, 2, 0): 0.25, (7, 3, 4, 0): 0.25, (7, 5, 6, 4, 0): 0.5}
    assert {ids: count / 999 for ids, count in found.items()} == pytest.approx(wanted, abs=0.05)


def test_unigram_samples_follow_their_probabilities():
    scores, generator = {"a": -1.0, "b": -2.0, "c": -1.5, "ab": -1.2, "bc": -4.0, "abc": -3.0}, random.Random(0)
    splits = [("a", "b", "c"), ("ab", "c"), ("a", "bc"), ("abc",)]
    weights = np.array([math.exp(0.5 * sum(map(scores.get, split))) for split in splits])
    found = collections.Counter(tuple(unigram_sample("abc", scores, 3, 0.5, generator)) for _ in range(4000))
    np.testing.assert_allclose([found[split] / 4000 for split in splits], weights / weights.sum(), atol=0.025)


def test_a_unigram_model_is_sampled():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=model, vocab_size=40, hard_vocab_limit=False, minloglevel=2
    )
    vocabulary = open_vocabulary({"model_file": model.getvalue(), "enable_sampling": True, "add_eos": True})
    samples = {tuple(vocabulary.sampled(vocabulary.encode(TEXTS[0]), random.Random(seed))) for seed in range(10)}
    assert len(samples) > 1
    assert {vocabulary.decode(ids) for ids in samples} == {TEXTS[0]}


def test_the_dropout_in_a_tokenizer_json_is_off(write):
    model = tokenizers.models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")], dropout=0.9)
    vocabulary = open_vocabulary({"tokenizer_file": write("tokenizer.json", tokenizers.Tokenizer(model).to_str())})
    assert vocabulary.encode("ab" * 20) == [2] * 20
