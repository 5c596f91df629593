"""Tiny folders in Hugging Face's format with seeded weights. It needs no rnnframe, so that Transformers can use it."""

import io
import json
import zlib
from pathlib import Path

import numpy as np
import safetensors.numpy

RECORDED = Path(__file__).parent.parent / "fixtures" / "transformers"
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
WORDS = [*SPECIAL, *"abcdefghijklmnopqrst"]
LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCDE"]
TAGS = [
    "endoftext",
    "startoftranscript",
    "en",
    "de",
    "fr",
    "translate",
    "transcribe",
    "startoflm",
    "startofprev",
    "nocaptions",
    "notimestamps",
]
WHISPER_LABELS = [*WORDS, *(f"<|{tag}|>" for tag in TAGS), *(f"<|{step / 50:.2f}|>" for step in range(51))]
LENGTHS = [16000, 9000, 2500]


def recording(length):
    """Samples at 16 kHz: a tone that rises, with noise. Shorter ones are quieter."""
    noise = np.random.default_rng(length).normal(0, 0.1, length)
    return ((np.sin(np.arange(length) ** 2 / length) + noise + 0.1) * (min(length, 16000) / 2e4) ** 3).astype(
        np.float32
    )


def recorded(name):
    """The case's "files" in JSON, the "shapes" of its weights, and the "results" that Transformers gave."""
    return json.loads((RECORDED / f"{name}.json").read_text())


def seeded_weights(shapes):
    def drawn(name, shape):
        values = np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.5, shape)
        return (values + (len(shape) == 1 and name.endswith("weight"))).astype(np.float32)

    return {name: drawn(name, shape) for name, shape in shapes.items()}


def write_folder(folder, case, weights=None, **config):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in case["files"].items():
        (folder / name).write_text(json.dumps(content | config if name == "config.json" else content))
    weights = seeded_weights(case["shapes"]) if weights is None else weights
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    kind = case["files"]["config.json"]["model_type"]
    if kind == "marian":
        _write_pieces(folder)
    elif kind == "wav2vec2":
        (folder / "vocab.json").write_text(json.dumps({x: n for n, x in enumerate(LETTERS)}))
    elif kind in TEMPLATES:
        _write_tokenizer(folder, TEMPLATES[kind], WHISPER_LABELS[len(WORDS) :] if kind == "whisper" else [])
    return folder


TEMPLATES = {"t5": "$A </s>", "bart": "<s> $A </s>", "gpt2": "$A", "llama": "<s> $A", "whisper": "$A </s>"}


def _write_tokenizer(folder, template, added):
    import tokenizers

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({x: n for n, x in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(template, None, [("<s>", 0), ("</s>", 2)])
    tokenizer.add_special_tokens(SPECIAL + added[: len(TAGS)])
    tokenizer.add_tokens(added[len(TAGS) :])
    tokenizer.save(str(folder / "tokenizer.json"))


def _write_pieces(folder):
    import sentencepiece

    model, words = io.BytesIO(), WORDS[len(SPECIAL) :]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(words), model_writer=model, model_type="word", vocab_size=len(words) + 3, minloglevel=2
    )
    for name in ("source.spm", "target.spm"):
        (folder / name).write_bytes(model.getvalue())
    for name in ("vocab.json", "target_vocab.json"):
        (folder / name).write_text(json.dumps({x if x in SPECIAL else f"▁{x}": n for n, x in enumerate(WORDS)}))
