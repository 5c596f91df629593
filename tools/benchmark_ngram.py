#!/usr/bin/env python3
"""Measure how a large n-gram model loads, and CTC search with a word model against pyctcdecode. The data is made up."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks import ngram_data
from benchmarks.memory import peak_megabytes

from rnnframe import Model
from rnnframe.datasets.io.ragged import pad
from rnnframe.datasets.vocabularies.sentence_pieces import learn_pieces
from rnnframe.datasets.vocabularies.vocabulary import open_vocabulary
from rnnframe.engine.devices.startup import prepare_process
from rnnframe.engine.input_pipeline import MOST_INPUTS_AT_ONCE
from rnnframe.metrics.error_rates import closest_edit_distance
from rnnframe.search.ngram.cache import SUFFIX
from rnnframe.search.options import SearchOptions

CHARACTERS = {"class": "CharacterTargets", "labels": [" ", *ngram_data.LETTERS]}
OPTIONS = {"beam_size": 16, "lm_scale": 0.5, "word_bonus": 1.5}
"""The weights are pyctcdecode's defaults."""
WORDS, TRAINING_SENTENCES = 20_000, 20_000


def searcher(vocabulary, **settings):
    """A function from a list of log-probabilities and search options to each input's best text and its two scores."""
    prepare_process()
    size = len(open_vocabulary(vocabulary))
    network = {"output": {"class": "ctc_decode", "from": "data", "input_type": "log_prob", "target": "classes"}}
    extern_data = {"data": {"dim": size + 1}, "classes": {"sparse": True, "dim": size, "vocab": vocabulary}}
    search = Model(network, extern_data, **settings)._searcher(None)  # `Model.decode` takes no frames.

    def best(inputs, options):
        beams = search.beams({"data": pad(inputs)}, SearchOptions(options))
        return [(search.transcriber.plain(x.labels), x.score, x.log_prob) for x, *_ in beams]

    return best


def timed(function):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def first_search(arguments):
    """What `lm` adds to the time and the memory of a process's first search."""
    search, frames = searcher(CHARACTERS), [np.zeros((10, len(CHARACTERS["labels"]) + 1), np.float32)]
    search(frames, {"beam_size": 16})
    before = peak_megabytes()
    _, wall, cpu = timed(lambda: search(frames, {"lm": arguments.lm}))
    print(
        f"{wall:.1f} s ({cpu:.1f} s of CPU); the process's peak is {peak_megabytes():.0f} MB, {before:.0f} MB without"
    )


def load(arguments):
    path = arguments.folder / f"{arguments.ngrams}.arpa"
    if not path.exists():
        ngram_data.write_large_model(path, arguments.ngrams, np.random.default_rng(0))
    path.with_name(path.name + SUFFIX).unlink(missing_ok=True)
    for name in ("first", "second"):
        print(f"{arguments.ngrams:,} n-grams, {name} process: ", end="", flush=True)
        subprocess.run([sys.executable, __file__, str(arguments.folder), "first-search", str(path)], check=True)


def search(arguments):
    random, folder = np.random.default_rng(0), arguments.folder
    words = ngram_data.made_up_words(WORDS, random)
    sentences = ngram_data.made_up_sentences(words, TRAINING_SENTENCES + 1000, random)
    training, references = sentences[:TRAINING_SENTENCES], sentences[TRAINING_SENTENCES:][: arguments.sentences]
    if not (lm := folder / "trigrams.arpa").exists():
        ngram_data.write_trigram_model(lm, training)
    spec = {"model_file": learn_pieces(map(" ".join, training), arguments.pieces)} if arguments.pieces else CHARACTERS
    vocabulary, options = open_vocabulary(spec), OPTIONS | {"lm": str(lm)}
    labels = [vocabulary.encode(" ".join(x)) for x in references]
    inputs = [ngram_data.ctc_log_probs(x, len(vocabulary) + 1, random, arguments.floor) for x in labels]
    order = sorted(range(len(inputs)), key=lambda number: len(inputs[number]))
    inputs, references = [inputs[x] for x in order], [references[x] for x in order]
    run, size = searcher(spec, jit_compile=arguments.xla), arguments.batch_size

    def decode_all(options):
        return [x for start in range(0, len(inputs), size) for x in run(inputs[start : start + size], options)]

    def report(name, texts, wall, cpu):
        errors = sum(closest_edit_distance(x.split(), [y])[0] for x, y in zip(texts, references, strict=True))
        print(f"{name:<12} {wall:6.2f} s {cpu:6.2f} s of CPU {errors:5} word errors")

    print(f"{sum(map(len, references))} words, {sum(map(len, inputs))} frames, {len(vocabulary)} labels")
    decode_all(options)  # It traces and compiles.
    results, wall, cpu = timed(lambda: decode_all(options))
    texts = [text for text, _, _ in results]
    report("rnnframe", texts, wall, cpu)
    if not arguments.peer:
        return
    np.savez(folder / "frames.npz", *inputs)
    (folder / "task.json").write_text(json.dumps(options | {"labels": vocabulary.labels, "texts": texts}))
    command = [arguments.peer, str(Path(__file__).with_name("benchmarks") / "ngram_peer.py"), str(folder)]
    peer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    report("pyctcdecode", peer["texts"], peer["wall"], peer["cpu"])
    print(f"rnnframe is {peer['wall'] / wall:.2f} times as fast, and {peer['cpu'] / cpu:.2f} times by CPU time")
    own = [(y - z - options["word_bonus"] * len(x.split())) / options["lm_scale"] for x, y, z in results]
    print(f"Its n-gram scores differ from KenLM's by at most {np.abs(np.subtract(own, peer['scores'])).max():.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the made-up files, which later runs use again")
    commands = parser.add_subparsers(required=True)
    loading, first, searching = (commands.add_parser(name) for name in ("load", "first-search", "search"))
    for command, function in ((loading, load), (first, first_search), (searching, search)):
        command.set_defaults(run=function)
    loading.add_argument("--ngrams", type=int, default=5_000_000)
    first.add_argument("lm")
    searching.add_argument("--peer", help="a Python that has pyctcdecode and kenlm")
    searching.add_argument("--sentences", type=int, default=256)
    searching.add_argument("--batch-size", type=int, default=MOST_INPUTS_AT_ONCE)
    searching.add_argument("--pieces", type=int, help="use so many SentencePiece labels in place of characters")
    searching.add_argument("--floor", type=float, default=-6.5, help="higher for a less certain acoustic model")
    searching.add_argument("--xla", action="store_true")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    arguments.run(arguments)


if __name__ == "__main__":
    main()
