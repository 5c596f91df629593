"""The examples of all registered classes, and networks that try them outside and inside a loop."""

import dataclasses
import functools
import importlib
import pkgutil

from rnnframe import register_layer_class
from rnnframe.core.registry import LAYERS
from tests.support import examples
from tests.support.families import linear, loop, subnetwork
from tests.support.running import EXTERN_DATA, plan_of

KEYS = [key for key in EXTERN_DATA if key != "steps"]
WIDTHS = {"data": 6, "grid": 3, "other": 6, "vector": 6}
OVER_FRAMES = ("data", "grid", "labels")
TABLES = {"EXAMPLES": "layer", "UNIT_EXAMPLES": "unit", "LOSS_EXAMPLES": "loss"}
PROBES = {
    "float": "tf.tanh(0.7 * source(0) + 0.3)",
    "compl": "tf.tanh(tf.math.real(source(0)) + 0.3 * tf.math.imag(source(0)))",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Example:
    kind: str
    name: str
    number: int
    network: dict

    def __str__(self):
        return f"{self.kind}-{self.name}-{self.number}"

    @property
    def key(self):
        """Its name in a network. Seeded weights ignore a name that starts with an underscore."""
        return f"_{self}"

    @functools.cached_property
    def plan(self):
        return plan_of(self.network)

    def wrapped(self, inputs):
        """As one layer. Float inputs pass a linear layer, which fills their padding and gets their gradient."""
        fronts = {
            key: linear(f"base:{name}", WIDTHS[key]) if key in WIDTHS else {"class": "copy", "from": f"base:{name}"}
            for key, name in inputs.items()
        }
        layers = {**fronts, "output": subnetwork(self.network, KEYS, concat_sources=False)}
        probe = PROBES.get(self.plan.outputs["output"].dtype[:5])
        if probe and not self.plan.losses:
            layers["probe"] = _mix("output", probe, loss="as_is", out_type={"dtype": "float32"})
        return subnetwork(layers, [])


def outside_loop(chosen):
    """A network with these examples, and the layers that give their outputs."""
    network = {x.key: x.wrapped({key: f"data:{key}" for key in KEYS}) for x in chosen}
    return {"output": {"class": "copy", "from": "data:vector"}, **network}, list(network)


def time_major(chosen):
    """Like `outside_loop`, with inputs whose templates hold time first, as a recurrent layer's output does."""
    network, layers = outside_loop([])[0], [x.key for x in chosen]
    for key in KEYS:
        network[f"{key}_turned"] = {"class": "reinterpret_data", "from": f"data:{key}"}
        network[f"{key}_turned"]["enforce_time_major"] = "shape" not in EXTERN_DATA[key] or key == "grid"
    return network | {x.key: x.wrapped({key: f"{key}_turned" for key in KEYS}) for x in chosen}, layers


def in_loop(chosen):
    """Each step has the whole inputs, time axes included. From the second step on, the floats are changed."""
    unit = {
        "output": {"class": "cast", "from": ":i", "dtype": "float32"},
        "first": {"class": "compare", "from": ":i", "value": 0},
    }
    for key in KEYS:
        outer = f"base:data:{key}"
        same = {"class": "switch", "condition": "first", "true_from": outer, "false_from": outer}
        unit[f"{key}_now"] = _mix([outer, "output"], "source(0) + 0.4 * source(1)") if key in WIDTHS else same
    return _looped(chosen, {key: f"{key}_now" for key in KEYS}, unit, "data:steps")


def in_feedback(chosen):
    """Like `in_loop`, but the floats depend on what the examples gave one step ago, so that they stay in the loop."""
    network, layers = in_loop(chosen)
    unit = network["output"]["unit"]
    echoes = {
        f"{x.key}_mean": {"class": "reduce", "from": f"{x.key}/probe", "mode": "mean", "axes": "except_batch"}
        for x in chosen
        if "probe" in unit[x.key]["subnetwork"] and x.plan.outputs["output"].batch_dim
    }
    scalar = {"out_type": {"shape": (), "dtype": "float32"}}
    echoes["echo"] = {"class": "combine", "kind": "average", "from": list(echoes), **scalar}
    unit.update(echoes, step=unit["output"], output=_mix(["step", "prev:echo"], "source(0) + source(1)", **scalar))
    return network, layers


def per_frame(chosen):
    """Each step has one frame of the inputs over T."""
    inputs = {key: f"data:{key}" if key in OVER_FRAMES else f"base:data:{key}" for key in KEYS}
    return _looped(chosen, inputs, {"output": {"class": "copy", "from": "data:source"}}, "data:labels")


def _looped(chosen, inputs, unit, source):
    unit = unit | {x.key: x.wrapped(inputs) for x in chosen}
    return {"output": loop(unit, source)}, [f"output/{x.key}" for x in chosen]


def _mix(sources, expression, **options):
    return {"class": "eval", "from": sources, "eval": expression, **options}


def with_subclasses(entry, **members):
    """A net dict in which each layer's class is a subclass under another name. Call it inside `own_classes`."""
    if not isinstance(entry, dict):
        return entry
    entry = {key: value if key == "loss_opts" else with_subclasses(value, **members) for key, value in entry.items()}
    if isinstance(entry.get("class"), str) and entry["class"] in LAYERS:
        parent, entry["class"] = LAYERS[entry["class"]], f"derived_{entry['class']}"
        register_layer_class(
            type("Derived", (parent,), {"layer_class": entry["class"], "__module__": "own", **members})
        )
    return entry


def snapshot(plan):
    """What each attribute of each layer is, by identity, and what its lists and dicts hold."""

    def content(value):
        return id(value), [id(x) for x in value] if isinstance(value, list | dict) else None

    return [{name: content(value) for name, value in vars(layer).items()} for layer in plan.layers]


def all_examples():
    found = []
    for module in pkgutil.iter_modules(examples.__path__):
        tables = vars(importlib.import_module(f"{examples.__name__}.{module.name}"))
        for table, kind in TABLES.items():
            for name, networks in tables.get(table, {}).items():
                earlier = sum((example.kind, example.name) == (kind, name) for example in found)
                found += [Example(kind, name, number, network) for number, network in enumerate(networks, earlier)]
    return found
