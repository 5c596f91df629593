"""Networks for the layers that read a language model's file. The layer under test is "output"."""

from pathlib import Path

from tests.support.examples.shapes import LABELS, net

FOLDER = Path(__file__).with_name("ngram")
FILES = {"lm_file": str(FOLDER / "words.arpa"), "vocab_file": str(FOLDER / "labels.txt")}

EXAMPLES = {"kenlm": [net("kenlm", LABELS, **FILES, bpe_merge_symbol="@@", dense_output=True, input_step_offset=1)]}
