"""`Family`: what an importer must say about one kind of published model."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from rnnframe.blocks import Block, Embedding, net_dict, placeholders
from rnnframe.datasets import Vocabulary
from rnnframe.datasets.dataset import InputEncoder
from rnnframe.engine.model_folder.description import ModelDescription
from rnnframe.errors import ConfigError, blame
from rnnframe.network import Mode, Network
from rnnframe.options import Configurable, option
from rnnframe.pretrained.generation import Generation
from rnnframe.pretrained.repository import CONFIG, Repository
from rnnframe.pretrained.tensors import Tensors
from rnnframe.pretrained.tokenizers import open_tokenizer
from rnnframe.pretrained.weight_names import WeightNames

PREPROCESSOR, PROCESSOR = "preprocessor_config.json", "processor_config.json"
MOST_LAYERS = 1000
QUERIES_AT_ONCE = 128
"""A speech encoder has thousands of frames, so the energies of all pairs would take gigabytes for one batch."""
ACTIVATIONS = {
    **{name: name for name in ("relu", "gelu", "silu", "swish", "tanh")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"),
}


def size(default: int | None) -> Any:
    return option(default, minimum=1, maximum=10**7)


def depth(default: int | None) -> Any:
    return option(default, minimum=1, maximum=MOST_LAYERS)


def activation_named(name: str) -> str:
    if name not in ACTIVATIONS:
        raise ConfigError(f"the activation {name!r:.80} of its {CONFIG} is not implemented")
    return ACTIVATIONS[name]


class Entries(Configurable):
    """A subclass declares as options those entries of a published file that matter. A null is the default."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        super().__init__({key: x for key, x in entries.items() if key in self.spellings() and x is not None})


class Family(Configurable):
    """A subclass declares as options the entries of config.json that it reads, with the defaults of the format.

    An entry of which only some values are implemented has just those as its type. The defaults here fit a model that
    turns text into text.
    """

    option_noun = f"the {CONFIG} entry"
    model_type: ClassVar[str]
    weight_prefix: ClassVar[str] = ""
    """What stands before the weights' names in some files and not in others."""
    unused_weights: ClassVar[tuple[str, ...]] = ()
    """Patterns for what files may hold beside the parameters, such as copies of a shared matrix."""

    vocab_size: int = size(None)

    def __init__(self, repository: Repository) -> None:
        super().__init__({key: value for key, value in repository.config.items() if key in self.spellings()})
        if self.vocab_size is None:
            raise ConfigError(f"its {CONFIG} has no 'vocab_size'")
        if repository.config.get("quantization_config"):
            raise ConfigError(f"{self.option_noun} 'quantization_config' is not implemented")
        self.repository = repository
        self.tensors = Tensors(repository, self.weight_prefix)

    @functools.cached_property
    def generation(self) -> Generation:
        return Generation(self.repository)

    def is_tied(self, embedding: str, is_declared: bool, output: str = "lm_head.weight") -> bool:
        """Whether the embedding also scores the labels. Another matrix for that in the file overrules the config."""
        return is_declared and (output not in self.tensors.names or self.tensors.are_equal(output, embedding))

    def extern_data(self) -> dict[str, Any]:
        return {key: {"dim": self.vocab_size, "sparse": True} for key in ("data", "classes")}

    def encoder(self) -> Block | None:
        """What turns `data` into frames, if the model has an encoder."""
        return None

    def decoder(self) -> Block:
        """What is applied to those frames, or else to `data`, and to `classes`."""
        raise NotImplementedError

    def network(self) -> dict[str, Any]:
        source, target = placeholders(self.extern_data())
        if encoder := self.encoder():
            frames = encoder(source)
            return net_dict(encoder=frames, output=self.decoder()(frames, target))
        return net_dict(output=self.decoder()(source, target))

    def name_weights(self, names: WeightNames) -> None:
        raise NotImplementedError

    def vocabularies(self) -> dict[str, Vocabulary]:
        return dict.fromkeys(("data", "classes"), open_tokenizer(self.repository, self.vocab_size))

    def feature_entries(self) -> Mapping[str, Any]:
        """Since version 5, Transformers writes them into the processor's file."""
        nested = self.repository.json(PROCESSOR).get("feature_extractor")
        return nested if isinstance(nested, dict) else self.repository.json(PREPROCESSOR)

    def input_encoder(self) -> InputEncoder | None:
        """The features of a speech model."""
        return None

    def settings(self) -> Mapping[str, Any]:
        return {"search_options": self.generation.search_options(start_counts=True)}

    def description(self) -> ModelDescription:
        with blame(self.repository.source):
            network, extern_data = self.network(), self.extern_data()
            params = Network(network, extern_data).plan(Mode.TRAIN).params
            names = WeightNames(self.tensors, {name: tuple(param.shape) for name, param in params.items()})
            self.name_weights(names)
            weights = names.checked(self.unused_weights)
            return ModelDescription(
                network, extern_data, weights, self.settings(), self.vocabularies(), self.input_encoder()
            )


class EncoderDecoderFamily(Family):
    """Files keep a shared embedding under any of its names, and some under several."""

    unused_weights: ClassVar[tuple[str, ...]] = ("shared.weight", "*coder.embed_tokens.weight", "lm_head.weight")

    d_model: int = size(512)
    tie_word_embeddings: bool = option(True)

    @functools.cached_property
    def embedding_names(self) -> dict[str, str]:
        """The published embedding of the encoder and of the decoder."""
        encoder, decoder = (f"{side}.embed_tokens.weight" for side in ("encoder", "decoder"))
        tied = ["lm_head.weight"] if self.tie_word_embeddings else []
        decoder = self.tensors.first_of(decoder, "shared.weight", *tied, encoder)
        encoder = self.tensors.first_of(encoder, "shared.weight", decoder)
        return {"encoder": decoder if self.tensors.are_equal(encoder, decoder) else encoder, "decoder": decoder}

    @functools.cached_property
    def embeddings(self) -> dict[str, Block]:
        blocks = {name: Embedding(self.d_model) for name in self.embedding_names.values()}
        return {side: blocks[name] for side, name in self.embedding_names.items()}

    @property
    def ties_output(self) -> bool:
        return self.is_tied(self.embedding_names["decoder"], self.tie_word_embeddings)

    def name_embeddings(self, names: WeightNames) -> None:
        names.param("encoder_embedding/W", self.embedding_names["encoder"])
        names.param("output/rec/embedding/W", self.embedding_names["decoder"])
        names.param("output/rec/probabilities/W", "lm_head.weight", arranged=np.transpose)


class LanguageModelFamily(Family):
    """A decoder alone. `data` is the prompt, and `classes` its continuation with the end label."""

    def vocabularies(self) -> dict[str, Vocabulary]:
        ending: dict[str, Any] = {"add_special_tokens": False, "seq_postfix": self.generation.end_labels[:1]}
        return {
            "data": open_tokenizer(self.repository, self.vocab_size),
            "classes": open_tokenizer(self.repository, self.vocab_size, continues_text=True, **ending),
        }

    def settings(self) -> Mapping[str, Any]:
        return {"search_options": self.generation.search_options(start_counts=False)}
