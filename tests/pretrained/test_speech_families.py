"""Whisper and wav2vec 2.0 against what Transformers gave for tiny models with the same seeded weights."""

import numpy as np
import pytest
import soundfile

from rnnframe import ConfigError, DataError, Model
from rnnframe.cli.decode import decode
from rnnframe.engine.decoding.hypotheses import LabelHypothesis
from rnnframe.engine.decoding.searcher import Searcher
from rnnframe.pretrained.sources import open_model
from tests.support.published_models import LENGTHS, WHISPER_LABELS, recorded, recording, seeded_weights, write_folder

RECORDINGS = [recording(length) for length in LENGTHS]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """It has been through a model folder, so all tests also show that one holds everything."""
    folder = tmp_path_factory.mktemp("whisper")
    Model.load(write_folder(folder / "published", recorded("whisper"))).save(folder / "saved")
    return Model.load(folder / "saved", eager=True)


def labels_of(spelt):
    return [WHISPER_LABELS.index(label) for label in spelt.split()]


def assert_recorded_search(model, result):
    options = result["options"]
    assert [beam[0].labels for beam in model.hypotheses(RECORDINGS, **options)] == result["labels"]
    context = {name: value for name, value in options.items() if name != "beam_size"}
    np.testing.assert_allclose(model.score(RECORDINGS, result["labels"], **context), result["scores"], 1e-3)


@pytest.mark.parametrize("result", recorded("whisper")["results"], ids=lambda result: "-".join(result["options"]))
def test_whisper_gives_the_recorded_labels_and_scores(whisper, result):
    assert_recorded_search(whisper, result)


def test_an_english_whisper_reads_no_language(tmp_path):
    case = recorded("whisper_english")
    model = Model.load(write_folder(tmp_path, case), eager=True)
    for result in case["results"]:
        assert_recorded_search(model, result)
    with pytest.raises(ConfigError, match="knows English alone"):
        model.decode(RECORDINGS, language="de")


def test_whisper_refuses_a_language_that_it_lacks(whisper):
    with pytest.raises(ConfigError, match="unknown 'language' 'xx'; expected one of the codes de en fr"):
        whisper.decode(RECORDINGS, language="xx")


@pytest.mark.parametrize(
    ("text", "options", "labels"),
    [
        ("a b", {"language": "de-AT"}, "<|de|> <|transcribe|> <|notimestamps|> a b"),
        ("<|fr|> a", {"language": "de", "translate": True}, "<|fr|> <|translate|> <|notimestamps|> a"),
        ("<|0.00|> a <|0.50|>", {"language": "en"}, "<|en|> <|transcribe|> <|0.00|> a <|0.50|>"),
    ],
)
def test_a_training_target_of_whisper_begins_as_its_search_does(whisper, text, options, labels):
    assert whisper.vocabulary().under(options).encode(text) == labels_of(f"{labels} <|endoftext|>")


def test_a_long_recording_is_cut_to_whispers_window_and_its_stamps_count_from_its_start(whisper):
    options = {"language": "fr", "timestamps": True}
    pieces = [RECORDINGS[0][:9600], RECORDINGS[0][6400:]]
    talk = np.concatenate([np.zeros(8000), pieces[0], np.zeros(24000), pieces[1]]).astype(np.float32)
    alone = [beam[0] for beam in whisper.hypotheses(pieces, **options)]
    joined = whisper.hypotheses(talk, **options)[0]
    assert joined.labels == alone[0].labels + alone[1].labels
    shifted = [(x.text, x.start + start) for each, start in zip(alone, (0.5, 2.6), strict=True) for x in each.segments]
    assert len(shifted) > 2
    assert [(x.text, pytest.approx(x.start)) for x in joined.segments] == shifted
    with pytest.raises(DataError, match="positions"):
        whisper.score(talk, "a")


