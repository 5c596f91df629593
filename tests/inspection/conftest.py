import pytest

from tests.support.runs import Project

TRANSLATOR = """
extern_data = {"data": {"dim": 5}, "classes": {"dim": 7, "sparse": True}}
step = {
    "embedded": {"class": "linear", "from": "output", "n_out": 3},
    "state": {"class": "rec", "unit": "lstm", "from": ["prev:embedded", "prev:context"], "n_out": 4},
    "products": {"class": "combine", "kind": "mul", "from": ["base:pooled", "state"]},
    "energy": {"class": "reduce", "mode": "sum", "axes": "F", "from": "products"},
    "weights": {"class": "softmax_over_spatial", "from": "energy"},
    "context": {"class": "generic_attention", "weights": "weights", "base": "base:pooled"},
    "probs": {"class": "softmax", "from": ["state", "context"], "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "probs", "target": "classes", "beam_size": 3},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "encoder": {"class": "linear", "from": "data", "n_out": 4},
    "half": {"class": "pool", "mode": "max", "pool_size": (2,), "padding": "same", "from": "encoder"},
    "pooled": {"class": "pool", "mode": "max", "pool_size": (2,), "padding": "same", "from": "half"},
    "output": {"class": "rec", "from": [], "unit": step, "target": "classes", "max_seq_len": 6},
}
"""


@pytest.fixture
def config(tmp_path):
    """Writes a small encoder-decoder and further lines, and gives the file's name."""
    return lambda *lines: str(Project(tmp_path, TRANSLATOR, *lines).config)
