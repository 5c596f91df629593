import math

import numpy as np
import pytest

from rnnframe import Model, open_dataset
from rnnframe.compat import load_config


def test_perplexity_leaves_out_what_shapes_the_loss_and_changes_no_training(frames):
    lines = (
        "num_epochs, eager = 1, True",
        "network['output']['loss_opts'] = dict(label_smoothing=0.2, focal_loss_factor=1)",
    )
    plain, project = frames(*lines, name="plain"), frames(*lines, "calculate_exp_loss = True")
    plain.run()
    project.run()
    scores, model = project.history()[1].scores, Model.from_config(project.config)
    dev, log_probs = open_dataset(load_config(project.config).typed_dict["dev"]), []
    for sequence in map(dev.sequence, range(len(dev))):
        (probs,) = model.forward({"data": (sequence["data"][None], None)})["output"].values
        log_probs += np.log(probs[np.arange(len(probs)), sequence["classes"]]).tolist()
    assert scores["dev_score_output:exp"] == pytest.approx(math.exp(-np.mean(log_probs)), 1e-5)
    assert scores["dev_score_output"] == plain.history()[1].scores["dev_score"]
    assert {key.partition("_")[2] for key in scores} == {"score_output", "score_output:exp", "error"}
