"""What running on a GPU needs. Only the tests marked `gpu` need one."""

import functools
import re

import pytest
import tensorflow as tf

from rnnframe import Model
from rnnframe.deploy.flat import flat_results
from rnnframe.deploy.saved_model import all_nodes
from rnnframe.deploy.stablehlo import StableHlo, without_error_counts
from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices.tracing import scalar
from rnnframe.network import Mode, Parameters, Program
from tests.deploy.programs import run_program
from tests.support import families
from tests.support.gpu_costs import gpu_kernel, lists_kernels
from tests.support.running import EXTERN_DATA, assert_same, make_batch, plan_of, seeded_params

SEARCHING = [families.attention, families.transformer, families.transducer]
FAMILIES = [*SEARCHING, families.ctc, families.conformer, families.full_sum_transducer]
each_program = pytest.mark.parametrize(
    ("family", "mode"), [*((x, Mode.TRAIN) for x in FAMILIES), *((x, Mode.SEARCH) for x in SEARCHING)]
)
BATCH = make_batch(labels=(2, 2, 1))
LEAVES_THE_DEVICE = re.compile(r"custom_call|infeed|outfeed|\.send|\.recv|host_compute|tensor<[\dx]*\?")


def plan_for(network, mode):
    return plan_of(network, mode, ("output",) if mode is Mode.SEARCH else ())


def model_of(family, **settings):
    return Model(family(), EXTERN_DATA, seeded_params(plan_of(family())), **settings)


@functools.cache
def lowered(family, mode):
    plan = plan_for(family(), mode)
    return StableHlo(plan, Settings({}), {"B": 3, "T": 10} | ({"T_classes": 3} if "classes" in plan.inputs else {}))


@each_program
def test_it_is_one_xla_program_of_fixed_shapes_without_custom_calls_or_transfers(family, mode):
    found = set(LEAVES_THE_DEVICE.findall(lowered(family, mode).text))
    assert not found


@pytest.mark.parametrize(("family", "mode"), [(families.attention, Mode.TRAIN), (families.transducer, Mode.SEARCH)])
def test_the_program_gives_the_plain_results(family, mode):
    """Machine code takes seconds for each, so only two are run."""
    program, plain = lowered(family, mode), model_of(family, eager=True)
    params = {f"param:{name}": value for name, value in plain.params.items()}
    found = run_program(program.text, program.signature, BATCH, params)
    if mode is Mode.TRAIN:
        step = plain.gradients(BATCH)
        expected = {"objective": step.objective} | {f"gradient:{name}": value for name, value in step.grads.items()}
    else:
        expected = flat_results(plain.search(BATCH))
    assert_same({name: found[name] for name in expected}, expected, tolerance=1e-3)


def nodes_of(network, mode):
    """Of the graph that runs without XLA, the bodies of its loops included."""
    plan, parameters = without_error_counts(plan_for(network, mode)), Parameters(0)
    parameters.ensure(plan.params)
    program = Program(plan, parameters, Settings({}))
    function = tf.function(program.gradients if mode is Mode.TRAIN else program.run, autograph=False)
    return all_nodes(function.get_concrete_function(program.signature, scalar("int64")).graph.as_graph_def())


def without_gpu_kernel(nodes):
    return {
        (node.op, *(tf.as_dtype(x.type).name for _, x in sorted(node.attr.items()) if x.type))
        for node in nodes
        if not gpu_kernel(node)
    }


@lists_kernels
@each_program
def test_each_op_has_a_gpu_kernel_and_none_calls_python(family, mode):
    nodes = nodes_of(family(), mode)
    assert not without_gpu_kernel(nodes)
    assert not [node.op for node in nodes if "PyFunc" in node.op]


@lists_kernels
def test_an_op_without_a_gpu_kernel_is_noticed():
    code = "tf.strings.to_number(tf.as_string(source(0)))"
    missing = without_gpu_kernel(nodes_of({"output": {"class": "eval", "from": "data", "eval": code}}, Mode.SEARCH))
    assert {"AsString", "StringToNumber"} <= {op for op, *_ in missing}


@pytest.fixture
def in_full_precision():
    """By default a recent GPU multiplies matrices with 10 bits of mantissa."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(before)


def results_of(family, mode, **settings):
    model = model_of(family, **settings)
    return vars(model.gradients(BATCH)) if mode is Mode.TRAIN else model.search(BATCH)


@pytest.mark.gpu
@pytest.mark.usefixtures("in_full_precision")
@pytest.mark.parametrize("jit_compile", [False, True])
@each_program
def test_a_gpu_gives_the_results_of_the_cpu(family, mode, jit_compile):
    with tf.device("GPU"):
        found = results_of(family, mode, jit_compile=jit_compile)
    assert_same(found, results_of(family, mode, device="cpu"), tolerance=1e-3)
