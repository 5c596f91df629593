import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rnnframe import Model
from rnnframe.cli import main
from rnnframe.deploy import onnx_operations
from rnnframe.network import Mode
from tests.support import families
from tests.support.running import assert_close, make_batch, plan_of, seeded_params
from tests.support.speech_models import speech_model

EXTERN_DATA = {"data": {"dim": 6}, "classes": {"dim": 4, "sparse": True}}
BATCH = {"data": make_batch(frames=(5, 7, 0, 3))["data"]}
SAMPLES, LENGTHS = np.random.default_rng(0).uniform(-1, 1, (3, 300)).astype("float32"), np.int32([130, 300, 41])


def model_of(network):
    params = seeded_params(plan_of(network, Mode.TRAIN, (), EXTERN_DATA), 0.8)
    return Model(network, EXTERN_DATA, params, eager=True, forward_output_layer="encoder")


def exported(model, folder, *words, status=0):
    model.save(folder / "model")
    assert main(["export", str(folder / "model"), str(folder / "onnx"), "--onnx", *words]) == status
    return folder / "onnx"


def test_onnx_runtime_alone_gets_the_built_in_results(tmp_path):
    searching = [model_of(families.attention()), model_of(families.transformer())]
    audio = {"features": "log_mel_filterbank", "num_feature_filters": 3, "join_frames": 2, "norm_mean": "per_seq"}
    network = families.conformer()
    network |= {"letters": network["output"], "output": {"class": "ctc_decode", "from": "letters", "beam_size": 2}}
    conformer = speech_model(tmp_path, network, audio, eager=True)
    np.savez(tmp_path / "frames.npz", data=BATCH["data"][0].astype("float32"), data_lengths=np.int32(BATCH["data"][1]))
    np.savez(tmp_path / "samples.npz", samples=SAMPLES, samples_lengths=LENGTHS)
    words = [x for n, model in enumerate(searching) for x in (exported(model, tmp_path / str(n)), "frames.npz")]
    words += [exported(conformer, tmp_path, "--samples"), "samples.npz"]
    script = Path(__file__).with_name("only_onnxruntime.py")
    done = subprocess.run([sys.executable, "-I", script, *words], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    *searches, frames = json.loads(done.stdout)

    for model, beams in zip(searching, searches, strict=True):
        expected = model.search(BATCH)["output"]
        for beam, values, lengths, scores in zip(beams, *expected[:3], strict=True):
            alive = scores > -1e20
            assert [x for x, _ in beam] == [x[:n].tolist() for x, n in zip(values[alive], lengths, strict=False)]
            assert_close([score for _, score in beam], scores[alive])
    batch = conformer.batch_of([x[:n] for x, n in zip(SAMPLES, LENGTHS, strict=True)])
    expected = conformer.forward(batch, ["letters"])["letters"]
    assert frames["letters_lengths"] == expected.lengths.tolist()
    assert_close(frames["letters"], expected.values)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("tf.math.lgamma(source(0))", "ONNX has nothing for TensorFlow's Lgamma"),
        ("tf.math.sin(source(0))", "'forward' gives other values for 'encoder'"),
    ],
)
def test_nothing_is_written_that_does_not_run_or_gives_other_values(tmp_path, monkeypatch, capsys, code, message):
    monkeypatch.setitem(onnx_operations._CONVERSIONS, "Sin", lambda make, value: make("Cos", value))
    model = Model(
        {"encoder": {"class": "eval", "from": "data", "eval": code}}, EXTERN_DATA, forward_output_layer="encoder"
    )
    assert not exported(model, tmp_path, "--trust-code", status=1).exists()
    assert message in capsys.readouterr().err
