"""The command that exports a trained model."""

from __future__ import annotations

import argparse
import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rnnframe.datasets import Vocabulary
from rnnframe.datasets.audio.features import AudioFeatures
from rnnframe.datasets.io.files import opened
from rnnframe.deploy.describing import all_weights, save_model
from rnnframe.deploy.export_source import ExportSource, opened_source
from rnnframe.deploy.graph_features import GraphFeatures
from rnnframe.deploy.onnx_export import OnnxSignatures
from rnnframe.deploy.runtime import Runtime
from rnnframe.deploy.saved_model import Keys, Signatures
from rnnframe.deploy.stablehlo import EXAMPLE_FILE, SCRIPT_FILE, WEIGHTS_FILE, StableHlo
from rnnframe.engine.checkpoints.files import GLOBAL_STEP, existing_checkpoints
from rnnframe.engine.decoding.guided_search import GuidedSearch, configured_options
from rnnframe.engine.decoding.hypotheses import ctc_layers
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.model_folder.int8_weights import WEIGHT_FORMATS
from rnnframe.engine.model_folder.manifest import check_replaceable
from rnnframe.engine.stage import TrainingStage, output_layers
from rnnframe.engine.training.learner import training_plans
from rnnframe.errors import ConfigError
from rnnframe.inspection.command_line import (
    OVERRIDES_HELP,
    add_bind_option,
    add_trust_option,
    parse_bindings,
    parse_with_overrides,
)
from rnnframe.network import Mode, Parameters, Plan
from rnnframe.storage import StorageError, failed_write, replacing_folder
from rnnframe.version import __version__

DESCRIPTION_FILE = "rnnframe.json"
FORMAT_VERSION = 1
_VOCABULARY_FILES = {"bpe_file": "codes", "model_file": "model"}


def export_model(words: Sequence[str]) -> None:
    arguments, overrides = parse_with_overrides(_parser(), words)
    sizes = parse_bindings(arguments.bind)
    if sizes and not arguments.stablehlo:
        raise ConfigError("--bind goes with --stablehlo; a SavedModel takes any sizes")
    if arguments.samples and (arguments.model or arguments.stablehlo):
        raise ConfigError("--samples goes with a SavedModel or --onnx; a model folder always takes samples")
    if arguments.weights != "float32" and not arguments.model:
        raise ConfigError(f"--weights {arguments.weights} goes with --model; other exports hold float32")
    if arguments.model:
        _write_model_folder(arguments.source, overrides, arguments.trust_code, arguments.out_dir, arguments.weights)
        return
    with (
        _replacing_export(arguments.out_dir) as folder,
        opened_source(arguments.source, overrides, arguments.trust_code) as source,
    ):
        if arguments.stablehlo:
            description = _write_stablehlo(source, Mode(arguments.stablehlo), sizes, folder)
        else:
            description = _write_signatures(source, arguments.onnx, arguments.samples, folder)
        header = {"format_version": FORMAT_VERSION, "rnnframe": __version__}
        text = json.dumps(header | description, ensure_ascii=False, indent=1)
        (folder / DESCRIPTION_FILE).write_text(text + "\n", encoding="utf-8")
    print(f"wrote {arguments.out_dir}: {description.get('program') or ', '.join(description['signatures'])}")
    for name, reason in description.get("left_out", {}).items():
        print(f"without {name!r}: {reason}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rnnframe export",
        description="Write a trained model as a SavedModel that needs only TensorFlow, or in another form.",
        epilog=f"{OVERRIDES_HELP} `++load_epoch` chooses its checkpoint. For any other SOURCE, it sets a search option "
        "or a setting.",
    )
    parser.add_argument(
        "source", metavar="SOURCE", help="a config, a model folder, a Hugging Face folder, or a name on that hub"
    )
    parser.add_argument(
        "out_dir", metavar="FOLDER", type=Path, help="a new or empty folder, or an earlier export, which is replaced"
    )
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--model", action="store_true", help="write a model folder, which `Model.load` opens, instead")
    kind.add_argument("--onnx", action="store_true", help="write ONNX files instead")
    kind.add_argument("--stablehlo", choices=["train", "search"], help="write this as StableHLO instead")
    parser.add_argument(
        "--weights", choices=WEIGHT_FORMATS, default="float32", help="how a model folder stores large matrices"
    )
    parser.add_argument("--samples", action="store_true", help="start at audio samples, with the features in the graph")
    add_bind_option(parser, "the sizes for StableHLO")
    add_trust_option(parser)
    return parser


def _write_model_folder(
    name: str, overrides: Sequence[str], trust_code: bool, folder: Path, weight_format: str
) -> None:
    check_replaceable(folder)
    # A config may build another network for each task, and a model folder is meant to decode.
    with opened_source(name, ["++task", "search", *overrides], trust_code) as source:
        trained = source.trained(Mode.SEARCH)
        stored = trained.stored()
        weights = all_weights(trained.stage, stored, trained.origin)
        global_step = int(stored.get(GLOBAL_STEP, 0))
        reasons = save_model(folder, source.experiment, trained.stage, weights, global_step, weight_format)
    print(f"wrote the model folder {folder}")
    for reason in reasons:
        print(f"it loads only with trust_code=True: {reason}")


