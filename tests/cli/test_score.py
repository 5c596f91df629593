import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
import sacrebleu

from rnnframe.cli import main
from rnnframe.metrics.significance import rate_estimates

REFERENCES = ["the cat sat on the mat", "a dog barks", "it rains in Spain today", "hello"]
HYPOTHESES = ["the cat sat on a mat", "a dog barks loudly", "it rains in Spain today", ""]
TAGS = ["utt1", "utt2", "utt3", "utt4"]


def written(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return str(path)


def figures(capsys, *arguments):
    assert main(["score", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_counts_are_those_counted_by_hand_and_scores_those_of_sacrebleu(tmp_path, capsys):
    result = figures(capsys, written(tmp_path / "ref", REFERENCES), written(tmp_path / "hyp", HYPOTHESES))
    (system,) = result["systems"]
    assert [system[name] for name in ("words", "substitutions", "deletions", "insertions")] == [15, 1, 1, 1]
    assert (system["wer"]["value"], system["ser"]["value"]) == (20, 75)
    assert system["cer"]["value"] == pytest.approx(100 * (3 + 7 + 5) / sum(map(len, REFERENCES)))
    assert system["bleu"]["value"] == pytest.approx(sacrebleu.corpus_bleu(HYPOTHESES, [REFERENCES]).score)
    assert system["chrf"]["value"] == pytest.approx(sacrebleu.corpus_chrf(HYPOTHESES, [REFERENCES]).score)
    assert "tok:13a" in result["signatures"]["bleu"]
    assert {"reference": "the", "hypothesis": "a", "count": 1} in system["confusions"]


def test_a_word_that_is_wider_than_a_line_leaves_no_empty_rows(tmp_path, capsys):
    assert main(["score", written(tmp_path / "ref", ["a"]), written(tmp_path / "hyp", ["b" * 200])]) == 0
    assert capsys.readouterr().out.count("REF") == 1


LAYOUTS = {
    "plain": lambda pairs: [text for _, text in sorted(pairs)],
    "kaldi": lambda pairs: [f"{tag} {text}" for tag, text in pairs],
    "tabs, an empty row": lambda pairs: ["", *(f"{tag}\t{text}\r" for tag, text in pairs), ""],
    "sclite": lambda pairs: [f"{text} ({tag})" for tag, text in pairs],
    "sphinx": lambda pairs: [f"{text} ({tag} -123)" for tag, text in pairs],
    "a header": lambda pairs: ["ID\tText", *(f"{tag}\t{text}" for tag, text in pairs)],
    "jsonl": lambda pairs: [json.dumps({"ID": tag, "text": text}) for tag, text in pairs],
    "py": lambda pairs: ["{", *(f"{t!r}: [\n(np.float32(-1.5), {x!r}),\n(-2, 'no'),\n]," for t, x in pairs), "}"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("of_references", ["plain", "kaldi"])
def test_every_layout_gives_the_same_counts(tmp_path, capsys, layout, of_references):
    pairs = list(zip(TAGS, HYPOTHESES, strict=True))
    references = written(tmp_path / "ref", LAYOUTS[of_references](zip(TAGS, REFERENCES, strict=True)))
    hypotheses = written(tmp_path / "hyp", LAYOUTS[layout](pairs if of_references == "plain" else pairs[::-1]))
    (system,) = figures(capsys, references, hypotheses, "--metrics", "wer", "--resamples", "0")["systems"]
    assert (system["sentences"], system["words"], system["wer"]["value"]) == (4, 15, 20)


def test_one_manifest_gives_both_sides_and_further_references_count(tmp_path, capsys):
    rows = [{"audio_filepath": "a.wav", "offset": n, "text": "Yes, sir.", "pred_text": "yes sir"} for n in range(2)]
    manifest = written(tmp_path / "manifest.json", map(json.dumps, rows))
    assert figures(capsys, manifest, manifest)["systems"][0]["wer"]["value"] == 100
    assert figures(capsys, manifest, manifest, "--lowercase", "--strip-punctuation")["systems"][0]["wer"]["value"] == 0
    (tmp_path / "more.gz").write_bytes(gzip.compress(b"yes sir\nyes madam\n"))
    assert figures(capsys, manifest, manifest, "--also", str(tmp_path / "more.gz"))["systems"][0]["wer"]["value"] == 25


@pytest.mark.parametrize("tags", [("a.wav/0.000-1.500", "a.wav/2.000-3.500"), ("u0", "u2")])
def test_a_manifest_pairs_with_the_tags_of_a_search_or_with_its_ids(tmp_path, capsys, tags):
    rows = [{"id": f"u{n}", "audio_filepath": "a.wav", "offset": n, "duration": 1.5, "text": f"a {n}"} for n in (0, 2)]
    hypotheses = written(tmp_path / "hyp", ["{", f"{tags[1]!r}: 'a 2',", f"{tags[0]!r}: 'b 0',", "}"])
    (system,) = figures(capsys, written(tmp_path / "ref", map(json.dumps, rows)), hypotheses)["systems"]
    assert system["wer"]["value"] == 25


def test_syllables_with_tone_numbers_are_words(tmp_path, capsys):
    paths = written(tmp_path / "ref", ["ni3 hao3", "zai4 jian4"]), written(tmp_path / "hyp", ["ni2 hao3", "zai4 jian4"])
    assert figures(capsys, *paths)["systems"][0]["wer"]["value"] == 25


@pytest.mark.parametrize(
    ("references", "hypotheses", "message"),
    [
        (["a b", "c d"], ["a b"], "hyp has 1 sentences, but"),
        (["a b"], ["a b", "c d"], "hyp has 2 sentences, but"),
        (["u1 a", "u2 b", "u3 c"], ["u1 a", "u3 c"], "ref, line 2: the tag 'u2' is not in"),
        (["u1 a", "u2 b"], ["u1 a", "u2 b", "u3 c"], "hyp, line 3: the tag 'u3' is not in"),
        (["u1 a", "u2 b"], ["u1 a", "u2 b", "u1 c"], "hyp, line 3: the tag 'u1' is in line 1 too"),
        (["1 a", "2 b"], ["1 a", "2 c"], "Say --layout tagged or --layout plain"),
        (["anna a", "bob b"], ["bob b", "anna a"], "Say --layout tagged or --layout plain"),
        (["1001 a", "1002 b"], ["a", "b"], "ref begin with a tag, such as '1001'"),
        (["a (1)", "b (2)"], ["a (1)", "c (2)"], "ref end with a tag, such as '1'"),
        (["u1 a", "u2 b", "intro c"], ["u1 a", "u2 b", "intro d"], "Say --layout"),
        (["1st place", "2nd try"], ["1st place", "second try"], "Say --layout"),
        (["ni3 hao3", "zai4 jian4"], ["ni3 hao3", "zai4 jian3"], "Say --layout"),
        (["u1,a b", "u2,c d"], ["u1,a b", "u2,c d"], "ref looks like a table"),
        (["u1\tanna\ta", "u2\tbob\tb"], ["u1\ta", "u2\tb"], "ref looks like a table"),
        (["a b\tu1", "c\tu2"], ["a b", "c"], "ref looks like a table"),
        (["a"], ['[{"text": "a"}]'], "hyp is a JSON array"),
        (["a"], ['{"words": "a"}'], "hyp, line 1: expected a string under one of the keys"),
        (["a", "b"], ['{"text": "a"}', '{"text": "b'], "hyp, line 2: expected one JSON object"),
        ([""], [""], "holds no references"),
    ],
)
def test_files_that_do_not_pair_get_one_message(tmp_path, capsys, references, hypotheses, message):
    assert main(["score", written(tmp_path / "ref", references), written(tmp_path / "hyp", hypotheses)]) == 1
    assert message in capsys.readouterr().err


def test_the_paired_test_tells_a_better_system_from_an_equal_one(tmp_path, capsys):
    references = [f"this is sentence number {n} of many" for n in range(40)]
    worse = [text.replace("sentence", "sentry") for text in references]
    paths = [written(tmp_path / name, x) for name, x in {"r": references, "a": worse, "b": references}.items()]
    _, better, equal = figures(capsys, *paths, paths[1], "--resamples", "200")["systems"]
    for metric in ("wer", "cer", "ser", "bleu", "chrf"):
        assert (better[metric]["p_value"], equal[metric]["p_value"]) == (pytest.approx(1 / 201), 1)


def test_interval_and_p_value_agree_with_the_normal_approximation():
    random = np.random.default_rng(0)
    first, second = (random.binomial(10, rate, 2000) for rate in (0.2, 0.205))
    a, b = rate_estimates([np.stack([errors, np.full(2000, 10)], 1) for errors in (first, second)], 4000)
    margin = 1.96 * 10 * first.std() / np.sqrt(2000)
    assert a.interval == pytest.approx((a.value - margin, a.value + margin), abs=0.05)
    z = abs((second - first).mean()) / (second - first).std() * np.sqrt(2000)
    assert b.p_value == pytest.approx(np.mean(np.abs(random.normal(size=10**6)) > z), abs=0.03)


def test_the_report_aligns_examples_and_needs_no_tensorflow(tmp_path):
    paths = written(tmp_path / "ref", ["a \x1b[2J wide 猫 sat"]), written(tmp_path / "hyp", ["a wide dog sat down"])
    code = "import sys; from rnnframe.cli import main; main(); assert 'tensorflow' not in sys.modules"
    report = subprocess.run([sys.executable, "-c", code, "score", *paths], capture_output=True, check=True, text=True)
    assert (
        "    REF a \\x1b[2J wide 猫  sat ****\n    HYP a ******* wide dog sat down\n          D            S       I\n"
        in (report.stdout)
    )
