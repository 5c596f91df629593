"""A model folder gives the model back, is written whole, and works wherever a checkpoint does."""

import json
import shutil
import weakref

import numpy as np
import pytest
import safetensors.numpy

from rnnframe import DataError, Dim, Model, blocks
from rnnframe.cli import exit_status, main
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.averaging import average_checkpoints
from rnnframe.engine.checkpoints.files import read_checkpoint
from rnnframe.engine.model_folder import reading, writing
from rnnframe.network import Mode
from rnnframe.storage import StorageError
from tests.support.runs import FOLDER, SPELLING, WORDS

LINEAR = {"output": {"class": "linear", "from": "data", "n_out": 2}}
FRAMES = {"data": (np.random.default_rng(0).normal(size=(2, 9, 4)), np.array([9, 6]))}


def small(**settings):
    return Model(LINEAR, {"data": {"dim": 4}}, eager=True, **settings)


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)


@pytest.fixture
def folder(tmp_path):
    small().save(tmp_path / "folder")
    return tmp_path / "folder"


@pytest.mark.parametrize(
    ("encoder", "decoder"),
    [
        (blocks.BlstmEncoder(layers=2, width=2, downsampling=[2]), blocks.AttentionDecoder(width=4)),
        (blocks.TransformerEncoder(layers=1, width=4, heads=2), blocks.TransformerDecoder(layers=1, width=4, heads=2)),
        (
            blocks.ConformerEncoder(layers=1, width=4, heads=2, kernel_size=3, batch_norm=True, chunk_size=2),
            blocks.AttentionDecoder(width=4, tie_embeddings=True, coverage=False),
        ),
    ],
    ids=["blstm", "transformer", "conformer"],
)
def test_ready_made_blocks_load_without_trust(encoder, decoder, tmp_path):
    memory = encoder(blocks.SpecAugment()(blocks.Placeholder()))
    network = blocks.net_dict(memory=memory, output=decoder(memory, blocks.Placeholder(name="data:classes")))
    model = Model(network, {"data": {"dim": 4}, "classes": {"dim": 3, "sparse": True}}, behavior_version=21, eager=True)
    model.save(tmp_path / "folder")
    loaded = Model.load(tmp_path / "folder", eager=True)
    assert loaded._stage.net_dict == model._stage.net_dict
    assert_same_weights(loaded.params, model.params)
    np.testing.assert_array_equal(*(each.forward(FRAMES, ["memory"])["memory"].values for each in (model, loaded)))


def test_values_that_json_lacks_and_shared_dims_come_back(tmp_path):
    time = Dim.spatial("time")
    extern_data = {key: {"dim": 4, "same_dim_tags_as": {"T": time}} for key in ("data", "other")}
    options = {"bias_init": np.float32([1, 2]), "dropout_noise_shape": {("B", "T"): None}, "n_out": np.int64(2)}
    network = {
        "sum": {"class": "combine", "kind": "add", "from": ("data", "data:other")},
        "cut": {"class": "eval", "from": "sum", "eval": "tf.minimum(source(0), top)", "eval_locals": {"top": np.inf}},
        "output": {"class": "linear", "from": "cut", **options},
    }
    model = Model(network, extern_data, eager=True)
    model.save(tmp_path / "folder")
    loaded, batch = Model.load(tmp_path / "folder", eager=True), {**FRAMES, "other": FRAMES["data"]}
    assert loaded._network.extern_data["data"].time_dim == loaded._network.extern_data["other"].time_dim
    np.testing.assert_array_equal(loaded.forward(batch)["output"].values, model.forward(batch)["output"].values)


def test_the_weights_are_plain_safetensors_and_a_model_can_replace_its_own_folder(folder):
    assert_same_weights(safetensors.numpy.load_file(folder / "weights.safetensors"), small().params)
    loaded = Model.load(folder)
    small(random_seed=1).save(folder)
    assert_same_weights(Model.load(folder).params, small(random_seed=1).params)
    loaded.save(folder)
    assert_same_weights(Model.load(folder).params, small().params)
    assert [path.name for path in folder.parent.iterdir()] == ["folder"]


