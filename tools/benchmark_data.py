#!/usr/bin/env python3
"""Measure how reading data scales with the corpus, on made-up files. Each figure comes from a fresh process."""

import argparse
import contextlib
import gzip
import io
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.memory import peak_megabytes

from rnnframe.datasets import Batching, HDFWriter, model_files_for, open_dataset, plan_batches
from rnnframe.datasets.templates import label_template

BATCHING = Batching({"batch_size": 2000, "max_seqs": 128, "batching": "laplace:.1000"})
MILLION = 1_000_000


def write_hdf(path, count):
    random = np.random.default_rng(0)
    with HDFWriter(path.with_suffix(".hdf"), {key: label_template(key, 50) for key in ("data", "classes")}) as writer:
        for start in range(0, count, 1000):
            inputs = {k: (random.integers(50, size=(1000, 20)), random.integers(3, 21, 1000)) for k in writer.templates}
            writer.add_batch(inputs, [f"corpus/sequence-{start + row}" for row in range(1000)])
    return {"class": "HDFDataset", "files": [str(writer.path)]}


def write_lexicon(path, count):
    random = np.random.default_rng(0)
    with path.with_suffix(".tsv").open("w") as file:
        for length in random.integers(3, 15, count):
            word = random.integers(97, 123, length, np.uint8).tobytes().decode()
            print(word, " ".join(word.upper()), sep="\t", file=file)
    return {"class": "TextPairsDataset", "file": file.name}


def write_speech(path, count):
    import soundfile

    sound = io.BytesIO()
    soundfile.write(sound, np.random.default_rng(0).uniform(-0.5, 0.5, 16000), 16000, format="OGG")
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        entries = [{"file": f"{number}.ogg", "duration": 1.0, "text": "one second"} for number in range(count)]
        archive.writestr(f"{path.stem}.txt", json.dumps(entries, indent=0))
        for entry in entries:
            archive.writestr(f"{path.stem}/{entry['file']}", sound.getvalue())
    return {"class": "OggZipDataset", "path": archive.filename, "targets": "characters"}


def million_segments(folder):
    """Segments of 1 to 9 seconds with 12 words each, in 10,000 recordings that are links to one file."""
    import soundfile

    random = np.random.default_rng(0)
    words = [random.integers(97, 123, size, np.uint8).tobytes().decode() for size in random.integers(2, 9, 5000)]
    soundfile.write(folder / "talk.wav", random.uniform(-0.5, 0.5, 1000 * 16000), 16000)
    for recording in range(MILLION // 100):
        file = folder / f"talk-{recording}.wav"
        file.symlink_to("talk.wav")
        for number, chosen in enumerate(random.integers(len(words), size=(100, 12)).tolist()):
            yield (
                file,
                f"{file.stem}-{number}",
                10.0 * number,
                1 + chosen[0] % 800 / 100,
                " ".join(words[n] for n in chosen),
            )


def write_manifests(folder):
    """The same corpus as a Kaldi data directory, a NeMo manifest and a Lhotse cut set."""
    (folder / "kaldi").mkdir(parents=True)
    with contextlib.ExitStack() as stack:
        names = ("kaldi/wav.scp", "kaldi/segments", "kaldi/text", "kaldi/utt2spk", "nemo.json")
        scp, segments, texts, speakers, nemo = (stack.enter_context(open(folder / name, "w")) for name in names)
        cuts = stack.enter_context(gzip.open(folder / "cuts.jsonl.gz", "wt", compresslevel=1))
        for file, name, start, seconds, text in million_segments(folder):
            if not start:
                print(file.stem, file, file=scp)
            print(name, file.stem, start, f"{start + seconds:.2f}", file=segments)
            print(name, text, file=texts)
            print(name, file.stem, file=speakers)
            times = {"start": start, "duration": round(seconds, 2), "channel": 0}
            entry = {"audio_filepath": str(file), "offset": start, "duration": times["duration"], "text": text}
            print(json.dumps(entry), file=nemo)
            supervision = {"id": name, "recording_id": file.stem, **times, "start": 0.0, "text": text, "speaker": "a"}
            recording = {"id": file.stem, "sources": [{"type": "file", "channels": [0], "source": str(file)}]}
            recording |= {"sampling_rate": 16000, "num_samples": 16_000_000, "duration": 1000.0, "channel_ids": [0]}
            cut = {"id": name, **times, "supervisions": [supervision], "recording": recording, "type": "MonoCut"}
            print(json.dumps(cut), file=cuts)
    return {"Kaldi": str(folder / "kaldi"), "NeMo": nemo.name, "Lhotse": str(folder / "cuts.jsonl.gz")}


def measure(spec, whole_epoch):
    import h5py  # noqa: F401 (its import is no cost of the corpus)
    import soundfile  # noqa: F401

    before, start = peak_megabytes(), time.process_time()
    # A manifest is opened as in a new training run, which reads it once more to build the vocabulary.
    dataset = open_dataset(spec, "train", model_files_for(spec) if isinstance(spec, str) else None)
    plan = plan_batches(dataset, BATCHING)
    for _ in plan.batches() if whole_epoch else [plan[0]]:
        pass
    return {"seconds": time.process_time() - start, "peak": peak_megabytes(), "extra": peak_megabytes() - before}


def in_fresh_process(spec, whole_epoch):
    command = [sys.executable, __file__, "--measure", json.dumps([spec, whole_epoch])]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def report_scaling(folder):
    first = in_fresh_process(write_hdf(folder / "million", MILLION), False)
    print(f"first batch of a million sequences: {first['seconds']:.2f} s, {first['extra']:.0f} MB more memory")
    for name, write, count in (
        ("HDF", write_hdf, 20_000),
        ("lexicon", write_lexicon, 20_000),
        ("speech", write_speech, 500),
    ):
        small, large = (in_fresh_process(write(folder / f"c{n}", n), True) for n in (count, 10 * count))
        print(
            f"{name}, {count:,} to {10 * count:,} sequences: {small['seconds'] / count * 1e6:.0f} us each, "
            f"then {large['seconds'] / 10 / small['seconds']:.2f} times that; "
            f"peak {small['peak']:.0f} MB, then {large['peak'] / small['peak']:.2f} times that"
        )


def report_manifests(folder):
    for name, path in write_manifests(folder / "manifests").items():
        first = in_fresh_process(path, False)
        print(f"{name}, first batch of a million segments: {first['seconds']:.1f} s, peak {first['peak']:.0f} MB")


def report_long_recording(folder):
    import soundfile

    soundfile.write(file := folder / "long.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 600 * 16000), 16000)
    for features in ("mfcc", "log_mel_filterbank"):
        spec = {"class": "AudioTableDataset", "path": str(file), "audio": {"features": features}, "targets": None}
        found = in_fresh_process(spec, False)
        print(f"{features} of ten minutes at 16 kHz: {found['seconds']:.1f} s, peak {found['peak']:.0f} MB")


def main():
    reports = {"scaling": report_scaling, "manifests": report_manifests, "long_recording": report_long_recording}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=reports, help="one of the measurements")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*json.loads(arguments.measure))))
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in [arguments.only] if arguments.only else reports:
            reports[name](Path(folder))


if __name__ == "__main__":
    main()
