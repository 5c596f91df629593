import numpy as np
import pytest
import soundfile

from rnnframe import ConfigError, DataError, Model

NETWORK = {"output": {"class": "softmax", "from": "data", "loss": "ce", "target": "classes"}}
EXTERN_DATA = {"data": {"dim": 2}, "classes": {"dim": 3, "sparse": True}}
PARAMS = {"output/W": np.arange(6.0).reshape(2, 3) / 6, "output/b": np.array([0.0, 1.0, -1.0])}
VALUES, LABELS, LENGTHS = np.arange(8.0).reshape(2, 2, 2) / 8, np.array([[0, 2], [1, 0]]), np.array([2, 1])
BATCH = {"data": (VALUES, LENGTHS), "classes": (LABELS, LENGTHS)}
IS_FRAME = np.arange(2) < LENGTHS[:, None]


def probabilities():
    powers = np.exp(VALUES @ PARAMS["output/W"] + PARAMS["output/b"])
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("eager", [False, True])
def test_forward_and_gradients(eager):
    model, wanted = Model(NETWORK, EXTERN_DATA, PARAMS, eager=eager), probabilities()[IS_FRAME]
    result, step = model.forward({"data": BATCH["data"]})["output"], model.gradients(BATCH)
    np.testing.assert_allclose(result.values[IS_FRAME], wanted, 1e-5)
    assert result.lengths.tolist() == [2, 1]
    assert step.losses["output"] == pytest.approx(-np.log(wanted[range(3), LABELS[IS_FRAME]]).sum(), 1e-5)
    np.testing.assert_allclose(step.grads["output/b"], (wanted - np.eye(3)[LABELS[IS_FRAME]]).sum(0), 1e-5)
    np.testing.assert_allclose(model.params["output/W"], PARAMS["output/W"], 1e-6)


def test_models_side_by_side_share_nothing():
    first, second, third = (Model(NETWORK, EXTERN_DATA, random_seed=seed) for seed in (1, 1, 2))
    first.params["output/W"][:] = 0
    np.testing.assert_array_equal(first.params["output/W"], second.params["output/W"])
    assert not np.allclose(first.params["output/W"], third.params["output/W"])


def test_decoding_with_the_vocabularies_of_extern_data():
    vocabularies = {"data": ["one", "two"], "classes": ["eins", "zw@@", "ei"]}
    extern_data = {key: {"vocab": {"labels": labels, "unknown_label": None}} for key, labels in vocabularies.items()}
    model = Model(NETWORK, extern_data, {"output/W": np.eye(2, 3), "output/b": np.zeros(3)})
    assert model.decode(["one two one", "one"]) == ["eins zweins", "eins"]
    values, lengths = model.batch_of(["two", "one two"])["data"]
    assert (values.tolist(), lengths.tolist()) == ([[1, 0], [0, 1]], [1, 2])
    assert model.vocabulary().decode([1, 2]) == "zwei"
    with pytest.raises(DataError, match="input 1: 'three' is not in"):
        model.decode(["one", "three"])


def test_decoding_audio_files_and_samples_with_the_features_of_a_dataset(tmp_path):
    tones = {"low": 300, "high": 3000}
    samples = {word: 0.5 * np.sin(2 * np.pi * hertz * np.arange(800) / 8000) for word, hertz in tones.items()}
    for word in tones:
        soundfile.write(tmp_path / f"{word}.wav", samples[word], 8000)
    (tmp_path / "tones.csv").write_text("low.wav,low\nhigh.wav,high\n")
    dataset = {
        "class": "AudioTableDataset",
        "file": str(tmp_path / "tones.csv"),
        "audio": {"features": "log_mel_filterbank", "num_feature_filters": 2, "sample_rate": 8000},
        "targets": {"labels": [*tones], "unknown_label": None},
    }
    network = {"output": {"class": "reduce", "from": "data", "mode": "mean", "axes": "T"}}
    model = Model(network, {"data": {"dim": 2}, "classes": {"dim": 2, "sparse": True}}, train=dataset)
    assert model.decode([tmp_path / "high.wav", str(tmp_path / "low.wav")]) == ["high", "low"]
    assert model.decode(tmp_path / "low.wav") == "low"
    assert model.decode(samples["high"]) == "high"
    with pytest.raises(DataError, match=r"input 1: .*missing\.wav"):
        model.decode([tmp_path / "low.wav", tmp_path / "missing.wav"])


def test_mistakes_are_named():
    with pytest.raises(ConfigError, match="Did you mean 'behavior_version'"):
        Model(NETWORK, EXTERN_DATA, behaviour_version=12)
    with pytest.raises(DataError, match="unknown parameter 'output/b'"):
        Model(NETWORK, EXTERN_DATA, {"output/W": PARAMS["output/W"]}).forward(BATCH)
    with pytest.raises(ConfigError, match="plain input needs"):
        Model(NETWORK, EXTERN_DATA).decode("text")
    with pytest.raises(DataError, match="expected a list"):
        Model(NETWORK, EXTERN_DATA).batch_of("text")
    with pytest.raises(ConfigError, match="vocabulary for 'classes'"):
        Model(NETWORK, EXTERN_DATA).vocabulary()
