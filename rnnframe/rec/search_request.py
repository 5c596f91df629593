"""`SearchRequest`: search options applied to one search, split into what shapes the graph and what is fed to it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from rnnframe.errors import ConfigError, blame
from rnnframe.rec.hypothesis_state import STOP_RULES
from rnnframe.rec.other_networks import DecoderWithoutInput, EnsembleMember, LanguageNetwork
from rnnframe.rec.search_site import SearchSite
from rnnframe.search.constraints import NO_LABEL, label_rows
from rnnframe.search.ctc_prefix_scorer import CtcOutput, CtcPrefixScorer
from rnnframe.search.guide import Guide
from rnnframe.search.network_scorers import InternalLanguageModel, NeuralLanguageModel
from rnnframe.search.option_scorers import scorers_for
from rnnframe.search.options import SearchOptions
from rnnframe.search.scorer import Scorer
from rnnframe.search.text_scorers import names_ngram_model
from rnnframe.search.whisper_rules import WHISPER_OPTIONS, start_numbers, whisper_labels

CTC_BEAM_WITH_SCORERS = 16
"""The beam of a CTC search that has scorers, if the net dict has none. The best path alone would defeat them."""


class Networks(Protocol):
    """What the options need beyond the search itself. The same question gets the same object each time."""

    @property
    def ctc_output(self) -> CtcOutput: ...

    @property
    def decoder_without_input(self) -> DecoderWithoutInput: ...

    def language_model(self, source: Any) -> LanguageNetwork: ...

    def members(self, sources: Iterable[Any]) -> tuple[EnsembleMember, ...]: ...


class SearchRequest:
    """It is made for every batch, and is cheap. Requests with equal `key`s share one plan and one trace."""

    def __init__(self, site: SearchSite, options: SearchOptions, seeds: Sequence[int], networks: Networks) -> None:
        """`seeds`, one for each input or one for all, stand in for the option `seed`."""
        self.site, self.options, self.labels = site, options, site.labels
        for name, reason in self._misfits():
            if name in options.given:
                raise ConfigError(f"search option {name!r} does not fit this model: {reason}")
        self.members = networks.members(options.ensemble or ())
        self.guests: list[EnsembleMember | LanguageNetwork] = list(self.members)
        """The networks with weights of their own."""
        self.scorers = _by_unique_name([*self._network_scorers(networks), *scorers_for(options, self.labels)])
        if self.scorers and site.merges_repeats:
            raise ConfigError(f"{min(self.scorers)!r} does not fit a loop whose repeats are merged; use 'ctc_decode'")
        is_ranked = options.length_penalty is not None and not options.samples
        sets_aside = is_ranked and bool(self.labels.ends) and len(site.choices) == 1
        own = _as_arrays(dict(self._own_numbers(seeds if options.seed is None else [options.seed])))
        self.guide = Guide(
            site.paths, site.choice_path, self.labels, self.scorers, frozenset(own), sets_aside, members=self.members
        )
        self.numbers = own | self._of_scorers("numbers")

    @property
    def key(self) -> tuple[Any, ...]:
        kinds = frozenset((name, array.dtype, array.ndim) for name, array in self.numbers.items())
        return (
            kinds,
            self.guide.sets_aside,
            self.members,
            tuple((name, type(x), x.key) for name, x in self.scorers.items()),
        )

    def tables(self) -> dict[str, np.ndarray]:
        return self._of_scorers("tables")

    def _network_scorers(self, networks: Networks) -> Iterator[Scorer]:
        options = self.options
        if options.ctc_scale is not None:
            yield CtcPrefixScorer(networks.ctc_output, options.ctc_scale)
        if options.lm is not None and not names_ngram_model(options.lm):
            with blame("search option 'lm'"):
                self.guests.append(lm := networks.language_model(options.lm))
            yield NeuralLanguageModel(lm, options.lm_weight, lm.columns, next(iter(lm.own_labels.ends), None))
        if options.ilm_scale is not None:
            with blame("search option 'ilm_scale' does not fit this model"):
                decoder = networks.decoder_without_input
            yield InternalLanguageModel(decoder, options.ilm_scale)

    def _of_scorers(self, method: str) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for name, scorer in self.scorers.items():
            with blame(f"search option {name!r}" if name in self.options.given else f"scorer {name!r}"):
                found |= {f"{name}/{key}": x for key, x in _as_arrays(getattr(scorer, method)(self.labels)).items()}
        return found

    def _misfits(self) -> Iterator[tuple[str, str]]:
        """The options that this search cannot take, each with the reason."""
        if self.labels.blank is not None:
            yield from (
                (name, "it has a blank, so its steps are not its labels") for name in ("prompt", "first_labels")
            )
        if not whisper_labels(self.labels):
            yield from ((name, "it is no decoder with Whisper's labels") for name in WHISPER_OPTIONS)
        if not self.labels.ends:
            yield "ctc_scale", "it has no attention decoder with an end label"
            yield from ((name, "it has no end label") for name in ("force_end", "stop_rule"))
        if len(self.site.choices) > 1:
            yield from ((name, "its loop has several 'choice' layers") for name in ("prompt", "stop_rule"))

    def _own_numbers(self, seeds: Sequence[int]) -> Iterator[tuple[str, Any]]:
        options = self.options
        yield "beam_size", self._beam_size()
        if options.samples:
            yield "temperature", 1.0 if options.temperature is None else options.temperature
            yield "top_k", options.top_k or 0
            yield "top_p", 1.0 if options.top_p is None else options.top_p
        if options.length_penalty is not None:
            yield "length_penalty", options.length_penalty
            yield "stop_rule", STOP_RULES.index(options.stop_rule or STOP_RULES[0])
        elif options.stop_rule:
            raise ConfigError("search option 'stop_rule' needs a 'length_penalty'")
        if options.max_length is not None and self.labels.blank is None:
            yield "max_length", options.max_length
        if options.ctc_scale is not None:
            yield "ctc_scale", options.ctc_scale
        if options.force_end:
            yield "force_end", True
        if options.first_labels:
            with blame("search option 'first_labels'"):
                yield "first_labels", label_rows([self.labels.id_of(x) for x in options.first_labels], self.labels)
        keys = np.array([_hashed(seed) for seed in seeds], np.int64)
        start = self._start()
        yield from start.items()
        if (prompts := start.get("prompt")) is not None:
            keys = keys * 2**31 + np.array([_hashed(row[row != NO_LABEL].tolist()) for row in prompts], np.int64)
        yield "seeds", keys

    def _start(self) -> dict[str, np.ndarray]:
        """What the decoder reads before its first label."""
        if whisper_labels(self.labels):
            return dict(start_numbers(self.options, self.labels))
        with blame("search option 'prompt'"):
            return {} if self.options.prompt is None else {"prompt": label_rows(self.options.prompt, self.labels)}

    def _beam_size(self) -> int:
        options, own = self.options, self.site.beam_size
        if options.samples:
            return options.n_best or 1
        if self.site.is_ctc and self.scorers and own == 1:
            own = CTC_BEAM_WITH_SCORERS
        return options.beam_size or max(own, options.n_best or 1)


def _hashed(value: int | list[int]) -> int:
    return zlib.crc32(repr(value).encode()) // 2


def _by_unique_name(scorers: Iterable[Scorer]) -> dict[str, Scorer]:
    named: dict[str, Scorer] = {}
    for scorer in scorers:
        name, count = scorer.name, 1
        while name in named:
            count += 1
            name = f"{scorer.name}{count}"
        named[name] = scorer
    return named


def _as_arrays(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Floats become float32, and Python's integers int32. An array of integers keeps its type."""

    def array(value: Any) -> np.ndarray:
        found = np.asarray(value)
        if found.dtype.kind == "f":
            return found.astype(np.float32, copy=False)
        return found.astype(np.int32) if found.dtype.kind == "i" and not hasattr(value, "dtype") else found

    return {name: array(value) for name, value in values.items()}
