"""Networks in the manner of generated configs: axes are `Dim`s, and parameters are layers."""

import itertools

import numpy as np
import pytest

from rnnframe.errors import ConfigError
from rnnframe.network import Mode
from rnnframe.tensor import BATCH, Dim
from rnnframe.tensor.dim import SINGLE_STEP
from rnnframe.tensor.marked_dims import ImplicitDynSizeDim, ImplicitSparseDim, OptionalDim
from tests.support.examples.shapes import layer, net
from tests.support.running import PLAIN, Runner, assert_close, make_batch, plan_of

TIME, NEW, FEATURES, OUT = Dim.spatial("time"), Dim.spatial("new"), Dim.feature("in", 6), Dim.feature("out", 4)
ROWS, COLUMNS, CLASSES = Dim.spatial("rows", 4), Dim.feature("columns", 3), Dim.feature("classes", 5)
INPUTS = {
    "data": {"dims": [BATCH, TIME, FEATURES]},
    "grid": {"dims": [BATCH, TIME, ROWS, COLUMNS]},
    "labels": {"dims": [BATCH, TIME], "sparse_dim": CLASSES},
}
BATCH_OF_THREE = make_batch()
LENGTHS = BATCH_OF_THREE["data"][1]
DATA, GRID = (np.nan_to_num(BATCH_OF_THREE[key][0][:, :-1]) for key in ("data", "grid"))
IS_FRAME = (np.arange(9) < LENGTHS[:, None])[..., None]


def planned(network, **settings):
    return plan_of(network, Mode.FORWARD, extern_data=INPUTS, behavior_version=16, **settings)


def runner(network, mode=Mode.FORWARD, **settings):
    return Runner(network, mode, extern_data=INPUTS, behavior_version=16, **PLAIN, **settings)


def output(network, mode=Mode.FORWARD, step=0, **settings):
    return runner(network, mode, **settings).outputs(BATCH_OF_THREE, step)["output"]


def variable(*shape, **options):
    return {"class": "variable", "shape": shape, **options}


