"""A SavedModel that needs only TensorFlow, with a JSON file that describes it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from rnnframe.deploy.decoder import search_options
from rnnframe.deploy.flat import Layout, Tensors
from rnnframe.deploy.graph_features import GraphFeatures
from rnnframe.deploy.runtime import Runtime, TracedFunction
from rnnframe.deploy.stepwise_decoder import DecoderFunctions
from rnnframe.deploy.stream import StreamFunctions
from rnnframe.errors import ConfigError
from rnnframe.lazy import tf
from rnnframe.network import Mode
from rnnframe.search.choice import Choice

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class Keys(dict[str, str]):
    """Maps tensor names to signature keys, which must be identifiers. A name has the same key in all signatures."""

    def __missing__(self, name: str) -> str:
        key = re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")
        key = key if key[:1].isalpha() else f"x{key}"
        taken, numbered = set(self.values()), (f"{key}_{number}" for number in range(2, len(self) + 3))
        return self.setdefault(name, next(each for each in (key, *numbered) if each not in taken))


class Signatures:
    """All the signatures that can be exported for a network.

    `runtime_for` plans the network for a mode. It is an error if the signature of a `required` mode cannot be made.
    `guided_search` is the search under the config's search options, if it has any. With a `front_end`, the signatures
    take samples in the place of features.
    """

    def __init__(
        self,
        runtime_for: Callable[[Mode], Runtime],
        required: Iterable[Mode],
        guided_search: Runtime | None = None,
        front_end: GraphFeatures | None = None,
    ) -> None:
        self._keys, self._front_end = Keys(), front_end
        self._variables: dict[str, Any] = {}
        self.functions: dict[str, Any] = {}
        self._details: dict[str, Any] = {}
        self._errors: dict[str, ConfigError] = {}
        self._attempt("forward", lambda: self._add_forward(runtime_for(Mode.FORWARD)))
        self._attempt("search", lambda: self._add_search(runtime_for(Mode.SEARCH), guided_search))
        for mode in (*required, *([] if self.functions else [Mode.FORWARD])):
            if mode.value in self._errors:
                raise self._errors[mode.value]

    @property
    def left_out(self) -> dict[str, str]:
        """For each signature that could not be made, the reason."""
        return {name: str(error).splitlines()[0] for name, error in self._errors.items()}

    def save(self, folder: Path) -> None:
        root = tf.Module()
        root.weights = self._variables
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(folder), self.functions, options)
        _forget_custom_gradients(folder)

    def description(self) -> dict[str, Any]:
        signatures = {
            name: {
                "inputs": _tensors(function.structured_input_signature[1]),
                "outputs": _tensors(function.structured_outputs),
            }
            for name, function in self.functions.items()
        }
        return {"signatures": signatures, "left_out": self.left_out, "keys": dict(self._keys), **self._details}

    def _attempt(self, name: str, add: Callable[[], None]) -> None:
        try:
            add()
        except ConfigError as error:
            self._errors[name] = error

    def _add_forward(self, runtime: Runtime) -> None:
        self._add(runtime, {"forward": runtime.whole()})
        if not any(isinstance(layer, Choice) for layer in runtime.plan.running):
            self._attempt("stream", lambda: self._add_stream(runtime))

    def _add_stream(self, runtime: Runtime) -> None:
        pieces = StreamFunctions(runtime)
        if self._front_end:
            raise ConfigError("it takes features, so it is part of an export without --samples")
        self._add(runtime, pieces.functions if pieces.state.specs else {"stream": pieces.functions["stream"]})
        self._details["stream"] = {"state": self._entries(pieces.state, pieces.state.templates)}

    def _add_search(self, runtime: Runtime, guided: Runtime | None) -> None:
        """Search options are part of the whole search. A caller's own search gets the steps without them."""
        if guided or runtime.plan.searches:
            self._add(guided or runtime, {"search": (guided or runtime).whole()})
            self._attempt("step", lambda: self._add_steps(runtime))

    def _add_steps(self, runtime: Runtime) -> None:
        decoder = DecoderFunctions(runtime)
        self._add(runtime, decoder.functions)
        only_waiting = [name for name in decoder.waiting.templates if name not in decoder.state.templates]
        self._details["decoder"] = {
            "loop": decoder.loop.path,
            "labels": decoder.choice.output.width,
            "options": search_options(decoder)._asdict(),
            "encoded": self._entries(decoder.encoded, decoder.encoded.templates),
            "state": self._entries(decoder.state, decoder.state.templates),
            "waiting": self._entries(decoder.waiting, only_waiting),
        }

    def _add(self, runtime: Runtime, functions: Mapping[str, TracedFunction]) -> None:
        self.functions |= {name: self._concrete(function) for name, function in functions.items()}
        self._variables |= {name: runtime.program.parameters.variables[name] for name in runtime.plan.params}

    def _concrete(self, function: TracedFunction) -> Any:
        keys, function = self._keys, self._front_end.before(function) if self._front_end else function

        def signature(**given: Any) -> Tensors:
            outputs = function.compute({name: given[keys[name]] for name in function.specs})
            return {keys[name]: tf.stop_gradient(tensor) for name, tensor in outputs.items()}

        specs = {keys[name]: tf.TensorSpec(x.shape, x.dtype, keys[name]) for name, x in function.specs.items()}
        concrete = tf.function(signature, autograph=False).get_concrete_function(**specs)
        if any(node.op in _PYTHON_OPS for node in all_nodes(concrete.graph.as_graph_def())):
            raise ConfigError("the network calls Python while it runs, as `tf.py_function` does, which no export can")
        return concrete

    def _entries(self, layout: Layout, names: Iterable[str]) -> list[dict[str, Any]]:
        def entry(name: str) -> dict[str, Any]:
            template, lengths = layout.templates[name], layout.lengths_names(name)
            return {
                "name": name,
                "key": self._keys[name],
                "dtype": template.dtype,
                "shape": [str(dim.size) if dim.dimension is None else dim.dimension for dim in template.dims],
                "lengths": [{"axis": template.axis(dim), "key": self._keys[key]} for dim, key in lengths.items()],
            }

        return [entry(name) for name in names]


def all_nodes(graph: Any) -> list[Any]:
    """The nodes of a `GraphDef` and of its functions, such as the bodies of loops."""
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def _forget_custom_gradients(folder: Path) -> None:
    """Remove the marks of custom gradients. An export has no gradients, and each load would warn about them."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    path = folder / "saved_model.pb"
    saved = SavedModel.FromString(path.read_bytes())
    for node in all_nodes(saved.meta_graphs[0].graph_def):
        node.attr.pop("_gradient_op_type", None)
    path.write_bytes(saved.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # This optional checksum no longer fits the file.


def _tensors(specs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: {"dtype": x.dtype.name, "shape": x.shape.as_list()} for key, x in specs.items()}
