"""Decoding with published models, beside CTranslate2 and Transformers."""

import itertools
import json
import pickle
import sys
from pathlib import Path

from benchmarks.pretrained_inputs import SAMPLE_RATE, babble, sentences
from benchmarks.processes import OURS_IN, completed
from benchmarks.report import HYPOTHESES

from rnnframe.datasets.audio.resampling import signal_of

DECODER = Path(__file__).with_name("pretrained_decoder.py")
MAX_LENGTH, WHISPER_SECONDS = 60, 30
BABBLE_LENGTH = 20
"""What a model hears in sound without words hangs on rounding. So that all do equal work, all write so many labels."""
# The name on the hub, the beam, and the inputs in a peer's batch.
MODELS = {"t5-small": ("google-t5/t5-small", 4, 32), "whisper-tiny": ("openai/whisper-tiny", 1, 8)}


def race(name, arguments, folder):
    hub_name, beam_size, batch_size = MODELS[name]
    task, converted = folder / "task.pickle", folder / "converted"
    content = {"name": hub_name, "beam_size": beam_size, "batch_size": batch_size}
    content |= {"inputs": inputs_for(name, arguments), "is_speech": name == "whisper-tiny", "rate": SAMPLE_RATE}
    content["may_end"] = not content["is_speech"] or bool(arguments.audio)
    content["max_length"] = MAX_LENGTH if content["may_end"] else BABBLE_LENGTH
    task.write_bytes(pickle.dumps(content))
    programs = {}
    for precision in arguments.precision:
        ours, settings = OURS_IN[precision]
        programs[ours] = [sys.executable, DECODER, task, "rnnframe", json.dumps(dict([*settings, *arguments.set]))]
        if arguments.peer:
            programs[f"CTranslate2 {precision}"] = [arguments.peer, DECODER, task, "ctranslate2", converted, precision]
        if arguments.peer and precision == "float32":
            programs["Transformers"] = [arguments.peer, DECODER, task, "transformers"]
    if arguments.peer:
        converter = [arguments.peer, "-m", "ctranslate2.converters.transformers"]
        completed([*converter, "--model", hub_name, "--output_dir", converted])
    for _ in range(arguments.runs):
        yield {program: figures_of(command) for program, command in programs.items()}


def inputs_for(name, arguments):
    """Texts come by length, so that a peer's batches have little padding. Recordings repeat up to `--inputs`."""
    if name == "t5-small":
        return [f"translate English to German: {text}" for text in sorted(sentences(arguments.inputs or 200), key=len)]
    signals = [signal_of(file, SAMPLE_RATE)[0] for file in arguments.audio or []] or babble(arguments.inputs or 24)
    chosen = itertools.islice(itertools.cycle(signals), arguments.inputs or len(signals))
    # Lists, as the peer's NumPy may not read the pickles of ours.
    return [signal[: WHISPER_SECONDS * SAMPLE_RATE].tolist() for signal in chosen]


def figures_of(command):
    seconds, texts = json.loads(completed(command).output.splitlines()[-1])
    return {"decoding, s": seconds, HYPOTHESES: texts}
