"""A trained model's attention weights for a few sequences, with the labels of both sides."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnframe.core.layer import Layer
from rnnframe.datasets import Batch, Dataset, plan_batches
from rnnframe.engine.decoding.inference import Outputs, TrainedNetwork
from rnnframe.engine.devices.strategy import Cluster, Devices
from rnnframe.engine.experiment import Experiment
from rnnframe.engine.input_pipeline import encoded
from rnnframe.errors import ConfigError, printable, unknown
from rnnframe.inspection.command_line import OVERRIDES_HELP, opened_config, parse_with_overrides, picture_format
from rnnframe.inspection.figures import FIGURE_FORMATS, FIGURE_HELP, figure_file
from rnnframe.layers.attention.cross_attention import SoftmaxOverSpatial
from rnnframe.network import Mode, Result
from rnnframe.rec.layer import loop_around
from rnnframe.tensor.dim import Dim
from rnnframe.tensor.shape import bound

MOST_SEQUENCES = 16
MOST_HEADS = 16
MOST_TICKS = 80


@dataclass(frozen=True)
class Attention:
    title: str
    weights: np.ndarray
    """[heads, steps, frames]"""
    steps: list[str] | None
    frames: list[str] | None


def plot_attention(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="rnnframe plot-attention",
        description="Draw a trained model's attention weights.",
        epilog=f"{OVERRIDES_HELP} `++load_epoch best` chooses the checkpoint.",
    )
    parser.add_argument("config", help="the config file")
    parser.add_argument(
        "--input", nargs="+", metavar="TEXT", help="texts or audio files to decode, in place of a dataset"
    )
    parser.add_argument("--dataset", default="dev", metavar="NAME", help="which one of the config's (default: dev)")
    parser.add_argument("--index", nargs="+", type=int, default=[0], help="its sequences, counted from 0 (default: 0)")
    parser.add_argument("--search", action="store_true", help="follow the best hypothesis, and not the target")
    parser.add_argument("--layer", help="the weights, such as output/weights (default: the last ones in a loop)")
    parser.add_argument("--output", "-o", default="attention.svg", metavar="FILE", help=FIGURE_HELP)
    arguments, overrides = parse_with_overrides(parser, words)
    figure_format = picture_format(arguments.output, FIGURE_FORMATS)
    if len(arguments.input or arguments.index) > MOST_SEQUENCES:
        raise ConfigError(f"one picture holds at most {MOST_SEQUENCES} sequences")
    with opened_config(arguments.config, overrides, trains=False) as experiment:
        reader = AttentionReader(experiment, arguments.layer, arguments.search or bool(arguments.input))
        if arguments.input:
            found = list(reader.of_inputs(arguments.input))
        else:
            found = list(reader.of_dataset(arguments.dataset, arguments.index))
    draw_attention(found, arguments.output, figure_format)


class AttentionReader:
    def __init__(self, experiment: Experiment, layer: str | None, searches: bool) -> None:
        mode = Mode.SEARCH if searches else Mode.FORWARD
        self.experiment, self.trained = experiment, TrainedNetwork(experiment, mode)
        network = self.trained.stage.network
        layers = network.plan(mode).layers
        loops = {path: loop_around(x) for x in layers if x.in_loop and (path := _weights_of(x))}
        candidates = list(loops)
        if layer is None and not candidates:
            raise ConfigError("found no attention in a loop; name the layer of the weights with --layer")
        self.layer = layer or candidates[-1]
        self.template = network.plan(mode, [self.layer]).outputs[self.layer]
        if len(self.template.dynamic_dims) != 2 or not self.template.batch_dim or self.template.sparse:
            hint = f". Try: {', '.join(candidates)}" if candidates else ""
            raise ConfigError(f"expected weights over two time axes, but {self.layer!r} is {self.template}{hint}")
        self.loop = next((loop_around(x) for x in layers if x.path == self.layer), loops.get(self.layer))
        self.plan = network.plan(mode, [self.layer, *([self.loop.path] if self.loop else [])])

    def of_inputs(self, inputs: Sequence[str]) -> Iterator[Attention]:
        encode, outputs = self.experiment.encoder(), self._outputs()
        for number, text in enumerate(inputs, 1):
            batch = encoded(encode, {f"input {number}": text})
            yield self._attention(text, batch, outputs(batch), None)

    def of_dataset(self, name: str, indices: Sequence[int]) -> Iterator[Attention]:
        settings = self.trained.stage.settings
        specs = settings.values(("train", "search_data", "forward_data")) | self.trained.stage.datasets_to_score()
        if specs.get(name) is None:
            raise ConfigError(unknown("dataset", name, [key for key in specs if specs[key] is not None]))
        dataset = self.experiment.dataset(name, specs[name], self.trained.stage.epoch)
        batches = plan_batches(
            dataset, settings.changed({"max_seqs": 1}), purpose="search", extern_data=self.plan.inputs
        )
        numbers = {index: number for number, index in enumerate(batches.order.tolist())}
        if stray := [index for index in indices if index not in numbers]:
            raise ConfigError(
                f"{name!r} has {len(dataset):,} sequences, counted from 0, and no usable one at {stray[0]}"
            )
        outputs = self._outputs()
        for batch in (batches.read(numbers[index]) for index in indices):
            yield self._attention(batch.tags[0], batch, outputs(batch), dataset)

    def _outputs(self) -> Outputs:
        return Outputs(self.trained, self.plan, Devices(self.trained.stage.settings, Cluster()))

    def _attention(self, title: str, batch: Batch, results: dict[str, Result], dataset: Dataset | None) -> Attention:
        template = self.plan.outputs[self.layer]
        steps, (frames,) = template.time, set(template.dynamic_dims) - {template.time}
        weights = np.moveaxis(_best(results[self.layer]), [0, template.result_dims.index(frames) - 1], [-2, -1])
        weights = weights.reshape(math.prod(weights.shape[:-2]), *weights.shape[-2:])
        inputs = {key: x for key, x in self.plan.inputs.items() if x.time_dim and x.time.is_dynamic}
        lengths = {str(x.time.size): np.asarray(batch.inputs[key][1]).item() for key, x in inputs.items()}
        length = bound(frames.size, lengths)

        def labels_along(dim: Dim) -> list[str] | None:
            if self.loop and dim == steps and self.plan.outputs[self.loop.path].sparse:
                target = self.loop.common.target_key or self.trained.stage.settings.target
                return self._spelt(_best(results[self.loop.path]), target, dataset)
            key = next((key for key, x in inputs.items() if x.sparse and x.time == dim.original), None)
            return None if key is None else self._spelt(batch.inputs[key][0][0], key, dataset)

        weights = weights[..., :length] if isinstance(length, int) else weights
        return Attention(title, weights, labels_along(steps), labels_along(frames))

    def _spelt(self, labels: np.ndarray, key: str, dataset: Dataset | None) -> list[str] | None:
        vocabulary = self.experiment.vocabulary(key, dataset)
        names = vocabulary.labels if vocabulary else []
        return [names[x] if 0 <= x < len(names) else str(x) for x in labels.tolist()] if labels.ndim == 1 else None


def _weights_of(layer: Layer) -> str | None:
    if isinstance(layer, SoftmaxOverSpatial):
        return layer.path
    return f"{layer.path}/weights" if "weights" in layer.layer_plan.sub_outputs else None


def _best(result: Result) -> np.ndarray:
    """The values of the batch's only sequence or, after a search, of its best hypothesis."""
    row = (0,) if result.scores is None else (0, int(result.scores[0].argmax()))
    return result.values[row][: result.lengths[row]]


