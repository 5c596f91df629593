"""`SearchOptions`: what a user may ask of a search without editing the net dict."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from rnnframe.errors import ConfigError
from rnnframe.limits import MAX_BEAM_SIZE, MAX_SEARCH_STEPS
from rnnframe.options import Configurable, option
from rnnframe.search.scorer import Scorer

DEFAULT_LM_SCALE = 0.5
SAMPLING_OPTIONS = ("temperature", "top_k", "top_p")
Text = str | Sequence[int]
"""A text, or the numbers of its labels."""


def is_one_for_each_input(texts: Text | Sequence[Text] | None) -> bool:
    return not isinstance(texts, str) and any(not isinstance(item, int) for item in texts or ())


def _members(ensemble: Any) -> Sequence[Any]:
    """The models of the option `ensemble`: a list, one model, or names and epochs between commas."""
    if isinstance(ensemble, str):
        return [int(name) if name.isdecimal() else name for name in map(str.strip, ensemble.split(",")) if name]
    return ensemble if isinstance(ensemble, list | tuple) else [ensemble]


class SearchOptions(Configurable):
    """An option that is None counts as not given, and leaves the choice to the net dict."""

    option_noun = "search option"

    beam_size: int | None = option(None, "The hypotheses kept for each input.", minimum=1, maximum=MAX_BEAM_SIZE)
    n_best: int | None = option(
        None, "How many hypotheses, or samples, to give for each input.", minimum=1, maximum=MAX_BEAM_SIZE
    )
    min_length: int | None = option(None, "The least labels before the end.", minimum=0, maximum=MAX_SEARCH_STEPS)
    max_length: int | None = option(
        None, "The most labels, an end label included.", minimum=0, maximum=MAX_SEARCH_STEPS
    )
    length_penalty: float | None = option(
        None, "Rank by the score divided by the length to this power.", minimum=-10, maximum=10
    )
    stop_rule: Literal["heuristic", "first", "exact"] | None = option(
        None, "Under `length_penalty`, when to stop once `beam_size` hypotheses have ended."
    )
    no_repeat_ngram: int | None = option(
        None, "No run of so many labels occurs twice. 0 allows all.", minimum=0, maximum=1000
    )
    prefix: Text | Sequence[Text] | None = option(None, "How the result begins: one text, or one for each input.")
    prompt: Text | Sequence[Text] | None = option(
        None, "What the decoder reads first. It is not scored, not counted and not part of the result."
    )
    first_labels: Sequence[str | int] | None = option(None, "Labels that begin every result and cost nothing.")
    force_end: bool | None = option(None, "Whether the last step that the length limit allows ends, at no cost.")
    suppress: Sequence[str | int] | None = option(None, "Labels that never occur, by name or by number.")
    suppress_first: Sequence[str | int] | None = option(None, "Labels that cannot come first.")
    temperature: float | None = option(None, "Sample, from the scores divided by this.", minimum=0, maximum=1e6)
    top_k: int | None = option(None, "Sample among the best so many labels. 0 is all.", minimum=0, maximum=2**31 - 1)
    top_p: float | None = option(None, "Sample among the best labels that have this probability.", minimum=0, maximum=1)
    seed: int | None = option(None, "Decides the samples. Without it they differ from call to call.")
    lm: Any = option(None, "A language model: an ARPA file, a config, or what `Model.load` takes or gives.")
    lm_scale: float | None = option(None, "Multiplies its log-probabilities.", minimum=0, maximum=1e6)
    word_bonus: float | None = option(None, "Added for each word.", minimum=-1e6, maximum=1e6)
    lexicon: Any = option(None, "The only words that may occur.")
    hotwords: Any = option(None, "Words or phrases that get a bonus.")
    ctc_scale: float | None = option(None, "The weight of CTC prefix scores.", minimum=0, maximum=1)
    ilm_scale: float | None = option(
        None, "How much of the internal language model to subtract.", minimum=0, maximum=1e6
    )
    ensemble: Any = option(None, "One or more further models, checkpoints or epochs, whose probabilities are averaged.")
    language: str | None = option(None, "The language that is spoken. Without it, Whisper detects that.")
    translate: bool | None = option(None, "Whether Whisper translates into English.")
    timestamps: bool | None = option(None, "Whether Whisper puts time stamps among its labels.")
    scorers: Sequence[Scorer] | None = option(None, "Scorers of your own.")

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        plain = {name: os.fspath(x) if isinstance(x, os.PathLike) else x for name, x in (given or {}).items()}
        if given and given.get("ensemble") is not None:
            plain["ensemble"] = _members(given["ensemble"])
        super().__init__(plain)
        self.given = {name: getattr(self, name) for name, value in plain.items() if value is not None}
        if self.samples and (self.beam_size or 1) > 1:
            name = next(name for name in SAMPLING_OPTIONS if name in self.given)
            raise ConfigError(
                f"search option {name!r} samples, which takes no 'beam_size'; 'n_best' counts the samples"
            )
        if not self.samples and self.n_best and self.beam_size and self.n_best > self.beam_size:
            raise ConfigError(f"search option 'n_best' is {self.n_best}, but 'beam_size' is only {self.beam_size}")

    @property
    def samples(self) -> bool:
        return any(name in self.given for name in SAMPLING_OPTIONS)

    @property
    def lm_weight(self) -> float:
        return DEFAULT_LM_SCALE if self.lm_scale is None else self.lm_scale

    @property
    def for_each_input(self) -> dict[str, Sequence[Text]]:
        """The options that are given as a list with a text for each input."""
        return {name: self.given[name] for name in ("prefix", "prompt") if is_one_for_each_input(self.given.get(name))}

    def for_inputs(self, numbers: Sequence[int]) -> SearchOptions:
        """The options for a batch of these inputs."""
        lists = {name: [texts[number] for number in numbers] for name, texts in self.for_each_input.items()}
        return SearchOptions(self.given | lists) if lists else self

    def changed(self, changes: Mapping[str, Any]) -> SearchOptions:
        """These options as the defaults for `changes`, in which None switches a default off."""
        new, defaults = SearchOptions(changes), dict(self.given)
        if new.samples or (new.n_best or 1) > (self.beam_size or MAX_BEAM_SIZE):
            defaults.pop("beam_size", None)
        if (new.beam_size or 1) > 1:
            defaults = {name: value for name, value in defaults.items() if name not in SAMPLING_OPTIONS}
        if new.beam_size and self.n_best and not (new.samples or self.samples):
            defaults["n_best"] = min(self.n_best, new.beam_size)
        return SearchOptions({**defaults, **changes})