def test_where_whisper_stops_early_the_rest_is_decoded_again(whisper, monkeypatch):
    answers = ["<|0.00|> a <|0.20|> <|0.30|>", "<|0.10|> b <|0.40|> <|0.40|>", "<|0.00|> c <|0.20|> <|0.20|>"]
    heard = []

    def beams(_, batch, options):
        heard.append(batch["data"][0][0])
        return [[LabelHypothesis(labels_of(answers[len(heard) - 1]), -0.5, -1.0, True)]]

    monkeypatch.setattr(Searcher, "beams", beams)
    (found,) = whisper.hypotheses(RECORDINGS[0], timestamps=True)
    assert [(x.text, x.start, x.end) for x in found.segments] == [("a", 0, 0.2), ("b", 0.3, 0.6), ("c", 0.6, 0.8)]
    assert (found.text, found.score, found.log_prob) == ("a b c", -0.5, -3)
    np.testing.assert_equal(heard, list(whisper.batch_of([RECORDINGS[0][n:] for n in (0, 3200, 9600)])["data"][0]))


def test_subtitles_follow_whispers_time_stamps(tmp_path, capsys):
    soundfile.write(tmp_path / "talk.wav", RECORDINGS[0], 16000, "FLOAT")
    folder = write_folder(tmp_path / "whisper", recorded("whisper"))
    decode([str(folder), str(tmp_path / "talk.wav"), "--format", "srt", "++language", "fr", "++eager", "True"])
    first, second = "00:00:00,080 --> 00:00:00,760\nm", "00:00:00,760 --> 00:00:01,000\nm m m m m"
    assert capsys.readouterr().out == f"1\n{first}\n\n2\n{second}\n\n"


def test_time_stamps_bound_the_texts(whisper):
    labels = labels_of("<|0.10|> a b <|0.40|> <|0.50|> c <|0.70|> <|0.70|> d")
    assert whisper.vocabulary().timed_texts(labels) == [("a b", 0.1, 0.4), ("c", 0.5, 0.7), ("d", 0.7, None)]


@pytest.mark.parametrize("name", ["wav2vec2", "wav2vec2_stable"])
def test_wav2vec2_gives_the_recorded_texts_and_scores_in_one_batch(tmp_path, name):
    case = recorded(name)
    Model.load(write_folder(tmp_path / "published", case)).save(tmp_path / "saved")
    model = Model.load(tmp_path / "saved", eager=True)
    texts, targets, scores = ([result[key] for result in case["results"]] for key in ("text", "target", "score"))
    assert model.decode(RECORDINGS) == texts
    np.testing.assert_allclose(model.score(RECORDINGS, targets), scores, 1e-4)
    words = model.align(RECORDINGS[0], "ab ba ceed")
    assert [word.text for word in words] == ["ab", "ba", "ceed"]
    assert (np.diff([0, *(time for word in words for time in (word.start, word.end)), 1]) >= 0).all()


def test_features_may_stand_in_the_processor_s_file(tmp_path):
    case = recorded("wav2vec2")
    case["files"]["processor_config.json"] = {"feature_extractor": {"do_normalize": False, "sampling_rate": 8000}}
    model = open_model(str(write_folder(tmp_path, case)))
    assert model.input_encoder.sample_rate == 8000 and "encoder_samples" not in model.network


def test_wav2vec2_without_a_ctc_output_is_an_encoder(tmp_path):
    case = recorded("wav2vec2")
    weights = seeded_weights(case["shapes"])
    pretrained = {name.removeprefix("wav2vec2."): x for name, x in weights.items() if not name.startswith("lm_head")}
    bare = Model.load(write_folder(tmp_path / "bare", case, pretrained | {"project_q.bias": np.zeros(3)}), eager=True)
    whole = Model.load(write_folder(tmp_path / "whole", case), eager=True)
    batch = bare.batch_of(RECORDINGS[1:])
    frames = whole.forward(batch, ["encoder"])["encoder"].values
    np.testing.assert_array_equal(bare.forward(batch)["output"].values, frames)