def draw_attention(sequences: Sequence[Attention], path: str, figure_format: str) -> None:
    """Plot attention weights, with a row for each sequence and a column for each head."""
    heads, steps, frames = np.max([sequence.weights.shape for sequence in sequences], axis=0).tolist()
    if heads > MOST_HEADS:
        raise ConfigError(f"the layer has {heads} values for each step and frame; one picture holds {MOST_HEADS} heads")
    width, height = (1.5 + 0.16 * min(max(size, 10), MOST_TICKS) for size in (frames, steps))
    with figure_file(path, figure_format, width * heads + 1, height * len(sequences)) as figure:
        for sequence, row in zip(sequences, figure.subplots(len(sequences), heads, squeeze=False), strict=True):
            for head, (weights, axes) in enumerate(zip(sequence.weights, row, strict=True)):
                title = printable(sequence.title)[:60] + (f", head {head}" if heads > 1 else "")
                axes.set(title=title if weights.size else f"{title}: empty", xlabel="input", ylabel="output")
                shown = weights if weights.size else np.zeros((1, 1))
                image = axes.imshow(shown, "Blues", aspect="auto", interpolation="none", vmin=0, vmax=1)
                _label(axes.xaxis, sequence.frames)
                _turn_long_labels(axes.get_xticklabels() if sequence.frames else [])
                _label(axes.yaxis, sequence.steps)
        figure.colorbar(image, ax=figure.axes, label="weight")


def _turn_long_labels(ticks: Sequence[Any]) -> None:
    """Rotate the long tick labels, such as `</s>` among letters. If many are long, as words are, rotate all."""
    long = [tick for tick in ticks if len(tick.get_text()) > 2]
    for tick in ticks if 4 * len(long) > len(ticks) else long:
        tick.set_rotation(90)


def _label(axis: Any, labels: list[str] | None) -> None:
    if not labels:
        axis.get_major_locator().set_params(integer=True)
        return
    places = range(0, len(labels), math.ceil(len(labels) / MOST_TICKS))
    axis.set_ticks(places, [printable(labels[place]) for place in places])
