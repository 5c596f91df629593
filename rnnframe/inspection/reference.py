"""The reference page of layers, units and losses, made from their declarations."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rnnframe.cells import CELLS
from rnnframe.core.activations import ACTIVATIONS, OVER_FEATURES
from rnnframe.core.common_options import CommonOptions
from rnnframe.core.initializers import INITIALIZERS
from rnnframe.core.registry import LAYERS
from rnnframe.inspection.settings_page import table
from rnnframe.losses import LOSSES, Loss
from rnnframe.network.parameter_sharing import Reuse
from rnnframe.options import REQUIRED, Configurable, Option, describe_type
from rnnframe.rec import RecLayer  # noqa: F401  (the package registers the loop's layers)
from rnnframe.registry import Registry
from rnnframe.tensor.data_options import DataOptions

INTRODUCTION = """\
# Layers, units and losses

<!-- Generated: python tools/write_layer_reference.py -->

A network is a dict of layers. Each entry names its `class` and its inputs (`from`), and may give the
[common options](#common-options) and those of its class. In shapes, B is the batch and T is time. Inside a loop a
layer works on one step, so that T is absent. "From 12" after a default means from that `behavior_version` on.
[Search](search.md) shows the layers of a search at work, and [Extending](extending.md) a class of your own.

Also on this page: [units](#units), [losses](#losses), [initializers](#initializers), [activations](#activations),
[what XLA does not compile](#what-xla-does-not-compile), [where RETURNN differs](#where-returnn-differs),
[ignored options](#ignored-options) and [refused classes](#refused)."""
INITIALIZER_FORMS = """\
An option that ends in `_init` takes a number, an array, a name, a call such as `"random_normal(stddev=0.1)"`, or a
dict such as `{"class": "random_normal", "stddev": 0.1}`. A name may end in `_initializer`."""
ACTIVATION_FORMS = """\
`activation` takes a name, or names and numbers joined by `+ - * /`, such as `"2*sigmoid-1"`."""
WITHOUT_XLA = """\
With `jit_compile=True`, one of these that no layer with weights comes before, such as a config's own augmentation, runs
before the compiled step. Any other makes the network run uncompiled, with the same results. An error that XLA cannot
count, such as that of `ctc` or `edit_distance`, is counted after the compiled step.

A compiled batch is padded to 8, 12, 16, 24, ... frames and filled up to 1, 2, 3, 4, 6, 8, ... sequences. It is not
filled if a layer reads across the batch (other than `batch_norm` over time), or if an output has a merged batch axis:
then each number of sequences is compiled anew."""

NOT_COMPILED = {
    "eval": "Without its option `jit_compile`, which is filled in for an expression unless it calls a function of the "
    "config's or uses `self`, loops, strings, `py_function` or shapes that depend on values.",
    "edit_distance": "Always, as a layer.",
    "expected_loss": "Around `edit_distance`.",
    "loss": "Around a loss or an error that is not compiled.",
    "merge_dims": "When it merges time into the batch.",
    "flatten_batch": "Always.",
    "time_chunking": "Always.",
    "range_from_length": "Always.",
    "unflatten_nd": "Always.",
    "boolean_mask": "When it selects from the batch.",
    "print": "Always.",
    "repeat": "When a layer gives the repetitions.",
    "slice_nd": "When a layer gives the size, or each frame has a length of its own.",
    "resize": "When `factor` is no whole number.",
    "top_k": "When a layer gives `k`.",
    "batch_norm": "When it takes the statistics of a loop's steps.",
    "prefix_in_time": "When a layer gives `repeat`, without `size_base`.",
    "rec": "When it searches or runs to its `end`, in training or scoring.",
    "choice": "With `custom_score_combine`.",
}

DIFFERENCES: list[tuple[str, ...]] = [
    (
        "`self_attention` in a loop, without `attention_left_only`",
        "Attends to later steps too if it can move the layer out of the loop, and otherwise fails",
        "Attends to no later step, and warns",
    ),
    (
        "`ce` or `ctc` on the activation `log_softmax`, with no option that says so",
        "Takes the logarithm a second time, so that the loss is a constant",
        "Reads log-probabilities",
    ),
    (
        "`ce` on `softmax_over_spatial`",
        "Scores a softmax of the energies over the features",
        "Scores the layer's output",
    ),
    (
        "The error of `ctc` with `ctc_merge_repeated=False`",
        "Merges repeated labels all the same",
        "Keeps them, as the loss does",
    ),
    ("`complex_linear_projection` after a recurrent layer", "Exchanges batch and time", "Keeps both"),
]


def reference_page() -> str:
    layers, units, losses = (_own(registry) for registry in (LAYERS, CELLS, LOSSES))
    activations = (f"`{name}`" + " (over the features)" * (name in OVER_FEATURES) for name in sorted(ACTIVATIONS))
    owners = {**layers, **{f"unit {k}": v for k, v in units.items()}, **{f"loss {k}": v for k, v in losses.items()}}
    sections = {
        "Layers": [", ".join(f"[`{name}`](#{name})" for name in layers), *_entries(layers)],
        "Common options": [
            *_options(CommonOptions),
            "The keys of `reuse_params`:",
            *_options(Reuse),
            "The keys of `out_type` and of an entry of `extern_data`:",
            *_options(DataOptions),
        ],
        "Units": ["`rec` and `rnn_cell` take one as `unit`, and its options as `unit_opts`.", *_entries(units)],
        "Losses": [
            "A layer takes one as `loss`, and its options as `loss_opts`. All have these:",
            *_options(Loss),
            *_entries(losses, "Loss ", Loss),
        ],
        "Initializers": [INITIALIZER_FORMS, table(("Name", "Arguments"), list(_initializers()))],
        "Activations": [ACTIVATION_FORMS, ", ".join(activations)],
        "What XLA does not compile": [WITHOUT_XLA, table(("Class", "When"), _named(NOT_COMPILED))],
        "Where RETURNN differs": [table(("Case", "RETURNN", "rnnframe"), DIFFERENCES)],
        "Ignored options": [_ignored({"any layer": CommonOptions, "`out_type`": DataOptions, **owners})],
        "Refused": [
            *(
                table((kind, "Why, or what to use"), _grouped(registry.refused))
                for kind, registry in (("Layer class", LAYERS), ("Unit", CELLS), ("Loss", LOSSES))
                if registry.refused
            ),
            _refused_options({"any layer": CommonOptions, **owners}),
        ],
    }
    return (
        "\n\n".join([INTRODUCTION, *(x for title, texts in sections.items() for x in (f"## {title}", *texts))]) + "\n"
    )


def _own(registry: Registry) -> dict[str, Any]:
    """The built-in classes, keyed by their joined names. Users' classes do not belong on the reference page."""
    names: dict[Any, list[str]] = {}
    for name, entry in registry.entries.items():
        if entry.__module__.startswith("rnnframe."):
            names.setdefault(entry, []).append(name)
    return dict(sorted((", ".join(spellings), entry) for entry, spellings in names.items()))


def _entries(classes: Mapping[str, Any], prefix: str = "", base: type[Configurable] = Configurable) -> Iterator[str]:
    for name, entry in classes.items():
        yield f"### {prefix}`{name.replace(', ', '`, `')}`"
        yield from (" ".join(paragraph.split()) for paragraph in (inspect.getdoc(entry) or "").split("\n\n"))
        yield from _options(entry, base)


def _options(owner: type[Configurable], base: type[Configurable] = Configurable) -> list[str]:
    rows: list[tuple[str, ...]] = [
        (
            ", ".join(f"`{x}`" for x in (name, *declared.aliases)),
            describe_type(declared.type),
            _default(declared),
            declared.help,
        )
        for name, declared in owner.options().items()
        if name not in base.options()
    ]
    return [table(("Option", "Type", "Default", "Meaning"), rows)] if rows else []


def _default(declared: Option) -> str:
    def shown(value: Any) -> str:
        return "required" if value is REQUIRED else f"`{value!r}`"

    return "; ".join([shown(declared.default), *(f"{shown(x)} from {since}" for since, x in declared.since.items())])


def _initializers() -> Iterator[tuple[str, ...]]:
    for name, make in sorted(INITIALIZERS.items()):
        arguments = inspect.signature(make).parameters.values()
        yield f"`{name}`", ", ".join(f"`{argument.name}={argument.default!r}`" for argument in arguments)


def _ignored(owners: Mapping[str, type[Configurable]]) -> str:
    rows = [(place, *row) for place, owner in owners.items() for row in _grouped(owner.ignored_options)]
    return table(("Of", "Accepted and ignored", "Why"), rows)


def _refused_options(owners: Mapping[str, type[Configurable]]) -> str:
    refused = {place: {**owner.refused_options, **owner.unrunnable_options} for place, owner in owners.items()}
    rows = [(place, *row) for place, options in refused.items() for row in _grouped(options)]
    return table(("Of", "Refused option", "Why, or what to use"), rows)


def _named(texts: Mapping[str, str]) -> list[tuple[str, ...]]:
    return [(f"`{name}`", text) for name, text in sorted(texts.items())]


def _grouped(reasons: Mapping[str, str]) -> list[tuple[str, ...]]:
    """A row for each reason, with its names."""

    def names(reason: str) -> Iterable[str]:
        return (f"`{name}`" for name, own in reasons.items() if own == reason)

    return [(", ".join(names(x)), f"{x[0].upper()}{x[1:]}.") for x in dict.fromkeys(reasons.values())]
