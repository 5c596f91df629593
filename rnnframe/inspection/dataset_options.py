"""Prints docs/dataset-options.md from the declarations of the options."""

from __future__ import annotations

from collections.abc import Iterator

from rnnframe.datasets.audio.base import AudioDataset
from rnnframe.datasets.audio.features import AudioFeatures, Perturbation, SpectrumOptions
from rnnframe.datasets.batching.selection import EpochFilter
from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.io.tables import TableOptions
from rnnframe.datasets.registry import DATASETS
from rnnframe.datasets.text.language_model import Orthography
from rnnframe.datasets.vocabularies.building import VocabularyRecipe
from rnnframe.datasets.vocabularies.vocabulary import VOCABULARIES, Vocabulary
from rnnframe.options import REQUIRED, Configurable

SHARED: dict[type[Configurable], str] = {
    Dataset: "Every dataset",
    TableOptions: "Tables",
    AudioDataset: "Speech",
    Vocabulary: "Vocabulary",
}
NESTED: dict[type[Configurable], str] = {
    VocabularyRecipe: "A vocabulary to build",
    AudioFeatures: "audio",
    SpectrumOptions: "feature_options",
    Perturbation: "random_permute",
    EpochFilter: "epoch_wise_filter",
    Orthography: "parse_orth_opts",
}


def reference_page() -> str:
    built_in = (each for each in DATASETS.entries.values() if each.__module__.startswith("rnnframe."))
    datasets = sorted(built_in, key=lambda each: each.__name__)
    vocabularies = [each for each in VOCABULARIES.entries.values() if each.__module__.startswith("rnnframe.")]
    lines = ["# Dataset options", "", "Written by `python -m rnnframe.inspection.dataset_options`."]
    for owner in dict.fromkeys([Dataset, TableOptions, AudioDataset, *datasets, Vocabulary, *vocabularies, *NESTED]):
        lines += _section(owner)
    return "\n".join(lines) + "\n"


def _section(owner: type[Configurable]) -> Iterator[str]:
    bases = [base for base in SHARED if issubclass(owner, base) and base is not owner]
    yield from ("", f"## {SHARED.get(owner) or NESTED.get(owner) or owner.__name__}", "")
    if owner not in SHARED:
        see = [f"[{SHARED[base]}](#{SHARED[base].lower()})" for base in bases if base is not Dataset]
        summary = " ".join((owner.__doc__ or "").split())
        yield from (summary + (f" See also {' and '.join(see)}." if see else ""), "")
    yield from ("| Option | Default | Meaning |", "|---|---|---|")
    for name, declared in owner.options().items():
        if not any(base.options().get(name) == declared for base in bases):
            names = ", ".join(f"`{each}`" for each in (name, *declared.aliases))
            default = "required" if declared.default is REQUIRED else f"`{declared.default!r}`"
            meaning = declared.help.replace("|", r"\|")
            yield f"| {names} | {default} | {meaning} |"
    for name, reason in owner.ignored_options.items():
        if not any(name in base.ignored_options for base in bases):
            yield f"| `{name}` | ignored | {reason} |"


if __name__ == "__main__":
    print(reference_page(), end="")
