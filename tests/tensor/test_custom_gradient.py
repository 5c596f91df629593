import gc
import weakref
from pathlib import Path

import rnnframe
from tests.support.families import linear
from tests.support.running import Runner, make_batch


def test_a_dropped_network_frees_its_weights():
    import tensorflow  # noqa: F401  (Its import keeps the frames of the callers alive, so a run must not cause it.)

    network = {"state": {"class": "rec", "unit": "lstm", "from": "data", "n_out": 2}}
    run = Runner(network | {"output": linear("state", 1, loss="as_is")})
    assert all(grad.any() for grad in run(make_batch())[1].values())
    handles = [weakref.ref(variable.handle) for variable in run.program.parameters.variables.values()]
    del run
    gc.collect()
    assert [handle() for handle in handles] == [None] * len(handles)


def test_no_module_uses_the_leaking_original():
    sources = Path(rnnframe.__file__).parent.rglob("*.py")
    users = [path.name for path in sources if "tf.custom_gradient" in path.read_text(encoding="utf-8")]
    assert users == ["custom_gradient.py"]
