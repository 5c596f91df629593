"""The guarantees, for each example of each registered layer, unit and loss."""

import functools

import numpy as np
import pytest

from rnnframe import ConfigError, Layer
from rnnframe.cells import CELLS
from rnnframe.cli import main
from rnnframe.core.params import folder_name
from rnnframe.core.registry import LAYERS
from rnnframe.engine.checkpoints.files import read_checkpoint
from rnnframe.inspection.reference import NOT_COMPILED
from rnnframe.losses import LOSSES
from rnnframe.losses.base import LossError
from rnnframe.network import Mode
from rnnframe.registry import own_classes
from rnnframe.tensor import BATCH
from tests.support.registry import (
    all_examples,
    in_feedback,
    in_loop,
    outside_loop,
    per_frame,
    snapshot,
    time_major,
    with_subclasses,
)
from tests.support.running import (
    PLAIN,
    Runner,
    assert_close,
    assert_independent_of_batch,
    assert_same,
    each_alone,
    make_batch,
    plan_of,
    result_rows,
)
from tests.support.runs import FRAMES

ACROSS_THE_BATCH = {"accumulate_mean"}
"""Their job is to mix sequences, even outside training."""
ALWAYS_RANDOM = {"sample_categorical", "sample_gumbel_softmax", "sample_normal"}
NOT_IN_LOOPS = {"accumulate_mean", "masked_computation", "unmask", "variable_assign"}
"""They refuse, with a message, to work on a whole sequence in each step of a loop."""
NEVER_TRAINED = {LAYERS["hdf_dump"]}
"""It only passes its input on, and has a test of its own."""
GROUP_SIZE = 20

EXAMPLES = all_examples()
EXACT = [example for example in EXAMPLES if example.name not in ALWAYS_RANDOM]
STEPPED = [x for x in EXACT if x.name not in NOT_IN_LOOPS and x.plan.outputs["output"].batch_dim in (None, BATCH)]
LOOPED = [x for x in STEPPED if not (x.kind == "loss" and LOSSES[x.name].over_sequence)]
"""In a loop, a loss over a sequence is over the loop's steps, so it is tried only in a loop over frames."""
TWO = make_batch(frames=(5, 8), labels=(2, 1), others=(4, 3), steps=(1, 2))
FIVE = make_batch(frames=(6, 9, 4, 7, 5), labels=(3, 2, 1, 2, 2))


def each(examples):
    return pytest.mark.parametrize("example", examples, ids=str)


def in_groups(examples):
    """One trace of many examples is far cheaper than a trace of each."""
    groups = [examples[start : start + GROUP_SIZE] for start in range(0, len(examples), GROUP_SIZE)]
    return pytest.mark.parametrize("group", groups, ids=lambda group: f"{group[0]}..{group[-1]}")


def runner(build, examples, mode, **settings):
    network, layers = build(examples)
    return Runner(network, mode, layers, **settings)


@functools.cache
def mode_of(example):
    """Training, which has fast paths of its own, unless it brings noise or the batch's statistics."""
    marks = ("dropout", "zoneout", "batch_norm", "spec_augment", "sampling_loss")
    return Mode.EVAL if any(mark in repr(example.network) for mark in marks) else Mode.TRAIN


def compiles(example):
    return all(layer.compiles or isinstance(layer, LossError) for layer in example.plan.running)


def test_every_registered_class_has_an_example():
    def own(registry):
        return {entry for entry in registry.entries.values() if entry.__module__.startswith("rnnframe.")}

    for kind, registry in (("layer", LAYERS), ("unit", CELLS), ("loss", LOSSES)):
        assert {registry[example.name] for example in EXAMPLES if example.kind == kind} == own(registry) - NEVER_TRAINED


