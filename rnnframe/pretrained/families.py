"""Finds the family of a published model."""

from __future__ import annotations

from rnnframe.errors import DataError, blame
from rnnframe.pretrained.bart import Bart, Marian
from rnnframe.pretrained.family import Family
from rnnframe.pretrained.gpt2 import Gpt2
from rnnframe.pretrained.llama import Llama
from rnnframe.pretrained.repository import Repository
from rnnframe.pretrained.t5 import T5
from rnnframe.pretrained.wav2vec2 import Wav2Vec2
from rnnframe.pretrained.whisper import Whisper

FAMILIES: dict[str, type[Family]] = {
    family.model_type: family for family in (T5, Bart, Marian, Gpt2, Llama, Whisper, Wav2Vec2)
}


def open_pretrained(source: str) -> Family:
    """The model in a Hugging Face folder, or the one of this name on the hub."""
    with blame(source):
        repository = Repository(source)
        kind = repository.config.get("model_type")
        if not isinstance(kind, str) or kind not in FAMILIES:
            raise DataError(f"its family {kind!r:.80} is not one that rnnframe imports: {', '.join(FAMILIES)}")
        return FAMILIES[kind](repository)
