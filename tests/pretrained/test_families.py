"""Each family against what Transformers gave for a tiny model with the same seeded weights."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from rnnframe import ConfigError, DataError, Model
from tests.support.published_models import WORDS, recorded, seeded_weights, write_folder

TEXT_MODELS = ["t5", "flan_t5", "bart", "marian", "marian_separate", "gpt2", "llama", "llama3"]


def fields(case, *names):
    return [[result[name] for result in case["results"]] for name in names]


def assert_recorded_scores(model, case, tolerance=1e-4):
    inputs, targets, scores = fields(case, "input", "target", "score")
    np.testing.assert_allclose(model.score(inputs, targets), scores, tolerance)


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_a_text_model_gives_the_recorded_texts_and_scores(tmp_path, name):
    case = recorded(name)
    model = Model.load(write_folder(tmp_path, case), eager=True)
    inputs, labels = fields(case, "input", "labels")
    unspoken = {0, 1, 2, 3, *np.ravel(case["files"]["generation_config.json"]["eos_token_id"])}
    texts = [" ".join(WORDS[label] for label in each if label not in unspoken) for each in labels]
    assert [text.strip() for text in model.decode(inputs)] == texts
    assert_recorded_scores(model, case)


@pytest.mark.parametrize("name", ["marian", "llama3"])
def test_an_imported_model_is_saved_as_a_folder_that_needs_no_trust(tmp_path, name):
    case = recorded(name)
    Model.load(write_folder(tmp_path / "published", case)).save(tmp_path / "saved")
    assert_recorded_scores(Model.load(tmp_path / "saved", eager=True), case)


def test_shards_in_half_precision_and_without_the_prefix_load(tmp_path):
    case = recorded("gpt2")
    weights = seeded_weights(case["shapes"])
    rounded = {name: x.astype(ml_dtypes.bfloat16 if x.ndim == 1 else np.float16) for name, x in weights.items()}
    whole = write_folder(tmp_path / "whole", case, {name: x.astype(np.float32) for name, x in rounded.items()})
    sharded = write_folder(tmp_path / "sharded", case)
    (sharded / "model.safetensors").unlink()
    rounded = {name.removeprefix("transformer."): x for name, x in rounded.items()}
    places = {name: f"part-{number % 3}.safetensors" for number, name in enumerate(rounded)}
    for file in set(places.values()):
        safetensors.numpy.save_file({name: rounded[name] for name in places if places[name] == file}, sharded / file)
    (sharded / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    np.testing.assert_equal(Model.load(sharded).params, Model.load(whole).params)


def test_a_table_of_positions_ends_a_search_and_refuses_a_longer_input(tmp_path):
    model = Model.load(write_folder(tmp_path, recorded("gpt2")), eager=True)
    beams = model.hypotheses(["a " * 18, "a " * 20], min_length=10, max_length=10)
    assert [len(beam[0].labels) for beam in beams] == [3, 1]
    with pytest.raises(DataError, match="needs 21 positions, but the model has only 20"):
        model.decode("a " * 21)
    with pytest.raises(DataError, match="runs past the model's 20 positions"):
        model.score(["a " * 18], ["b b b"])
    with pytest.raises(DataError, match="needs 22 positions"):
        Model.load(write_folder(tmp_path / "bart", recorded("bart"))).decode("a " * 20)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("gpt2", {"model_type": "mamba"}, "its family 'mamba' is not one that rnnframe imports: t5, "),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "'scale_attn_by_inverse_layer_idx' must be False"),
        ("gpt2", {"activation_function": "mish"}, "the activation 'mish' .* is not implemented"),
        ("gpt2", {"n_layer": 3}, r"its weights lack 'h\.2\."),
        ("gpt2", {"n_layer": 1}, r"the weight 'h\.1\..* leaves no place"),
        ("gpt2", {"n_positions": 30}, r"asks for \[30, 8\] .* 'wpe.weight' is \[20, 8\]"),
        ("gpt2", {"n_layer": 10**9}, "'n_layer' must be at most"),
        ("llama", {"rope_scaling": {"type": "yarn"}}, "'rope_type' must be 'default' or"),
        ("llama", {"quantization_config": {"bits": 4}}, "'quantization_config' is not implemented"),
    ],
)
def test_a_config_that_does_not_fit_gets_one_message(tmp_path, name, config, message):
    with pytest.raises((ConfigError, DataError), match=message):
        Model.load(write_folder(tmp_path, recorded(name), **config)).params  # noqa: B018


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.safetensors": None}, "it has no file 'model.safetensors'"),
        ({"model.safetensors": None, "pytorch_model.bin": "x"}, "only in 'pytorch_model.bin', and loading a pickle"),
        ({"model.safetensors": "cut"}, "'model.safetensors' is damaged or incomplete"),
        ({"tokenizer.json": None}, "it has no file 'tokenizer.json'"),
        ({"tokenizer.json": "{}"}, "is no tokenizer.json"),
        ({"config.json": "{"}, "cannot read 'config.json'"),
        ({"generation_config.json": '{"repetition_penalty": 1.3}'}, "'repetition_penalty' is 1.3, which is not"),
        ({"model.safetensors": None, "model.safetensors.index.json": '{"weight_map": {"a": "../x"}}'}, "outside"),
    ],
)
def test_a_missing_or_damaged_file_gets_one_message(tmp_path, changes, message):
    write_folder(tmp_path, recorded("gpt2"))
    for name, content in changes.items():
        (tmp_path / name).unlink() if content is None else (tmp_path / name).write_text(content)
    with pytest.raises((ConfigError, DataError), match=message):
        Model.load(tmp_path)


def test_a_name_on_the_hub_comes_from_its_cache_or_gets_one_message(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(DataError, match=r"someone/tiny: it is no folder here, .* hub cannot be reached"):
        Model.load("someone/tiny")
    cached, revision = tmp_path / "models--someone--tiny", "a" * 40
    write_folder(cached / "snapshots" / revision, recorded("gpt2"))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(revision)
    assert_recorded_scores(Model.load("someone/tiny", eager=True), recorded("gpt2"))
