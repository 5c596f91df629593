import gzip
import re
import zipfile
from pathlib import Path

from rnnframe.datasets import Batching, open_dataset, plan_batches
from rnnframe.inspection.dataset_options import reference_page

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_of_options_is_current():
    assert (DOCS / "dataset-options.md").read_text(encoding="utf-8") == reference_page()


def test_the_examples_give_batches(tmp_path, monkeypatch, write, sound):
    monkeypatch.chdir(tmp_path)
    for name in ("train.tsv", "dev.tsv", "words.txt"):
        write(name, "cat\tK AE T\n")
    for name in ("train.en.gz", "train.de.gz"):
        write(name, gzip.compress(b"a line\n"))
    write("recordings.csv", "0.wav,zero\n")
    with zipfile.ZipFile("digits.zip", "w") as archive:
        archive.write(write("0.wav", sound()), "0.wav")
    for folder in ("train", "dev"):
        write(f"data/{folder}/wav.scp", "a 0.wav\n")
        write(f"data/{folder}/text", "a zero\n")
    write("talks.json", '{"audio_filepath": "0.wav", "text": "zero"}')
    variables = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / "datasets.md").read_text(encoding="utf-8"), re.DOTALL):
        exec(code, variables)
    specs = [value for value in variables.values() if isinstance(value, dict) and "class" in value]
    assert [len(plan_batches(open_dataset(spec), Batching())[0]) for spec in specs] == [1, 1, 1, 1, 1, 1, 1, 1, 2, 20]
