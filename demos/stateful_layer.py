"""A layer class of the config's own, which keeps state from step to step: `python rnn.py demos/stateful_layer.py`.

The task is to name, in each frame, the label that came two frames earlier. No other layer here has a memory.
"""

import numpy as np

from rnnframe import Layer, option, register_layer_class


@register_layer_class
class Delay(Layer):
    """Gives the input of `steps` steps ago, and zeros before."""

    layer_class = "delay"
    steps: int = option(1, "How far it looks back.", minimum=1)

    def plan(self):
        for age in range(self.steps):
            self.declare_state(f"input{age}", self.input)
        return self.input

    def first_state(self, run):
        for name in self.states:
            run.create_state_var(name, initial_value=0.0)

    def call(self, run):
        value = run.input.placeholder
        for state in run.state_vars.values():
            state.set_final_value(value)
            value = state.read()
        return value


def sequences(count, seed):
    random = np.random.default_rng(seed)
    labels = [random.integers(1, 6, random.integers(4, 12)) for _ in range(count)]
    return [{"data": x, "classes": np.concatenate([[0, 0], x[:-2]])} for x in labels]


extern_data = {key: {"dim": 6, "sparse": True} for key in ("data", "classes")}
train = {"class": "StaticDataset", "data": sequences(400, seed=1)}
dev = {"class": "StaticDataset", "data": sequences(50, seed=2)}

step = {
    "embedded": {"class": "linear", "from": "data:source", "n_out": 8},
    "delayed": {"class": "delay", "from": "embedded", "steps": 2},
    "output": {"class": "softmax", "from": "delayed", "target": "classes", "loss": "ce"},
}
network = {"output": {"class": "rec", "from": "data", "unit": step}}

model = "work/stateful_layer/model"
optimizer = {"class": "adam"}
learning_rate = 0.05
max_seqs = 20
num_epochs = 2
