"""Opens a published model's tokenizer as a vocabulary."""

from __future__ import annotations

from typing import Any

from rnnframe.datasets.io.optional_packages import needed
from rnnframe.datasets.vocabularies.tokenizer import Tokenizer
from rnnframe.errors import DataError
from rnnframe.pretrained.repository import Repository

TOKENIZER, SETTINGS = "tokenizer.json", "tokenizer_config.json"


def open_tokenizer(repository: Repository, size: int, kind: type[Tokenizer] = Tokenizer, **options: Any) -> Any:
    """`size` is the model's number of labels, which may be above the tokenizer's."""
    settings = repository.json(SETTINGS)
    options = {"num_labels": size, "clean_up_spaces": bool(settings.get("clean_up_tokenization_spaces")), **options}
    return kind(tokenizer_file=repository.find(TOKENIZER) or _from_merges(repository), **options)


def _from_merges(repository: Repository) -> bytes:
    """The tokenizer.json for the two files that older GPT-2, BART and Whisper models have in its place."""
    entries, merges = repository.find("vocab.json"), repository.find("merges.txt")
    if not (entries and merges):
        raise repository.lacks(repr(TOKENIZER))
    library = needed("tokenizers", "pretrained")
    adds_space = bool(repository.json(SETTINGS).get("add_prefix_space"))
    try:
        tokenizer = library.ByteLevelBPETokenizer(str(entries), str(merges), add_prefix_space=adds_space)
    except Exception as error:  # The library has no error class of its own.
        raise DataError(f"cannot read its 'vocab.json' and 'merges.txt': {error}") from error
    known = tokenizer.get_vocab()
    special = [name for name in ("<|endoftext|>", "<s>", "</s>", "<pad>", "<unk>", "<mask>") if name in known]
    tokenizer.add_special_tokens(special)
    if repository.config["model_type"] == "whisper":
        added = repository.json("added_tokens.json")
        tokenizer.add_special_tokens(sorted(added, key=added.__getitem__))
    if repository.config["model_type"] == "bart" and {"<s>", "</s>"} <= known.keys():
        tokenizer.post_processor = library.processors.RobertaProcessing(("</s>", known["</s>"]), ("<s>", known["<s>"]))
    return tokenizer.to_str().encode()