def _write_signatures(source: ExportSource, as_onnx: bool, takes_samples: bool, folder: Path) -> dict[str, Any]:
    experiment, trained = source.experiment, source.trained(Mode.FORWARD)
    network, settings = trained.stage.network, trained.stage.settings
    parameters, encoder = Parameters(settings.random_seed), experiment.input_encoder()
    front_end = GraphFeatures(encoder) if takes_samples else None
    named = [mode for mode in (Mode.FORWARD, Mode.SEARCH) if f"{mode.value}_output_layer" in settings.given_options]

    def runtime_for(mode: Mode, plan: Plan | None = None) -> Runtime:
        plan = plan or trained.stage.plan(mode)
        if as_onnx and mode is Mode.FORWARD and mode not in named and all(x.sparse for x in plan.outputs.values()):
            # The search is the caller's, and needs the frames' scores in the place of labels.
            plan = network.plan(mode, list(ctc_layers(trained.stage.net_dict, experiment)) or list(plan.outputs))
        parameters.ensure(plan.params, trained.weights(plan))
        return Runtime(plan, parameters, settings.changed({"eager": False}), trained.global_step, portable=as_onnx)

    options, guided = configured_options(experiment, settings), None
    if options.given and not as_onnx:
        guided = runtime_for(Mode.SEARCH, _search_plan(experiment, trained.stage))
    signatures = (OnnxSignatures if as_onnx else Signatures)(runtime_for, named, guided, front_end)
    signatures.save(folder)
    keys = [key for key, template in network.extern_data.items() if template.sparse]
    description = {"kind": "onnx" if as_onnx else "saved_model", **signatures.description()}
    description["vocabularies"] = _vocabularies(experiment, keys, folder)
    description["search_options"] = _plain(options.given)
    if isinstance(encoder, AudioFeatures):
        description["audio"] = _audio(encoder, takes_samples)
    return description


def _audio(features: AudioFeatures, takes_samples: bool) -> dict[str, Any]:
    """The settings include the defaults, and the numbers of any file of statistics."""
    settings = {name: getattr(features, name) for name in features.options()} | features.saved()
    settings |= {"num_feature_filters": features.filters, "pre_process": features.pre_process is not None}
    del settings["random_permute"]  # It acts only in training.
    return {"sample_rate": features.sample_rate, "takes_samples": takes_samples, "settings": _plain(settings)}


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """For JSON. An object, such as a scorer, is only named by its class."""
    return json.loads(json.dumps(dict(values), default=lambda each: type(each).__name__))


def _write_stablehlo(source: ExportSource, mode: Mode, sizes: Mapping[str, int], folder: Path) -> dict[str, Any]:
    experiment, settings = source.experiment, source.experiment.settings
    named = source.model or experiment.pretrained or settings.load or settings.load_epoch
    has_weights = named or existing_checkpoints(settings.model)
    trained = source.trained(mode) if has_weights or mode is Mode.SEARCH else None
    stage = trained.stage if trained else experiment.final_stage()
    if mode is Mode.TRAIN:
        plan, _ = training_plans(stage)
    else:
        plan = _search_plan(experiment, stage)
    program, parameters = StableHlo(plan, stage.settings, sizes), Parameters(stage.settings.random_seed)
    parameters.ensure(plan.params, trained.weights(plan) if trained else None)
    description = program.save(folder, parameters.numpy(), trained.global_step if trained else 0)
    return {"kind": "stablehlo", "sizes": dict(sizes), **description}


def _search_plan(experiment: Experiment, stage: TrainingStage) -> Plan:
    return GuidedSearch(experiment, stage, output_layers(stage.settings, Mode.SEARCH)).configured()[0]


def _vocabularies(experiment: Experiment, keys: Iterable[str], folder: Path) -> dict[str, Any]:
    found, file_names = {key: experiment.vocabulary(key) for key in keys}, Keys()
    return {key: _vocabulary(x, folder, f"assets.extra/{file_names[key]}") for key, x in found.items() if x is not None}


def _vocabulary(vocabulary: Vocabulary, folder: Path, stem: str) -> dict[str, Any]:
    """Describe a vocabulary, and copy its BPE codes or SentencePiece model into the export."""
    entry = {
        "class": type(vocabulary).__name__,
        "labels": list(vocabulary.labels),
        "joint": vocabulary.joint,
        "unknown_id": vocabulary.unknown_id,
        "postfix": vocabulary.postfix,
        "end_ids": sorted(label for label in vocabulary.end_ids if label is not None and label >= 0),
    }
    for option, suffix in _VOCABULARY_FILES.items():
        if (content := getattr(vocabulary, option, None)) is None:
            continue
        if not isinstance(content, bytes):
            with opened(content) as file:
                content = file.read()
        (folder / stem).parent.mkdir(exist_ok=True)
        (folder / f"{stem}.{suffix}").write_bytes(content)
        entry[option] = f"{stem}.{suffix}"
    return entry


_OWN_FILES = {
    DESCRIPTION_FILE,
    *("saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"),
    *("forward.onnx", "start.onnx", "step.onnx", "feed.onnx"),
    *("train.mlir", "search.mlir", WEIGHTS_FILE, EXAMPLE_FILE, SCRIPT_FILE),
}


def _replacing_export(path: Path) -> contextlib.AbstractContextManager[Path]:
    """A folder to write to, which becomes `path` if the block ends well. Only an earlier export is ever removed."""
    try:
        present = {entry.name for entry in path.iterdir()} if path.exists() else set()
    except OSError as error:
        raise failed_write(path, error) from error
    if strange := present - _OWN_FILES if DESCRIPTION_FILE in present else present:
        raise StorageError(f"{path} holds {min(strange)!r}; choose a new or empty folder, or an earlier export")
    return replacing_folder(path)
