"""`Generation`: a published model's generation_config.json, as labels and search options."""

from __future__ import annotations

from typing import Any, Literal

from rnnframe.errors import ConfigError
from rnnframe.options import Configurable, option
from rnnframe.pretrained.repository import Repository

FILE = "generation_config.json"
STOP_RULES = {False: "heuristic", True: "first", "never": "exact"}
NOT_IMPLEMENTED = {
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "num_beam_groups", "guidance_scale"), 1),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "diversity_penalty", "penalty_alpha"), 0),
    **dict.fromkeys(("sequence_bias", "force_words_ids", "exponential_decay_length_penalty", "stop_strings"), None),
}
"""The entries that would change a search, each with the value at which it does nothing."""
NOT_IMPLEMENTED_IN_SAMPLING = {"typical_p": 1, "min_p": 0, "epsilon_cutoff": 0, "eta_cutoff": 0}


class Generation(Configurable):
    """Older models have these entries in config.json."""

    option_noun = f"the {FILE} entry"

    bos_token_id: int | None = option(None, minimum=0)
    decoder_start_token_id: int | None = option(None, minimum=0)
    eos_token_id: int | tuple[int, ...] = option((), minimum=0)
    num_beams: int = option(1)
    num_return_sequences: int = option(1)
    length_penalty: float = option(1.0)
    early_stopping: bool | Literal["never"] = option(False)
    min_length: int = option(0)
    max_length: int | None = option(None)
    min_new_tokens: int | None = option(None)
    max_new_tokens: int | None = option(None)
    no_repeat_ngram_size: int = option(0)
    forced_bos_token_id: int | None = option(None)
    forced_eos_token_id: int | tuple[int, ...] | None = option(None)
    bad_words_ids: tuple[tuple[int, ...], ...] = option(())
    suppress_tokens: tuple[int, ...] = option(())
    begin_suppress_tokens: tuple[int, ...] = option(())
    do_sample: bool = option(False)
    temperature: float = option(1.0)
    top_k: int = option(50)
    top_p: float = option(1.0)

    def __init__(self, repository: Repository) -> None:
        labels = {key: value for key, value in repository.config.items() if key.endswith("_token_id")}
        own = repository.json(FILE) or repository.config
        labels = {key: value for key, value in labels.items() if not key.startswith("forced_")}
        self.entries = {key: value for given in (labels, own) for key, value in given.items() if value is not None}
        super().__init__({key: value for key, value in self.entries.items() if key in self.options()})

    @property
    def end_labels(self) -> list[int]:
        if self.eos_token_id == ():
            raise ConfigError("it has no 'eos_token_id', so nothing would end its output")
        return [self.eos_token_id] if isinstance(self.eos_token_id, int) else list(self.eos_token_id)

    def decoder_options(self) -> dict[str, Any]:
        """The options that every imported decoder block gets."""
        starts = (self.decoder_start_token_id, self.bos_token_id, self.end_labels[0])
        start = next(label for label in starts if label is not None)
        return {"start_label": start, "end_label": self.end_labels, "beam_size": 1, "label_smoothing": 0}

    def search_options(self, start_counts: bool) -> dict[str, Any]:
        """The published lengths include the start label or, for a language model, the prompt.

        Ours are the labels produced, so a language model takes only `min_new_tokens` and `max_new_tokens`.
        """
        self._refuse_what_is_not_implemented()
        least = self.min_new_tokens or (self.min_length - 1 if start_counts else 0)
        most = self.max_new_tokens or (self.max_length - 1 if self.max_length and start_counts else None)
        options = {
            "min_length": max(least, 0),
            "max_length": most,
            "n_best": self.num_return_sequences if self.num_return_sequences > 1 else None,
            "no_repeat_ngram": self.no_repeat_ngram_size,
            "first_labels": None if self.forced_bos_token_id is None else [self.forced_bos_token_id],
            "force_end": self.forced_eos_token_id is not None,
            "suppress": [*self.suppress_tokens, *(label for (label,) in self.bad_words_ids)],
            "suppress_first": list(self.begin_suppress_tokens),
        }
        sampling = {"temperature": self.temperature, "top_k": self.top_k, "top_p": self.top_p}
        return {
            **(sampling if self.do_sample else {"beam_size": self.num_beams}),
            "length_penalty": self.length_penalty,
            "stop_rule": STOP_RULES[self.early_stopping],
            **{name: value for name, value in options.items() if value},
        }

    def _refuse_what_is_not_implemented(self) -> None:
        for key, idle in (NOT_IMPLEMENTED | (NOT_IMPLEMENTED_IN_SAMPLING if self.do_sample else {})).items():
            if self.entries.get(key, idle) != idle:
                raise ConfigError(f"{self.option_noun} {key!r} is {self.entries[key]!r:.80}, which is not implemented")
        if any(len(labels) != 1 for labels in self.bad_words_ids):
            raise ConfigError(f"{self.option_noun} 'bad_words_ids' is implemented for single labels only")
        if self.forced_eos_token_id not in (None, self.end_labels[0], tuple(self.end_labels)):
            raise ConfigError(f"{self.option_noun} 'forced_eos_token_id' is implemented for the end label only")
        if self.do_sample and self.num_beams > 1:
            raise ConfigError(f"its {FILE} asks for sampling in a beam, which is not implemented")
