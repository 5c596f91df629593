"""`forward`, `start`, `step` and `feed` as ONNX files. Each is tried against TensorFlow before it is written."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.datasets.io.optional_packages import needed
from rnnframe.deploy.graph_features import FRAME_COUNTS, SAMPLE_COUNTS, SAMPLES
from rnnframe.deploy.onnx_operations import OPSET, handlers
from rnnframe.deploy.runtime import Runtime, TracedFunction
from rnnframe.deploy.saved_model import Signatures
from rnnframe.deploy.stepwise_decoder import LABELS, LOG_PROBS
from rnnframe.engine.input_pipeline import program_inputs
from rnnframe.engine.made_up_inputs import made_up_batch
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf

NEXT = "__next"
"""Ends the name of an output that is also an input, since a name in ONNX has one value. No key ends so."""
MOST_BYTES = 2**31
TOLERANCE = 1e-3
"""Relative to the largest value of a result."""

Arrays = dict[str, np.ndarray]


class OnnxSignatures(Signatures):
    """Its runtimes must be `portable`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        for package in ("onnx", "onnxruntime", "tf2onnx"):
            needed(package, "onnx")
        self._files: dict[str, bytes] = {}
        super().__init__(*arguments, **options)

    def save(self, folder: Path) -> None:
        for name, content in self._files.items():
            (folder / f"{name}.onnx").write_bytes(content)

    def _add_stream(self, runtime: Runtime) -> None:
        """ONNX has no streaming signatures."""

    def _add_search(self, runtime: Runtime, guided: Runtime | None) -> None:
        if runtime.plan.searches:
            self._attempt("step", lambda: self._add_steps(runtime))

    def _add(self, runtime: Runtime, functions: Mapping[str, TracedFunction]) -> None:
        """The functions are tried in their order, each on the results of those before."""
        if sum(np.dtype(x.dtype).itemsize * x.size for x in runtime.plan.params.values()) >= MOST_BYTES:
            raise ConfigError("the weights take over 2 GB, which is more than an ONNX file holds")
        values, files = self._trial_inputs(runtime), {}
        concrete = {name: self._concrete(function) for name, function in functions.items()}
        for name, function in concrete.items():
            files[name] = _converted(name, function)
            values |= _compared(name, function, files[name], values)
            if (log_probs := values.get(self._keys.get(LOG_PROBS, ""))) is not None:
                values[self._keys[LABELS]] = log_probs.argmax(-1).astype(np.int32)
        self.functions |= concrete
        self._files |= files

    def _trial_inputs(self, runtime: Runtime) -> Arrays:
        """A made-up batch, in which each sequence has another amount of padding."""
        values = runtime.inputs.ungrouped(program_inputs(runtime.program, made_up_batch(runtime.plan)))
        if self._front_end and FRAME_COUNTS in values:
            counts = values[FRAME_COUNTS] * self._front_end.samples_per_frame
            samples = np.random.default_rng(0).uniform(-0.5, 0.5, (len(counts), counts.max())).astype(np.float32)
            values |= {SAMPLES: samples, SAMPLE_COUNTS: counts}
        for name in [name for name in values if ":lengths" in name]:
            values[name] = np.maximum(values[name] - np.arange(1, len(values[name]) + 1, dtype=np.int32), 1)
        return {self._keys[name]: np.asarray(value) for name, value in values.items()}


def _converted(name: str, function: Any) -> bytes:
    """Of tf2onnx's optimizers only one is needed. Another gives wrong shapes for dynamic sizes."""
    from tf2onnx import optimizer, tf_loader, tfonnx

    specs = function.structured_input_signature[1]

    def by_position(*tensors: Any) -> dict[str, Any]:
        results = function(**dict(zip(specs, tensors, strict=True)))
        return {key + NEXT * (key in specs): tensor for key, tensor in results.items()}

    flat = tf.function(by_position, autograph=False).get_concrete_function(*specs.values())
    inputs, outputs = [x.name for x in flat.inputs[: len(specs)]], [x.name for x in flat.outputs]
    keys = dict(zip([*inputs, *outputs], [*specs, *sorted(flat.structured_outputs)], strict=True))
    with _failures_explained(), tf.device("/CPU:0"):
        frozen = tf_loader.from_function(flat, inputs, outputs)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(frozen, name="")
            converted = tfonnx.process_tf_graph(
                graph,
                continue_on_error=True,
                opset=OPSET,
                custom_op_handlers=handlers(),
                input_names=inputs,
                output_names=outputs,
                tensors_to_rename=keys,
            )
        converted = optimizer.optimize_graph(converted, False, {"identities": optimizer.IdentityOptimizer})
        model = converted.make_model(f"rnnframe's {name}")
    if unknown := sorted(_foreign_operations(model.graph)):
        raise ConfigError(f"ONNX has nothing for TensorFlow's {', '.join(unknown)}")
    return model.SerializeToString()


def _foreign_operations(graph: Any) -> set[str]:
    import onnx

    inner = (x.g for node in graph.node for x in node.attribute if x.HasField("g"))
    return {x.op_type for x in graph.node if not onnx.defs.has(x.op_type)}.union(*map(_foreign_operations, inner))


def _compared(name: str, function: Any, content: bytes, values: Arrays) -> Arrays:
    """TensorFlow's results, if ONNX Runtime gives the same."""
    import onnxruntime

    given = {key: values[key] for key in function.structured_input_signature[1]}
    expected = {key: tensor.numpy() for key, tensor in function(**given).items()}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    with _failures_explained():
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        results = session.run([key + NEXT * (key in given) for key in expected], given)
    for (key, wanted), found in zip(expected.items(), results, strict=True):
        if not _agrees(found, wanted):
            raise ConfigError(f"converted to ONNX, {name!r} gives other values for {key!r}")
    return expected


def _agrees(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    largest = np.abs(expected[np.abs(expected) < 1e9]).max(initial=1.0)  # Larger numbers stand for infinity.
    return np.allclose(found, expected, TOLERANCE, TOLERANCE * largest, equal_nan=True)


@contextlib.contextmanager
def _failures_explained() -> Iterator[None]:
    """The converter logs tracebacks and goes on. What it could not do shows in its result, or as any exception."""
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ConfigError(f"cannot convert the network to ONNX: {error!s:.300}") from error
    finally:
        logger.setLevel(level)
