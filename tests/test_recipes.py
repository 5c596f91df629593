"""Every recipe, and the demo, on a few made-up lines. Most run eagerly, since tracing takes longer than a few steps."""

import gzip
import json
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from rnnframe import Model
from rnnframe.cli import main
from rnnframe.deploy.export import export_model
from rnnframe.engine.checkpoints.history import read_history
from rnnframe.network import Mode
from tests.support.published_models import recorded, write_folder
from tests.support.running import plan_of

ROOT = Path(__file__).parents[1]
LEXICON = {"cat": "K AE T", "at": "AE T", "ask": "AE S K", "sé": "S EY", "가": "K A", "a t": "A T"}
SENTENCES = {"en": ["a dog runs .", "two men sit .", "a man runs ."], "de": ["ein hund", "zwei männer", "ein mann"]}
BRIEF = {"eager": True, "num_epochs": 2, "learning_rate_warmup_steps": 0, "learning_rate": 0.001}


def write(path, lines):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def run(recipe, **overrides):
    words = [word for key, value in overrides.items() for word in (f"++{key}", str(value))]
    assert main([str(ROOT / "configs" / f"{recipe}.py"), *words]) == 0


def train(recipe, model, **overrides):
    """A step for each epoch, of which the second must improve the dev score."""
    run(recipe, model=model, **BRIEF | overrides)
    history = read_history(f"{model}.scores")
    key = min(key for key in history[2].scores if key.startswith("dev_score"))
    assert history[2].scores[key] < history[1].scores[key]
    return history[2].scores


def search(recipe, model, **overrides):
    output = model.with_name("hypotheses.txt")
    run(recipe, model=model, task="search", search_output_file=output, **{"eager": True} | overrides)
    return output.read_text(encoding="utf-8").splitlines()


def handed_over(recipe, model, **overrides):
    """The recipe's model, from a model folder that has been moved."""
    words = [word for key, value in {"model": model, **overrides}.items() for word in (f"++{key}", str(value))]
    export_model([str(ROOT / "configs" / f"{recipe}.py"), f"{model}-folder", "--model", *words])
    return Model.load(Path(f"{model}-folder").rename(f"{model}-moved"), eager=True)


def test_the_lexicon_recipe_learns_any_script_and_needs_only_its_model(tmp_path):
    lexicon, model = write(tmp_path / "own.tsv", map("\t".join, LEXICON.items())), tmp_path / "new" / "model"
    files = {"train_file": lexicon, "dev_file": lexicon}
    run("g2p_lexicon", model=model, **files, num_epochs=60, learning_rate_warmup_steps=5)
    lexicon.unlink()
    words = write(tmp_path / "words", [*LEXICON, "cжt"])
    *known, unseen = search("g2p_lexicon", model, search_file=words)
    assert known == list(LEXICON.values())
    assert unseen
    assert handed_over("g2p_lexicon", model).decode([*LEXICON, "cжt"]) == [*known, unseen]


def test_the_cmudict_recipe_answers_each_word_once(tmp_path):
    for part in ("train", "dev", "test"):
        write(tmp_path / f"{part}.tsv.gz", ["AT\tAE T", "A\tAH", "A\tEY"])
    train("g2p_cmudict", tmp_path / "model", corpus=tmp_path)
    texts = search("g2p_cmudict", tmp_path / "model", corpus=tmp_path)
    assert handed_over("g2p_cmudict", tmp_path / "model").decode(["AT", "A"]) == texts


def test_the_multilingual_recipe_tells_languages_apart_by_their_tags(tmp_path):
    for part in ("train", "dev"):
        (tmp_path / part).mkdir()
        write(tmp_path / part / f"dut_{part}.tsv", ["oe\tu"])
        write(tmp_path / part / f"fre_{part}.tsv", ["oe\to e"])
    model, given = tmp_path / "model", {"corpus": tmp_path, "languages": "dut fre"}
    assert "dev_ser" in train("g2p_multilingual", model, **given)
    outputs = {"search_output_file": tmp_path / "{name}.jsonl", "search_output_file_format": "jsonl"}
    run("g2p_multilingual", model=model, **given, **outputs, task="search", eager=True, max_length=3)
    dutch, french = (json.loads((tmp_path / f"{x}.jsonl").read_text())["beam"][0]["log_prob"] for x in ("dut", "fre"))
    found = handed_over("g2p_multilingual", model, **given).hypotheses(["<dut>oe", "<fre>oe"], max_length=3)
    assert [beam[0].log_prob for beam in found] == pytest.approx([dutch, french], abs=1e-5)
    assert dutch != pytest.approx(french, abs=1e-5)


