import itertools
import textwrap

import numpy as np
import pytest

from rnnframe.compat import load_config
from rnnframe.engine.devices.tracing import scalar, to_numpy, traced
from rnnframe.engine.experiment import Experiment
from rnnframe.network import Mode, Parameters, Program
from tests.support.running import make_batch, seeded_params

INPUTS = "num_outputs = {'data': (6, 2), 'classes': (4, 1)}\n"


class Configured:
    """A config file's final network with seeded weights, run on `batch`."""

    def __init__(self, path, overrides):
        self.config = load_config(path, {"eager": True, **overrides})
        self.variables = self.config.typed_dict
        self.batch = make_batch()

    def program(self, mode=Mode.FORWARD, layers=("output",)):
        stage = Experiment(self.config).final_stage()
        plan, parameters = stage.network.plan(mode, layers), Parameters(0)
        self.params = seeded_params(plan)
        parameters.ensure(plan.params, self.params)
        return Program(plan, parameters, stage.settings)

    def outputs(self, mode=Mode.FORWARD, layers=("output",), step=0):
        program = self.program(mode, layers)
        run = traced(program.run, [program.signature, scalar("int64")], program.settings.eager)
        return to_numpy(run(program.feed(self.batch), step)).outputs

    def output(self, mode=Mode.FORWARD, step=0):
        return self.outputs(mode, step=step)["output"].values

    def gradients(self):
        program = self.program(Mode.TRAIN)
        run = traced(program.gradients, [program.signature, scalar("int64")], program.settings.eager)
        return to_numpy(run(program.feed(self.batch), 0))

    @property
    def data(self):
        """The input as the network sees it: cut to its longest sequence, and zero in its padding."""
        values, lengths = self.batch["data"]
        return np.nan_to_num(values[:, : lengths.max()]).astype("float32")


@pytest.fixture
def configured(tmp_path):
    """Makes a `Configured` from the parts of a config."""
    numbers = itertools.count()

    def make(*parts, **overrides):
        path = tmp_path / f"run{next(numbers)}.config"
        path.write_text(INPUTS + "\n".join(map(textwrap.dedent, parts)), encoding="utf-8")
        return Configured(path, overrides)

    return make