def test_loading_holds_one_stored_weight_at_a_time_and_draws_none(tmp_path, monkeypatch):
    network = {f"l{n}": {"class": "linear", "from": f"l{n - 1}" if n else "data", "n_out": 4} for n in range(4)}
    Model(network | {"output": {"class": "copy", "from": "l3"}}, {"data": {"dim": 4}}).save(tmp_path / "folder")
    read, held, counts = reading.LazyWeights.__getitem__, {}, []

    def watched(self, name):
        held[name] = weakref.ref(value := read(self, name))
        counts.append(sum(reference() is not None for reference in held.values()))
        return value

    monkeypatch.setattr(reading.LazyWeights, "__getitem__", watched)
    monkeypatch.delattr("rnnframe.core.params.Param.initial_value")
    model = Model.load(tmp_path / "folder", eager=True)
    model._program_for(model._network.plan(Mode.SEARCH, ["l1"]))  # This is how `hypotheses` gets its weights.
    model.forward(FRAMES)
    assert len(held) == 8
    assert max(counts) <= 2  # One is still bound while the next is read.


def test_a_failed_save_leaves_the_earlier_folder(folder, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writing, "write_manifest", full_disk)
    with pytest.raises(StorageError, match="No space left"):
        small(random_seed=1).save(folder)
    assert_same_weights(Model.load(folder).params, small().params)
    assert [path.name for path in folder.parent.iterdir()] == ["folder"]


def test_nothing_but_a_model_folder_is_replaced(folder, monkeypatch):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(StorageError, match=r"holds 'notes.txt'"):
        small().save(folder)
    with pytest.raises(StorageError, match="is a file"):
        small().save(folder / "notes.txt")
    monkeypatch.chdir(folder)
    with pytest.raises(StorageError, match="working directory"):
        small().save(".")
    assert (folder / "notes.txt").read_text() == "mine"


def edited(**changes):
    def edit(folder):
        (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))

    return edit


def changed_bytes(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "there is no .*folder"),
        (lambda folder: (folder / "model.json").unlink(), "it has no model.json"),
        (lambda folder: (folder / "weights.safetensors").unlink(), "incomplete: 'weights.safetensors' is missing"),
        (changed_bytes("weights.safetensors", lambda old: old[:-4]), "damaged or cut short"),
        (changed_bytes("weights.safetensors", lambda old: old[:-1] + b"\x01"), "damaged or cut short"),
        (changed_bytes("model.json", lambda old: old[:50]), "model.json is damaged"),
        (changed_bytes("model.json", lambda old: b"[]"), "model.json is damaged"),
        (edited(network={"$nothing": 1}), "model.json is damaged"),
        (edited(format_version=2), "has format 2, but this rnnframe reads up to 1"),
        (edited(settings={"log": "elsewhere"}), "has the setting 'log'"),
    ],
)
def test_a_damaged_incomplete_or_newer_folder_gets_one_message(folder, damage, message):
    damage(folder)
    with pytest.raises(DataError, match=message) as raised:
        Model.load(folder)
    assert str(folder) in str(raised.value) and "\n" not in str(raised.value)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder of a trained speller, whose checkpoints are gone. Its name ends like an epoch."""
    home = tmp_path_factory.mktemp("speller")
    (home / "words.tsv").write_text("".join(f"{word}\t{phones}\n" for word, phones in WORDS.items()))
    (home / "config.py").write_text(FOLDER + SPELLING)
    assert main([str(home / "config.py")]) == 0
    export_model([str(home / "config.py"), str(home / "speller.002"), "--model"])
    weights = read_checkpoint(str(home / "model.030"))
    for path in home.glob("model.*"):
        path.unlink()
    return home / "speller.002", weights


def elsewhere(tmp_path, *overrides):
    """Runs the speller's config on a corpus from which other vocabularies would be built."""
    (tmp_path / "words.tsv").write_text("ask\tAE S K\n")
    (tmp_path / "config.py").write_text(FOLDER + SPELLING + "eager = True\n")
    assert main([str(tmp_path / "config.py"), *map(str, overrides)]) == 0


