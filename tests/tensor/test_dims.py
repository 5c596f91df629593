import copy
import dataclasses
import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnframe import Dim
from rnnframe.network import Mode
from rnnframe.tensor.size import Size, Symbol, ceil_div
from tests.support import families
from tests.support.running import EXTERN_DATA, Runner, make_batch, plan_of

STEPS = st.tuples(
    st.sampled_from([operator.add, operator.sub, operator.mul, operator.floordiv, ceil_div]), st.integers(1, 6)
)


def test_two_dims_of_one_name_are_unequal_and_a_search_changes_nothing_about_that():
    time, other = Dim.spatial("time"), Dim.spatial("time")
    hashes = hash(time), hash(other)
    extern_data = EXTERN_DATA | {"data": {"dim": 6, "same_dim_tags_as": {"t": time}}}
    run = Runner(families.attention(), Mode.SEARCH, ["output/weights"], extern_data=extern_data, eager=True)
    run(make_batch(frames=(2, 3)))
    dims = run.plan.outputs["output/weights"].dims
    assert time in dims and other not in dims
    assert time != other and (hash(time), hash(other)) == hashes
    assert copy.deepcopy({"axis": time})["axis"] == time
    with pytest.raises(dataclasses.FrozenInstanceError):
        time.size = 3


def test_two_poolings_by_two_give_the_dim_of_one_by_four():
    def pool(source, size):
        return {"class": "pool", "from": source, "mode": "max", "pool_size": [size], "padding": "same"}

    network = {
        "half": pool("data", 2),
        "output": pool("half", 2),
        "once": pool("data", 4),
        "other": pool("data:other", 4),
    }
    half, twice, once, other = (template.time for template in plan_of(network, layers=list(network)).outputs.values())
    assert twice == once and str(twice) == "ceil(T/4)"
    assert len({half, once, other}) == 3


@given(st.lists(STEPS, max_size=6), st.integers(0, 60))
def test_the_normal_form_of_a_size_computes_what_its_steps_do(steps, length):
    size, expected = Size(Symbol("T")), length
    for step, number in steps:
        size, expected = step(size, number), step(expected, number)
    assert size.evaluate(lambda _: length) == expected