@pytest.mark.parametrize(
    ("entry", "lengths"),
    [
        (layer("pad", axes=TIME, padding=(2, 1), out_dims=NEW), LENGTHS + 3),
        (layer("pool", mode="max", pool_size=[2], out_spatial_dims=[NEW]), LENGTHS // 2),
        (layer("window", window_size=2, stride=3, out_spatial_dim=NEW), -(-LENGTHS // 3)),
        (layer("repeat", repetitions=2, out_dim=NEW), 2 * LENGTHS),
        (layer("merge_dims", "data:grid", axes=[TIME, ROWS], out_dim=NEW), 4 * LENGTHS),
        (layer("concat", [("data", TIME), ("data", TIME)], out_dim=NEW), 2 * LENGTHS),
    ],
    ids=lambda value: value["class"] if isinstance(value, dict) else "",
)
def test_a_new_dim_gets_its_lengths_and_serves_elsewhere(entry, lengths):
    network = {"maker": entry | {"is_output_layer": True}, "output": layer("length", axis=NEW + 1)}
    assert output(network).values.tolist() == (lengths + 1).tolist()


def test_a_dim_without_a_size_is_fixed_if_the_layer_that_makes_it_says_so():
    given = {"cut": layer("slice", axis=FEATURES, slice_end=4, out_dim=NEW), "scale": variable(NEW)}
    assert planned(net("combine", ["cut", "scale"], given, kind="mul")).params["scale/scale"].shape == (4,)


def test_dropout_in_a_loop_can_name_the_axis_of_its_steps():
    unit = net("dropout", "data:source", dropout=0.5, dropout_axis=TIME)
    dropped = output(net("rec", unit=unit), Mode.TRAIN).values[1] == 0
    assert (dropped == dropped[:, :1]).all() and 0 < dropped.mean() < 1


def test_a_named_axis_is_still_the_one_that_was_computed():
    padded = layer("pad", axes=TIME, padding=(1, 0))
    given = {"named": padded | {"out_dims": NEW}, "plain": padded}
    assert not output(net("combine", ["named", "plain"], given, kind="-")).values.any()


def test_a_known_dim_decides_the_lengths_of_a_transposed_convolution():
    pool = {"pool": layer("pool", mode="max", pool_size=[2], padding="same")}
    found = output(net("transposed_conv", "pool", pool, filter_size=[2], out_dim=OUT, out_spatial_dims=[TIME]))
    assert found.lengths.tolist() == LENGTHS.tolist() and found.values.shape == (3, 9, 4)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (net("copy", out_shape={BATCH, TIME, OUT}), "lacks Dim.'out'"),
        (net("copy", out_shape={BATCH, TIME}), "also has Dim.'in'"),
        (net("copy", out_shape={BATCH, TIME, FEATURES, ImplicitSparseDim(CLASSES)}), "lacks Dim.'classes'"),
        (net("slice", axis=FEATURES, slice_end=3, out_dim=OUT), "expected a dim of size 3"),
        (net("linear", in_dim=OUT, n_out=2), "expected its 'in_dim'"),
        (net("constant", shape=[NEW]), "nothing gives the lengths"),
        (net("copy", dropout=0.1, dropout_axis=TIME, dropout_noise_shape={"*": None}), "exclude each other"),
        ({"output": variable(FEATURES, init_by_layer="data")}, "no other axes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named_while_planning(network, message):
    with pytest.raises(ConfigError, match=message):
        planned(network)


def test_out_shape_permits_an_outer_product():
    shape = {BATCH, TIME, FEATURES, OUT, OptionalDim(ROWS)}
    network = net("combine", ["data", "scale"], {"scale": variable(OUT)}, kind="mul", out_shape=shape)
    assert set(planned(network).outputs["output"].dims) == {BATCH, TIME, FEATURES, OUT}


def test_in_dim_is_the_axis_that_a_matrix_meets():
    run = runner(net("linear", "data:grid", in_dim=ROWS, out_dim=OUT, with_bias=False))
    expected = np.einsum("btrc,ro->btco", GRID, run.params["output/W"])
    assert_close(run.outputs(BATCH_OF_THREE)["output"].values, expected)


def test_a_name_scope_places_and_shares_parameters():
    unit = {"top": layer("linear", "data:source", n_out=6, name_scope="/a/b"), "output": layer("layer_norm", "top")}
    network = net("rec", "first", {"first": layer("linear", n_out=6, name_scope="a/b")}, unit=unit, name_scope="")
    assert set(planned(network).params) == {"a/b/W", "a/b/b", "output/scale", "output/bias"}


def test_a_layer_can_give_a_parameter():
    given = {"own": variable(OUT, FEATURES), "twice": layer("eval", "own", eval="2 * source(0)")}
    reuse = {"map": {"W": {"layer_output": "twice", "shape": (FEATURES, OUT)}}}
    run = runner(net("linear", given=given, out_dim=OUT, with_bias=False, reuse_params=reuse))
    assert list(run.params) == ["own/own"]
    assert_close(run.outputs(BATCH_OF_THREE)["output"].values, DATA @ (2 * run.params["own/own"].T))


def test_training_updates_a_variable_that_is_given_as_a_statistic():
    reuse = {"map": {"batch_norm/v2_mean": {"layer_output": "mean"}}}
    network = net("batch_norm", given={"mean": variable(FEATURES, trainable=False)}, reuse_params=reuse)
    updates = runner(network, Mode.TRAIN)(BATCH_OF_THREE)[0].updates
    assert_close(updates["mean/mean"], 0.1 * DATA.sum((0, 1)) / LENGTHS.sum())


def test_an_initial_value_is_drawn_once_and_broadcast_by_dim():
    wide = Dim.feature("wide", 4000)
    draw = {"class": "random", "shape": [wide], "distribution": "normal", "mean": 3, "stddev": 0.5, "static": True}
    network = {"draw": draw, "output": variable(wide, ROWS, init_by_layer="draw")}
    param = planned(network).params["output/output"]
    value = param.initial_value(1)
    assert (value == value[:, :1]).all() and (value != param.initial_value(2)).any()
    assert (value.mean(), value.std()) == pytest.approx((3, 0.5), abs=0.03)


def test_random_integers_cover_their_range_and_change_with_the_step():
    network = {"output": {"class": "rand_int", "shape": [BATCH, 40], "minval": -1, "maxval": 2}}
    first, second = (output(network, Mode.TRAIN, step).values for step in (0, 1))
    assert set(first.ravel()) == {-1, 0, 1} and (first != second).any()


def test_weight_noise_is_drawn_once_for_all_steps_and_only_in_training():
    unit = {"weight": variable(2000, trainable=False), "output": layer("copy", "weight")}
    noisy, clean = (
        output(net("rec", unit=unit), mode, param_variational_noise=0.2).values for mode in (Mode.TRAIN, Mode.EVAL)
    )
    assert (noisy[1] == noisy[1, 0]).all() and noisy[1, 0].std() == pytest.approx(0.2, abs=0.02) and not clean.any()


@pytest.mark.parametrize(("least", "values"), [(None, {0, 2}), (2, {1})])
def test_weight_dropout_takes_vectors_unless_told_otherwise(least, values):
    network = {"output": variable(50, init=1.0, trainable=False, param_dropout=0.5, param_dropout_min_ndim=least)}
    assert set(output(network, Mode.TRAIN).values) == values


def test_dropout_varies_only_along_its_axis():
    dropped = output(net("dropout", dropout=0.5, dropout_axis=TIME), Mode.TRAIN).values[1] == 0
    assert (dropped == dropped[:, :1]).all() and 0 < dropped.mean() < 1


def test_a_unit_with_a_given_state_steps_as_it_runs_along_time():
    cell = {"unit": "nativelstm2", "out_dim": OUT, "name_scope": "/lstm"}
    unit = {key: layer("get_last_hidden_state", "output", key=key, out_dim=OUT) for key in "ch"}
    unit["frame"] = layer("rec_unstack", "base:data:grid")
    unit["output"] = layer("rec", "frame", axis=SINGLE_STEP, state={key: f"prev:{key}" for key in "ch"}, **cell)
    whole = output(net("rec", "data:grid", axis=TIME, **cell)).values
    assert_close(output(net("rec", [], unit=unit, axis=TIME)).values, whole)
    row = {"row": layer("gather", "data:grid", axis=ROWS, position=2)}
    assert_close(output(net("rec", "row", row, **cell)).values, whole[:, :, 2])


def test_a_loop_ends_at_the_limit_that_a_layer_gives():
    unit = {"output": layer("copy", ":i"), "end": layer("compare", ":i", value=5)}
    given = {
        "limit": layer("length", axis=TIME),
        "loop": layer("rec", [], unit=unit, axis=NEW, max_seq_len_via="limit"),
    }
    assert output(net("length", "loop", given, axis=NEW)).values.tolist() == np.minimum(LENGTHS, 5).tolist()


def test_positions_that_all_sequences_share_are_joined_whole():
    positions = {"positions": layer("range_in_axis", axis=TIME)}
    shape = {ImplicitDynSizeDim(BATCH), TIME + TIME}
    found = output(net("concat", [("positions", TIME)] * 2, positions, out_shape=shape)).values
    assert found[0, :12].tolist() == [*range(9), 0, 1, 2]


def test_the_cross_entropy_layer_and_a_loss_with_its_own_divisor():
    entropy = {"class": "sparse_softmax_cross_entropy_with_logits", "logits": "logits", "targets": "data:labels"}
    options = {"as_error": True, "custom_inv_norm_factor": "two", "use_flatten_frames": False}
    given = {"logits": layer("slice", axis=FEATURES, slice_end=5), "entropy": entropy}
    given["two"] = {"class": "constant", "value": 2, "shape": [BATCH]}
    outcome = runner(net("copy", "entropy", given, loss="as_is", loss_opts=options), Mode.EVAL)(BATCH_OF_THREE)[0]
    log_probs = DATA[..., :5] - np.log(np.exp(DATA[..., :5]).sum(-1, keepdims=True))
    taken = np.take_along_axis(log_probs, BATCH_OF_THREE["labels"][0][:, :-1, None] % 5, -1)
    assert not outcome.losses and outcome.counts["output"] == 6
    assert outcome.errors["output"] == pytest.approx(-(taken * IS_FRAME).sum(), rel=1e-5)


def test_the_ctc_layer_sums_or_maximises_over_all_alignments():
    labels = BATCH_OF_THREE["labels"][0][2, :2].tolist()
    log_probs = DATA[2, :4] - np.log(np.exp(DATA[2, :4]).sum(-1, keepdims=True))
    scores = [
        log_probs[range(4), path].sum()
        for path in itertools.product(range(6), repeat=4)
        if [label for label, _ in itertools.groupby(path) if label != 5] == labels
    ]
    given = {"target": layer("slice", "data:labels", axis=TIME, slice_end=2)}
    for max_approx, expected in ((False, np.logaddexp.reduce(scores)), (True, max(scores))):
        network = given | {
            "output": {"class": "ctc_loss", "logits": "data", "targets": "target", "max_approx": max_approx}
        }
        assert output(network).values[2] == pytest.approx(-expected, rel=1e-5)
