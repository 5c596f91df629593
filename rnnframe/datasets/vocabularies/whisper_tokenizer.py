"""`WhisperTokenizer`: labels for text, and for the language, the task and time stamps (Radford et al., 2022)."""

from __future__ import annotations

import copy
import functools
import itertools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from rnnframe.datasets.vocabularies.tokenizer import Tokenizer
from rnnframe.errors import ConfigError, DataError
from rnnframe.options import option

STAMPS_IN_A_SECOND = 50
MOST_STAMPS = 30 * STAMPS_IN_A_SECOND + 1
DETECTED = -2
"""Stands among the start labels for the language that the model finds most probable."""
_LANGUAGE_TAG = re.compile(r"\s*<\|([a-z]{2,3})\|>")

log = logging.getLogger(__name__)


class WhisperTokenizer(Tokenizer):
    """Whisper's labels. A sequence begins with those of the language and the task, which a search reads as its prompt.

    A text may begin with a language of its own, such as `<|de|>`, and may hold time stamps, such as `<|1.20|>`.
    """

    add_special_tokens = False
    multilingual: bool = option(True, "If False, the model knows English alone, and reads no language and no task.")
    language: str | None = option(None, "The language that is spoken. By default the search option, or else English.")
    translate: bool = option(False, "Whether the texts are translations into English. By default the search option.")
    latest_start: float | None = option(1.0, "The seconds after which a search puts no first time stamp.", minimum=0)

    def __init__(self, given: Any = None, /, **options: Any) -> None:
        super().__init__(given, **options)
        self.start, self.no_stamps = self.tag("startoftranscript"), self.tag("notimestamps")
        self.stamps = range(self.no_stamps + 1, min(self.no_stamps + 1 + MOST_STAMPS, len(self)))
        between = range(self.start + 1, self.tag("translate")) if self.multilingual else ()
        self.languages = {self.labels[label].strip("<|>"): label for label in between}
        if not self.postfix:
            self.end_with([self.tag("endoftext")])

    def tag(self, name: str) -> int:
        if f"<|{name}|>" not in self.ids:
            raise DataError(f"{self.source} lacks Whisper's label '<|{name}|>'")
        return self.ids[f"<|{name}|>"]

    def under(self, search_options: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        for name in {"language", "translate"} - self.given_options:
            setattr(changed, name, search_options.get(name) or self.options()[name].default)
        return changed

    def start_labels(self, language: str | None, translate: bool, timestamps: bool) -> list[int]:
        """What the decoder reads between `start` and the text."""
        ending = [] if timestamps else [self.no_stamps]
        code = None if language is None else re.split("[-_]", language.strip("<|> ").lower())[0]
        if not self.multilingual:
            if translate or code not in (None, "en"):
                raise ConfigError("this model knows English alone, so it takes no other 'language' and no 'translate'")
            return ending
        if code is not None and code not in self.languages:
            known = " ".join(sorted(self.languages))
            raise ConfigError(f"unknown 'language' {language!r:.80}; expected one of the codes {known}")
        spoken = DETECTED if code is None else self.languages[code]
        return [spoken, self.tag("translate" if translate else "transcribe"), *ending]

    def encode(self, text: str) -> list[int]:
        own = _LANGUAGE_TAG.match(text)
        labels = self.encode_result(text[own.end() :] if own else text)
        language = own[1] if own else self.language or self._assumed_language
        return self.start_labels(language, self.translate, timestamps=labels[0] in self.stamps) + labels

    def encode_result(self, text: str) -> list[int]:
        """The model has learned texts that begin with a space."""
        text = text.strip()
        return super().encode(f" {text}" if text and not text.startswith("<|") else text)

    def without_prompt(self, ids: Sequence[int]) -> list[int]:
        return list(itertools.dropwhile(range(self.start, self.stamps.start).__contains__, ids))

    def spell(self, ids: Iterable[int]) -> str:
        return super().spell(label for label in map(int, ids) if label not in self.stamps).strip()

    def timed_texts(self, labels: Iterable[int]) -> list[tuple[str, float, float | None]]:
        """Each text with the seconds of the time stamps around it. Its end is None if no stamp closes it."""
        found: list[tuple[str, float, float | None]] = []
        time = 0.0
        for are_stamps, group in itertools.groupby(labels, self.stamps.__contains__):
            if not are_stamps:
                found.append((self.spell(group), time, None))
                continue
            times = [self._seconds(label) for label in group]
            found[-1:] = [(text, start, times[0]) for text, start, _ in found[-1:]]
            time = times[-1]
        return found

    def stopped_at(self, labels: Sequence[int]) -> float | None:
        """If the last stamp opens a text that never comes, the second at which the text before it ended."""
        is_open = len(labels) > 2 and labels[-1] in self.stamps and labels[-2] in self.stamps
        return self._seconds(labels[-2]) if is_open else None

    def continued(self, labels: Sequence[int], rest: Sequence[int]) -> list[int]:
        """Labels that have `stopped_at` a time, followed by those for the audio from that time on."""
        if all(label in self.stamps for label in rest):
            return list(labels[:-1])
        shift = labels[-2] - self.stamps.start
        return [*labels[:-1], *(min(x + shift, self.stamps[-1]) if x in self.stamps else x for x in rest)]

    def _seconds(self, stamp: int) -> float:
        return (stamp - self.stamps.start) / STAMPS_IN_A_SECOND

    @functools.cached_property
    def _assumed_language(self) -> str:
        if self.multilingual:
            log.warning("The targets are taken to be English. To say what is spoken, set the search option 'language'")
        return "en"
