"""The examples of all registered classes, and networks that try them outside and inside a loop."""

import dataclasses
import importlib
import pkgutil

from tests.support import examples
from tests.support.families import linear, loop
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

    @property
    def nests(self):
        """Whether it works as a subnetwork. "extra.search:" names layers of the outermost network."""
        return "extra.search" not in repr(self.network)

    def outside_loop(self):
        if not self.nests:
            return {self.key: {"class": "copy", "from": "output"}, **self.network}
        return {self.key: subnetwork(self._unit({key: f"base:data:{key}" for key in KEYS}), [])}

    def in_loop(self):
        """Each step has the whole inputs, time axes included. From the second step on, they are changed."""
        outer = {key: f"base:base:data:{key}" for key in KEYS}
        index = {"index": {"class": "cast", "from": ":i", "dtype": "float32"}}
        varied = {f"{key}_now": _mix([outer[key], "index"], "source(0) + 0.4 * source(1)") for key in WIDTHS}
        for key in KEYS:
            same = {"class": "switch", "condition": "even", "true_from": outer[key], "false_from": outer[key]}
            varied.setdefault(f"{key}_now", same)
        even = {"even": {"class": "compare", "from": ":i", "value": 0}}
        unit = {**index, **even, **varied, **self._unit({key: f"{key}_now" for key in KEYS})}
        return {self.key: subnetwork({"output": loop(unit, "base:data:steps")}, [])}

    def per_frame(self):
        """Each step has one frame of the inputs over T."""
        unit = self._unit({key: f"data:{key}" if key in OVER_FRAMES else f"base:base:data:{key}" for key in KEYS})
        return {self.key: subnetwork({"output": loop(unit, "base:data:labels")}, "data")}

    def _unit(self, inputs):
        """Float inputs pass a linear layer, which fills their padding with its bias and gets their gradient."""
        fronts = {
            key: linear(name, WIDTHS[key]) if key in WIDTHS else {"class": "copy", "from": name}
            for key, name in inputs.items()
        }
        unit = {**fronts, "output": subnetwork(self.network, KEYS, concat_sources=False)}
        dtype = plan_of(self.network).outputs["output"].dtype
        if self.kind != "loss" and dtype[:5] in PROBES:
            unit["probe"] = _mix("output", PROBES[dtype[:5]], loss="as_is", out_type={"dtype": "float32"})
        return unit


def subnetwork(layers, sources, **options):
    return {"class": "subnetwork", "from": sources, "subnetwork": layers, **options}


def _mix(sources, expression, **options):
    return {"class": "eval", "from": sources, "eval": expression, **options}


def all_examples():
    found = []
    for module in pkgutil.iter_modules(examples.__path__):
        tables = vars(importlib.import_module(f"{examples.__name__}.{module.name}"))
        for table, kind in TABLES.items():
            for name, networks in tables.get(table, {}).items():
                earlier = sum((example.kind, example.name) == (kind, name) for example in found)
                found += [Example(kind, name, number, network) for number, network in enumerate(networks, earlier)]
    return found