@each(EXAMPLES)
def test_it_matches_its_plan_and_does_not_depend_on_its_batch(example):
    registry = {"layer": LAYERS, "unit": CELLS, "loss": LOSSES}[example.kind]
    built = [getattr(layer, "cell" if example.kind == "unit" else "loss", layer) for layer in example.plan.running]
    built += example.plan.running
    assert any(isinstance(x, registry[example.name]) for x in built), "the example does not use the class"

    run = runner(outside_loop, [example], mode_of(example), eager=True)
    planned = snapshot(run.plan)
    outcome, grads = whole = run(TWO)
    assert snapshot(run.plan) == planned, "a layer changed while it ran"
    template, result = run.plan.outputs[example.key], outcome.outputs[example.key]
    sizes = {"B": 2, "T": 8, "T_other": 4, "T_classes": 2}
    expected = template.symbolic_shape.subs(sizes).as_list()
    if template.beam:
        expected.insert(1, template.beam)
    assert [
        size if planned is None else planned for size, planned in zip(result.values.shape, expected, strict=True)
    ] == [*result.values.shape]
    assert result.values.dtype.name == template.dtype
    trainable = {name: param.shape for name, param in run.plan.params.items() if param.trainable}
    assert not grads or {name: grad.shape for name, grad in grads.items()} == trainable

    if example.name in ACROSS_THE_BATCH | ALWAYS_RANDOM:
        assert_same(run(TWO), whole)
    elif template.batch_dim == BATCH:
        assert_independent_of_batch(run, TWO, whole)
    else:  # it is the same for all sequences, or has several rows for each
        first = run.outputs(each_alone(TWO)[0])[example.key].values
        assert_close(result.values[tuple(map(slice, first.shape))], first)


def test_a_sealed_plan_cannot_be_changed():
    layer = next(layer for example in EXAMPLES for layer in example.plan.layers if layer.params)
    with pytest.raises(AttributeError):
        layer.output = layer.output
    with pytest.raises(TypeError):
        layer.params["other"] = None
    with pytest.raises(RuntimeError, match="final"):
        layer.replan()


@in_groups(EXAMPLES)
def test_empty_subclasses_behave_as_their_parents(group):
    network, layers = outside_loop(group)
    with own_classes({}):
        derived = Runner(with_subclasses(network), Mode.TRAIN, layers, eager=True)
    assert_same(derived(TWO), Runner(network, Mode.TRAIN, layers, eager=True)(TWO))


@each(EXAMPLES)
def test_the_builder_gets_each_template_from_its_class(example):
    asked = set()

    def get_out_data_from_opts(cls, name, sources, **options):
        asked.add(name)
        return super(cls, cls).get_out_data_from_opts(name, sources, **options)

    with own_classes({}):
        plan = plan_of(with_subclasses(example.network, get_out_data_from_opts=classmethod(get_out_data_from_opts)))
    assert asked >= {layer.name for layer in plan.layers} & example.network.keys()
    assert [str(layer.output) for layer in plan.layers] == [str(layer.output) for layer in example.plan.layers]


PER_SEQUENCE = [example for example in EXACT if example.plan.outputs["output"].batch_dim == BATCH]


@in_groups([example for example in PER_SEQUENCE if example.name not in ACROSS_THE_BATCH])
def test_an_empty_sequence_gives_alone_what_it_gives_in_a_batch(group):
    run = runner(outside_loop, group, Mode.EVAL, eager=True)
    batch = make_batch(frames=(0, 5), labels=(0, 2), others=(3, 0))
    outcome, grads = run(batch)
    assert all(np.isfinite(grad).all() for grad in grads.values())
    first = {name: result_rows(result, [0]) for name, result in outcome.outputs.items()}
    assert_same(run.outputs(each_alone(batch)[0]), first)


@in_groups(PER_SEQUENCE)
def test_the_order_of_batch_and_time_changes_nothing(group):
    turned, plain = (runner(build, group, Mode.FORWARD, eager=True) for build in (time_major, outside_loop))
    assert_same(turned.outputs(TWO), plain.outputs(TWO))


@each(LOOPED)
def test_moving_it_out_of_a_loop_changes_nothing(example):
    mode = mode_of(example)
    assert_same(runner(in_loop, [example], mode, eager=True)(TWO), runner(in_loop, [example], mode, **PLAIN)(TWO))


def takes_frames(example):
    network, layers = per_frame([example])
    try:
        return bool(plan_of(network, layers=layers))
    except ConfigError:
        return False


