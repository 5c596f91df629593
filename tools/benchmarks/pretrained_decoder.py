"""One program's turn in race_pretrained.py. It prints the seconds and the texts as JSON.

Each program goes from texts or samples to texts, so tokenizing and features count for all.
"""

import json
import pickle
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from peer_basics import CORES

WHISPER_START = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def rnnframe_decoder(task, settings):
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    from rnnframe import Model
    from rnnframe.compat.config_file import literal

    model = Model.load(task.name, **{key: literal(text) for key, text in json.loads(settings).items()})
    options = {"beam_size": task.beam_size, "max_length": task.max_length} | (
        {"language": "en"} if task.is_speech else {}
    )
    options |= {} if task.may_end else {"min_length": task.max_length}
    return lambda inputs: model.decode(inputs, **options)


def transformers_decoder(task):
    from transformers import AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq, AutoProcessor

    model = (AutoModelForSpeechSeq2Seq if task.is_speech else AutoModelForSeq2SeqLM).from_pretrained(task.name)
    processor = AutoProcessor.from_pretrained(task.name)
    reading, options = ({"sampling_rate": task.rate}, {"language": "en"}) if task.is_speech else ({"padding": True}, {})
    options |= {} if task.may_end else {"min_new_tokens": task.max_length}

    def decode(inputs):
        for batch in batches(inputs, task.batch_size):
            given = processor(batch, return_tensors="pt", **reading)
            labels = model.generate(**given, num_beams=task.beam_size, max_new_tokens=task.max_length, **options)
            yield from processor.batch_decode(labels, skip_special_tokens=True)

    return decode


def ctranslate2_decoder(task, folder, precision):
    import ctranslate2
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(task.name)
    if task.is_speech:
        model = ctranslate2.models.Whisper(folder, compute_type=precision, intra_threads=CORES)
    else:
        model = ctranslate2.Translator(folder, compute_type=precision, inter_threads=CORES, intra_threads=1)

    def labels_of_speech(signals):
        # It leaves half of `max_length` to the prompt, and -1 stands for the labels that the model always suppresses.
        suppressed = [-1] if task.may_end else [-1, processor.tokenizer.eos_token_id]
        limits = {"max_length": 2 * task.max_length, "suppress_tokens": suppressed}
        for batch in batches(signals, task.batch_size):
            features = processor(batch, sampling_rate=task.rate, return_tensors="np")["input_features"]
            given = ctranslate2.StorageView.from_array(features), [WHISPER_START] * len(batch)
            for result in model.generate(*given, beam_size=task.beam_size, **limits):
                yield result.sequences_ids[0]

    def labels_of_texts(texts):
        pieces = [processor.convert_ids_to_tokens(labels) for labels in processor(texts)["input_ids"]]
        limits = {"max_batch_size": task.batch_size, "max_decoding_length": task.max_length}
        for result in model.translate_batch(pieces, beam_size=task.beam_size, **limits):
            yield processor.convert_tokens_to_ids(result.hypotheses[0])

    labels_of = labels_of_speech if task.is_speech else labels_of_texts
    return lambda inputs: processor.batch_decode([*labels_of(inputs)], skip_special_tokens=True)


def batches(inputs, size):
    return (inputs[start : start + size] for start in range(0, len(inputs), size))


DECODERS = {"rnnframe": rnnframe_decoder, "transformers": transformers_decoder, "ctranslate2": ctranslate2_decoder}


def main(task_file, program, *options):
    task = SimpleNamespace(**pickle.loads(Path(task_file).read_bytes()))
    inputs = [np.float32(signal) for signal in task.inputs] if task.is_speech else task.inputs
    decode = DECODERS[program](task, *options)
    list(decode(inputs[:2]))  # Tracing and other work of a first call count as loading.
    start = time.perf_counter()
    texts = [text.strip() for text in decode(inputs)]
    print(json.dumps([time.perf_counter() - start, texts]))


if __name__ == "__main__":
    main(*sys.argv[1:])