def test_translation_with_and_without_the_language_model(tmp_path):
    for language, lines in SENTENCES.items():
        for part in ("train", "dev", "test"):
            write(tmp_path / f"{part}.{language}.gz", ["a"] if part == "test" else lines)
    model, lm = tmp_path / "model", tmp_path / "lm"
    train("translation_transformer", model, corpus=tmp_path)
    scores = train("language_model", lm, corpus=tmp_path, subwords=f"{model}.shared.subwords.model")
    assert scores["dev_score_output:exp"] == pytest.approx(np.exp(scores["dev_score_output"]))

    def best(**fusion):
        (line,) = search("translation_transformer", model, corpus=tmp_path, search_output_file_format="jsonl", **fusion)
        return json.loads(line)["beam"][0]

    writer = handed_over("language_model", lm, subwords=f"{model}.shared.subwords.model")
    (continued,) = writer.hypotheses("ein", min_length=2, max_length=2)
    *prompt, end = writer.vocabulary("data").encode("ein")
    delayed = [end, *prompt, continued.labels[0]]
    probs = writer.forward({"delayed": ([delayed], [len(delayed)])})["output"].values[0]
    assert continued.log_prob == pytest.approx(np.log(probs[[-2, -1], continued.labels]).sum(), abs=1e-4)
    fusion = {"lm": f"{lm}-moved", "lm_scale": 1}
    fused = best(**fusion)
    assert fused["score"] < best()["score"]  # log-probabilities are added
    assert handed_over("translation_transformer", model, **fusion).decode("a") == fused["text"]


@pytest.mark.parametrize("recipe", ["speech_ctc", "speech_transducer"])
def test_speech_recipes_tell_transcripts_and_parts_from_the_names(recipe, tmp_path):
    corpus = tmp_path / "corpus"
    (corpus / "recordings").mkdir(parents=True)
    for digit in range(3):
        sweep = np.sin(np.arange(2000) ** 2 * (digit + 1) / 20_000) / 2
        for take in (0, 5, 10):
            soundfile.write(corpus / "recordings" / f"{digit}_anna_{take}.wav", sweep, 8000)
    train(recipe, tmp_path / "model", corpus=corpus)
    texts = search(recipe, tmp_path / "model", corpus=corpus)
    assert handed_over(recipe, tmp_path / "model").decode(sorted(corpus.glob("*/*_0.wav"))) == texts


@pytest.fixture
def an4(tmp_path):
    """Laid out as AN4 is: 100 utterances for dev, two between them to train on, and two for the test."""
    texts = {"train": ["<s> A </s>"] * 48 + ["<s> A B </s>", "<s> A </s>"] + ["<s> A </s>"] * 52, "test": ["B A", "A"]}
    (tmp_path / "an4" / "etc").mkdir(parents=True)
    for part, lines in texts.items():
        write(tmp_path / "an4" / "etc" / f"an4_{part}.transcription", (f"{x} ({part}{n})" for n, x in enumerate(lines)))
        (folder := tmp_path / "an4" / "wav" / part).mkdir(parents=True)
        for number in range(len(lines)):
            soundfile.write(folder / f"{part}{number}.wav", np.sin(np.arange(4000) ** 2 / 20_000) / 2, 16000)
    return tmp_path / "an4"


def test_the_conformer_recipe_reads_the_lists_of_an4(an4, tmp_path):
    model = tmp_path / "model"
    assert "dev_wer" in train("speech_conformer", model, corpus=an4, batch_size=30000, beam_size=1)
    texts = search("speech_conformer", model, corpus=an4)
    moved = handed_over("speech_conformer", model, corpus=an4)
    assert moved.vocabulary("classes").labels == ["</s>", "<unk>", "A", "B"]
    assert moved.decode(sorted(an4.glob("wav/test/*"))) == texts


def test_the_whisper_recipe_trains_and_hands_over_a_model_without_padding(an4, tmp_path):
    given = {"corpus": an4, "pretrained": write_folder(tmp_path / "published", recorded("whisper")), "max_length": 2}
    train("speech_whisper", tmp_path / "model", **given, max_seqs=100)
    texts = search("speech_whisper", tmp_path / "model", **given)
    moved = handed_over("speech_whisper", tmp_path / "model", **given)
    assert moved.decode(sorted(an4.glob("wav/test/*"))) == texts
    assert '"padded_len": null' in (tmp_path / "model-moved" / "model.json").read_text()


def test_the_demo_holds_words_out_and_scores_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(subprocess, "call", lambda command: main([*command[3:], "++eager", "true"]))
    words = [first + second + third for first in "bdkpt" for second in "aeiou" for third in "bdkpt"]
    demo = runpy.run_path(ROOT / "demos" / "g2p_demo.py")
    demo["run"]({word: [list(word.upper())] for word in words}, tmp_path)
    held_out = (tmp_path / "test.tsv").read_text().splitlines()
    assert held_out and not set(held_out) & set((tmp_path / "train.tsv").read_text().splitlines())
    assert f"\n{len(held_out)} held-out words\nword error rate " in capsys.readouterr().out


def test_the_transducer_recipe_keeps_the_parameter_names_of_its_checkpoints():
    network = runpy.run_path(ROOT / "configs" / "speech_transducer.py")["network"]
    extern_data = {"data": {"dim": 40}, "classes": {"dim": 16, "sparse": True}}
    params = plan_of(network, Mode.SEARCH, ["output"], extern_data).params
    assert {name: x.shape for name, x in params.items() if not name.startswith("encoder_")} == {
        "linear/W": (96, 64),
        "linear/b": (64,),
        "embedded/W": (16, 64),
        "embedded/b": (64,),
        "history/rec/W": (64, 256),
        "history/rec/W_re": (64, 256),
        "history/rec/b": (256,),
        "probs/W": (64, 17),
        "probs/b": (17,),
    }