@in_groups(STEPPED)
def test_moving_it_out_of_a_loop_over_frames_changes_nothing(group):
    group, batch = list(filter(takes_frames, group)), make_batch(frames=(2, 3), labels=(1, 1))
    assert_same(
        runner(per_frame, group, Mode.EVAL, eager=True)(batch), runner(per_frame, group, Mode.EVAL, **PLAIN)(batch)
    )


@each([example for example in EXAMPLES if example.name in NOT_IN_LOOPS])
def test_the_others_refuse_a_loop(example):
    network, layers = in_loop([example])
    with pytest.raises(ConfigError, match=example.key):
        plan_of(network, layers=layers)


FIRST_LOOPED = [example for example in LOOPED if example.number == 0 and example.kind != "loss"]


def has_fast_gradient(example):
    """A traced loop takes the gradients of matrices and of products out of its backward loop."""
    kind = LAYERS[example.name] if example.kind == "layer" else Layer
    return kind.matrices is not Layer.matrices or kind.is_product


@in_groups([example for example in FIRST_LOOPED if not has_fast_gradient(example)])
def test_a_traced_loop_gives_the_eager_results(group):
    traced = runner(in_loop, group, Mode.FORWARD, optimize_move_layers_out=False)
    assert_same(traced(TWO), runner(in_loop, group, Mode.FORWARD, eager=True)(TWO))


def test_a_traced_loop_gives_the_gradients_of_the_plain_one():
    group = list(filter(has_fast_gradient, FIRST_LOOPED))
    _, grads = expected = runner(in_feedback, group, Mode.TRAIN, **PLAIN)(TWO)
    assert all(
        any(folder_name(example.key) in name and grad.any() for name, grad in grads.items()) for example in group
    )
    for device in ("CPU", "GPU"):
        assert_same(runner(in_feedback, group, Mode.TRAIN, device=device)(TWO), expected, device)


def shows_its_bucket(example):
    """An output with no batch axis has no lengths, so the frames that XLA's padding adds count as its own."""
    template = example.plan.outputs["output"]
    return template.batch_dim is None and bool(template.dynamic_dims)


@in_groups([example for example in EXACT if example.number == 0 and compiles(example)])
def test_xla_gives_the_eager_results(group):
    group = [example for example in group if not shows_its_bucket(example)]
    compiled = runner(outside_loop, group, Mode.EVAL, jit_compile=True)
    assert compiled.program.compiled
    assert_same(compiled(FIVE), runner(outside_loop, group, Mode.EVAL, eager=True)(FIVE))


def test_what_xla_cannot_compile_is_documented_and_runs_without():
    group = [example for example in EXAMPLES if not compiles(example)]
    for example in group:
        culprits = {getattr(x, "loss_name", x.layer_class) for x in example.plan.running if not x.compiles}
        assert culprits - {"error"} <= NOT_COMPILED.keys(), example
    group = [example for example in group if example.kind == "layer" and example.name != "ctc_decode"]  # it is slow
    uncompiled = runner(outside_loop, group, Mode.EVAL, jit_compile=True)
    assert not uncompiled.program.compiled
    assert_same(uncompiled(TWO), runner(outside_loop, group, Mode.EVAL, eager=True)(TWO))


def test_the_engine_trains_such_a_network_uncompiled_by_itself(tmp_path):
    in_python = "lambda source, **_: tf.ensure_shape(tf.numpy_function(abs, [source(0)], 'float32'), source(0).shape)"
    network = f"network['hidden'] = dict(eval={in_python}) | {{'class': 'eval'}}"
    weights = []
    for compiles in (False, True):
        config = tmp_path / f"{compiles}.py"
        config.write_text(f"import tensorflow as tf{FRAMES}{network}\nmodel = {str(tmp_path / str(compiles))!r}")
        assert main([str(config), "++jit_compile", str(compiles), "++num_epochs", "1", "++dev", "None"]) == 0
        weights.append(read_checkpoint(str(tmp_path / f"{compiles}.001")))
    assert_same(*weights)
