"""Holds the package to the listings of docs/api.md. A line there may be added, but never changed or removed."""

import inspect
import pkgutil
import re

import pytest

import rnnframe
from rnnframe import blocks
from rnnframe.blocks.base import _by_name
from rnnframe.core.registry import LAYERS
from tests.support.doc_examples import ROOT, run_page

GIVEN = {
    "<hypothesis>": "model.hypothesis.Hypothesis",
    "<labels>": "search.labels.LabelSet",
    "<inputs>": "search.scorer.ScorerInputs",
    "<gradients>": "model.Gradients",
    "<vocabulary>": "datasets.Vocabulary",
    "<decoder>": "deploy.decoder.StepwiseDecoder",
    "<decoder.options>": "deploy.decoder.DecoderOptions",
    "<stream>": "deploy.stream.Stream",
    "<segment>": "model.hypothesis.TimedText",
    "<word>": "deploy.alignment.Word",
    "<recognizer>": "deploy.recognizer.Recognizer",
    "<run>": "core.call.Call",
}


def listed():
    """For each name its owner, which is None at the top level, and its parameters if it has any."""
    page, owner = (ROOT / "docs/api.md").read_text(encoding="utf-8"), None
    for line in "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL)).splitlines():
        names, _, parameters = line.strip().partition("(")
        is_member = line.startswith(" ")
        for name in names.split(", "):
            yield owner if is_member else None, name, parameters[:-1] if parameters else None
        owner = owner if is_member else names


def found(name):
    return pkgutil.resolve_name(f"rnnframe.{GIVEN.get(name, name)}")


def has_member(owner, name):
    """Also one that only an instance has."""
    sources = (inspect.getsource(base) for base in owner.__mro__ if base.__module__.startswith("rnnframe"))
    declared = re.compile(rf"^    {name}: |^        (self\.\w+, )*self\.{name}\b[^(=\n]*= ", re.MULTILINE)
    return hasattr(owner, name) or any(map(declared.search, sources))


def broken_promises(function, promised):
    """The parameters that are gone or changed, or new and required."""
    actual = {name: x for name, x in inspect.signature(function).parameters.items() if name != "self"}
    wanted = inspect.signature(eval(f"lambda {promised}: None")).parameters

    def is_kept(place, x):
        own = actual.get(x.name)
        if own is None or own.kind != x.kind or (x.kind < x.KEYWORD_ONLY and [*actual].index(x.name) != place):
            return False
        return own.default is not own.empty if x.default is ... else own.default == x.default

    new = (x for name, x in actual.items() if name not in wanted and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD))
    changed = [x.name for place, x in enumerate(wanted.values()) if not is_kept(place, x)]
    return changed + [x.name for x in new if x.default is x.empty]


def test_each_listed_name_exists_and_takes_the_listed_arguments():
    problems = {}
    for owner, name, parameters in listed():
        if owner and not has_member(found(owner), name):
            problems[f"{owner}.{name}"] = "missing"
        elif not owner or parameters is not None:
            target = getattr(found(owner), name) if owner else found(name)
            if parameters is not None and (broken := broken_promises(target, parameters)):
                problems[f"{owner or 'rnnframe'}.{name}"] = broken
    assert not problems


def test_nothing_is_exported_that_is_not_listed():
    top = {name for owner, name, _ in listed() if owner is None}
    assert set(rnnframe.__all__) == {name for name in top if name.isidentifier()}
    assert set(dir(rnnframe)) == set(rnnframe.__all__)
    layers = {name.title().replace("_", "") for name in LAYERS.entries}
    assert {f"blocks.{name}" for name in blocks.__all__ if name not in layers} <= top
    for name in ("Model", "<decoder>", "<stream>", "<recognizer>"):
        members = {member for owner, member, _ in listed() if owner == name}
        assert {member for member in dir(found(name)) if not member.startswith("_")} <= members


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (lambda a, b=1, c=2, *, d=3: None, []),
        (lambda a, b=2: None, ["b"]),
        (lambda a, c=0, b=1: None, ["b"]),
        (lambda x, b=1: None, ["a", "x"]),
        (lambda a, b=1, *, c: None, ["c"]),
    ],
)
def test_only_an_optional_argument_may_be_added(function, broken):
    assert broken_promises(function, "a, b=1") == broken


def test_the_example_of_the_page(tmp_path):
    run_page("docs/api.md", tmp_path)


POSITIONAL = {
    "concat_attention": "base base_ctx",
    "cond": "condition true_layer false_layer",
    "conv": "filter_size padding",
    "dot_attention": "base base_ctx",
    "edit_distance": "a b",
    "forced_align": "align_target topology input_type",
    "gather": "axis position",
    "gauss_window_attention": "base window_size",
    "generic_attention": "weights base",
    "istft": "frame_shift frame_size",
    "math_norm": "p axes",
    "multichannel_multiresolution_stft_layer": "frame_sizes fft_sizes frame_shift",
    "multichannel_stft_layer": "frame_size frame_shift",
    "pad": "axes padding",
    "pool": "mode pool_size",
    "reduce": "mode axes",
    "reduce_out": "mode num_pieces",
    "resize": "axis factor",
    "scatter_nd": "position position_axis",
    "search_sorted": "sorted_sequence values",
    "self_attention": "num_heads total_key_dim",
    "shift_axis": "axis amount",
    "signal_masking": "signal mask",
    "split_dims": "axis sizes",
    "stft": "frame_size frame_shift",
    "swap_axes": "axis1 axis2",
    "switch": "condition true_from false_from",
    "time_chunking": "chunk_size chunk_step",
    "top_k": "axis k",
}


@pytest.mark.parametrize("name", POSITIONAL)
def test_a_block_takes_its_required_options_in_their_released_order(name):
    """The order follows from where the options are declared, so moving one to a base class can change it."""
    expected = POSITIONAL[name].split()
    assert _by_name(name, expected, {}) == {option: option for option in expected}