def test_a_folder_is_a_checkpoint_to_search_with_average_and_export(exported, tmp_path):
    folder, weights = exported
    assert_same_weights(read_checkpoint(str(folder)), weights)
    output = ["++search_output_file", tmp_path / "out", "++search_merge_subwords", True]
    elsewhere(tmp_path, "++task", "search", "++load", folder, *output)
    assert (tmp_path / "out").read_text() == "AE S K\n"
    average_checkpoints([str(folder), str(folder)], str(tmp_path / "mean"))
    assert_same_weights(read_checkpoint(str(tmp_path / "mean")), weights)
    export_model([str(tmp_path / "config.py"), str(tmp_path / "again"), "--model", "++load", str(folder)])
    assert Model.load(tmp_path / "again", eager=True).decode(list(WORDS)) == list(WORDS.values())


@pytest.mark.parametrize("setting", ["load", "import_model_train_epoch1"])
def test_training_starts_from_a_folder_with_its_vocabularies(exported, setting, tmp_path):
    folder, weights = exported
    elsewhere(tmp_path, f"++{setting}", folder, "++num_epochs", 1, "++learning_rate", 0)
    trained = Model.from_config(tmp_path / "config.py")
    assert_same_weights(trained.params | {"global_step": weights["global_step"]}, weights)
    assert trained.vocabulary().labels == Model.load(folder).vocabulary().labels


def test_a_part_is_preloaded_from_a_folder(folder):
    network = {"inner": {"class": "subnetwork", "from": "data", "subnetwork": LINEAR}}
    network["output"] = {"class": "copy", "from": "inner"}
    preload = {"first": {"filename": str(folder), "prefix": "inner/"}}
    Model(network, {"data": {"dim": 4}}, preload_from_files=preload, random_seed=5).save(folder.with_name("outer"))
    shutil.rmtree(folder)
    np.testing.assert_array_equal(
        Model.load(folder.with_name("outer")).params["inner/output/W"], small().params["output/W"]
    )


def test_the_command_replaces_an_earlier_folder_but_not_its_input(exported, tmp_path, capsys):
    folder, config = shutil.copytree(exported[0], tmp_path / "copy"), str(exported[0].with_name("config.py"))
    assert exit_status(lambda: export_model([config, str(folder), "--model", "++load", str(exported[0])])) == 0
    assert exit_status(lambda: export_model([config, str(folder), "--model", "++load", str(folder)])) == 1
    assert "input of this command" in capsys.readouterr().err


def test_the_search_options_of_the_command_are_the_folders_defaults(exported, tmp_path):
    config = str(exported[0].with_name("config.py"))
    options = ["++search_options", "{'suppress': ['K']}", "++max_length", "2", "++search_output_layer", "output"]
    export_model([config, str(tmp_path / "short"), "--model", "++load", str(exported[0]), *options])
    model = Model.load(tmp_path / "short", eager=True)
    assert model.decode("stack") == "S T"
    assert "K" not in model.decode("cat")
    assert Model.load(tmp_path / "short", eager=True, max_length=3).decode("stack") == "S T AE"


def test_training_resumes_with_the_declared_vocabularies_of_the_folder_that_it_began_with(exported, tmp_path):
    source = Model.load(exported[0])
    extern_data = {key: {"vocab": source.vocabulary(key)} for key in ("data", "classes")}
    Model(source._stage.net_dict, extern_data, source.params).save(tmp_path / "declared")
    for epochs in (1, 2):
        elsewhere(tmp_path, "++load", tmp_path / "declared", "++num_epochs", epochs, "++learning_rate", 0)
    assert_same_weights(
        read_checkpoint(f"{tmp_path}/model.002") | {"global_step": 0}, source.params | {"global_step": 0}
    )


def test_the_command_makes_a_saved_model_of_a_folder(folder, write, tmp_path):
    config = write("config.py", f"network = {LINEAR}\nextern_data = {{'data': {{'dim': 4}}}}\n")
    assert exit_status(lambda: export_model([config, str(tmp_path / "export"), "++load", str(folder)])) == 0
    assert (tmp_path / "export" / "saved_model.pb").exists()
