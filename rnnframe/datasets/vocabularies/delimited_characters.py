"""`DelimitedCharacters`: characters with a label of its own between words, as wav2vec 2.0 has them."""

from __future__ import annotations

from rnnframe.datasets.vocabularies.vocabulary import CharacterTargets
from rnnframe.options import option


class DelimitedCharacters(CharacterTargets):
    """Each character is a label, and `word_delimiter` stands for the white space between two words."""

    word_delimiter: str = option("|", "The label between words.")
    lower_case: bool = option(False, "Decoding gives small letters.")

    def tokens(self, text: str) -> list[str]:
        return [self.word_delimiter if token == " " else token for token in super().tokens(" ".join(text.split()))]

    def merged(self, spelt: str) -> str:
        text = super().merged(spelt.replace(self.word_delimiter, " ")).strip()
        return text.lower() if self.lower_case else text
