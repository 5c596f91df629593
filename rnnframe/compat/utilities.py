"""What configs import from RETURNN that has nothing to do with tensors."""

from __future__ import annotations

import gzip
import os
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from rnnframe.datasets import Vocabulary, open_vocabulary


def cf(filename: str) -> str:
    """Where the cluster's cache manager would have given a local copy, the file itself serves."""
    return filename


def cleanup_env_var_path(env_var: str, path_prefix: str) -> None:
    """Take the folders under `path_prefix` out of a variable such as PATH."""
    if env_var in os.environ:
        folders = os.environ[env_var].split(os.pathsep)
        os.environ[env_var] = os.pathsep.join(x for x in folders if not f"{x}/".startswith(f"{path_prefix}/"))


def hyper_param(dtype: Any = None, bounds: Any = None, classes: Any = None, log: Any = None, *, default: Any) -> Any:
    """Nothing is tuned, so a `HyperParam` is its default."""
    return default


class NumbersDict(dict[str, Any]):
    """A number for each data key. Made from one number, it has that for every key."""

    def __init__(self, numbers_dict: Any = None, broadcast_value: Any = None) -> None:
        is_dict = isinstance(numbers_dict, Mapping)
        super().__init__(numbers_dict if is_dict else {})
        self.value = broadcast_value if is_dict or numbers_dict is None else numbers_dict

    def __missing__(self, key: str) -> Any:
        if self.value is None:
            raise KeyError(key)
        return self.value


class OldVocabulary:
    """Calling it, or its `create_vocab`, gives a `Vocabulary`."""

    def __new__(cls, vocab_file: Any = None, **options: Any) -> Vocabulary:  # type: ignore[misc]
        return cls.create_vocab(vocab_file=vocab_file, **options)

    @staticmethod
    def create_vocab(**options: Any) -> Vocabulary:
        return open_vocabulary(options)


class Lexicon:
    """A Bliss lexicon, which is XML. `lemmas` holds, for each spelling, its pronunciations under "phons"."""

    def __init__(self, filename: str) -> None:
        with (gzip.open if filename.endswith(".gz") else open)(filename, "rb") as file:
            root = ElementTree.parse(file).getroot()
        self.phoneme_list = [_text(symbol) for symbol in root.iterfind("phoneme-inventory/phoneme/symbol")]
        self.lemmas: dict[str, Mapping[str, Any]] = {}
        for lemma in root.iter("lemma"):
            for spelling in map(_text, lemma.iterfind("orth")):
                entry = self.lemmas.setdefault(spelling, {"orth": spelling, "phons": []})
                entry["phons"].extend({"phon": _text(x), "score": float(x.get("score", 0))} for x in lemma.iter("phon"))


def _text(element: ElementTree.Element) -> str:
    return (element.text or "").strip()
