"""The Transformer of models.py in CTranslate2.

ctranslate2_peer.py convert CONFIG FOLDER WEIGHTS.safetensors
ctranslate2_peer.py search CONFIG FOLDER PRECISION OUTPUT
"""

import runpy
import sys
from pathlib import Path

import numpy as np
from peer_basics import CORES, read_corpus

# CTranslate2 imports these for its converters if they are installed, which would count as its time and memory.
sys.modules.update(torch=None, transformers=None)

import ctranslate2  # noqa: E402

END = "w0"


def words(labels):
    return [f"w{label}" for label in labels]


class Weights:
    """Fills parts of CTranslate2's specification from the layers whose names begin with `prefix`."""

    def __init__(self, stored, prefix):
        self.stored, self.prefix = stored, prefix

    def __getitem__(self, name):
        return self.stored[self.prefix + name]

    def dense(self, spec, *layers):
        spec.weight = np.concatenate([self[f"{layer}/W"] for layer in layers], axis=1).T.copy()
        spec.bias = np.concatenate([self[f"{layer}/b"] for layer in layers])

    def norm(self, spec, layer):
        spec.gamma, spec.beta = self[f"{layer}/scale"], self[f"{layer}/bias"]

    def block(self, spec, n, heads):
        """Self-attention and the feed-forward part, which the encoder and the decoder have alike."""
        self.norm(spec.self_attention.layer_norm, f"self{n}_0")
        # Our columns hold each head's query, key and value together. Theirs hold all queries, then keys, then values.
        matrix = self[f"self{n}_1/QKV"]
        columns = np.arange(matrix.shape[1]).reshape(heads, 3, -1).swapaxes(0, 1).ravel()
        spec.self_attention.linear[0].weight = matrix.T[columns]
        self.dense(spec.self_attention.linear[1], f"self{n}_2")
        self.norm(spec.ffn.layer_norm, f"wide{n}_0")
        self.dense(spec.ffn.linear_0, f"wide{n}_1")
        self.dense(spec.ffn.linear_1, f"wide{n}_2")


def convert(config, folder, weights_file):
    from safetensors.numpy import load_file

    width, heads, depth = (config["sizes"][key] for key in ("width", "heads", "depth"))
    stored, model = load_file(weights_file), ctranslate2.specs.TransformerSpec.from_config(depth, heads)
    outside, in_loop, encoder, decoder = (
        Weights(stored, ""),
        Weights(stored, "output/rec/"),
        model.encoder,
        model.decoder,
    )
    encoder.embeddings[0].weight = outside["embedding/W"] + outside["embedding/b"]
    decoder.embeddings.weight, decoder.start_from_zero_embedding = in_loop["label/W"], True
    angles = np.outer(np.arange(2 * config["MAX_LENGTH"]), np.logspace(0, -4, width // 2))
    for stack in (encoder, decoder):
        stack.scale_embeddings = False
        stack.position_encodings.encodings = np.concatenate([np.sin(angles), np.cos(angles)], 1, dtype=np.float32)
    for n in range(depth):
        outside.block(encoder.layer[n], n, heads)
        in_loop.block(decoder.layer[n], n, heads)
        query, keys_and_values, result = decoder.layer[n].attention.linear
        in_loop.norm(decoder.layer[n].attention.layer_norm, f"read{n}_0")
        in_loop.dense(query, f"read{n}_1")
        outside.dense(keys_and_values, f"flat_keys{n}", f"flat_values{n}")
        in_loop.dense(result, f"read{n}_7")
    outside.norm(encoder.layer_norm, "encoder")
    in_loop.norm(decoder.layer_norm, "readout")
    in_loop.dense(decoder.projection, "probs")
    model.register_source_vocabulary(words(range(config["source_kind"]["dim"])))
    model.register_target_vocabulary(words(range(config["target_kind"]["dim"])))
    for token in ("unk_token", "bos_token", "eos_token", "decoder_start_token"):
        setattr(model.config, token, END)
    model.config.layer_norm_epsilon = 1e-6
    model.validate()
    Path(folder).mkdir()
    model.save(folder)


def search(config, folder, precision, output):
    corpus = read_corpus(config["search_data"])
    translator = ctranslate2.Translator(folder, compute_type=precision, inter_threads=CORES, intra_threads=1)
    found = translator.translate_batch(
        [words(source) for source, _ in corpus.values()],
        max_batch_size=config["max_seqs"],
        beam_size=config["BEAM_SIZE"],
        min_decoding_length=0,
        max_decoding_length=config["MAX_LENGTH"],
    )
    texts = {tag: " ".join(each.hypotheses[0]) for tag, each in zip(corpus, found, strict=True)}
    Path(output).write_text(repr(texts), encoding="utf-8")


if __name__ == "__main__":
    _, job, config_file, *others = sys.argv
    {"convert": convert, "search": search}[job](runpy.run_path(config_file), *others)
