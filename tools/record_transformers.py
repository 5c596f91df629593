"""Records what Transformers gives for tiny models with seeded weights, as tests/fixtures/transformers/NAME.json.

Run it from the project's root, in an environment that has Transformers, PyTorch and SentencePiece:
python tools/record_transformers.py [NAME ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import safetensors.numpy
import torch
import transformers as hf

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from tests.support.published_models import LENGTHS, LETTERS, RECORDED, WHISPER_LABELS, WORDS, recording, write_folder

INPUTS = ["a b c d e f g h i j k", "t", "d d q r"]
TARGETS = ["k j", "a b c d e f g h i j k l", ""]
LABELS = {"vocab_size": len(WORDS), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
T5 = {
    "d_model": 8,
    "d_kv": 3,
    "d_ff": 6,
    "num_heads": 2,
    "num_layers": 2,
    "num_decoder_layers": 1,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 9,
    "decoder_start_token_id": 1,
}
BART = {
    "d_model": 8,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "encoder_ffn_dim": 6,
    "decoder_ffn_dim": 10,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 4,
    "max_position_embeddings": 20,
}
MARIAN = {
    **BART,
    "scale_embedding": True,
    "activation_function": "swish",
    "decoder_start_token_id": 1,
    "forced_eos_token_id": 2,
}
LLAMA = {"hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 6}
SCALED = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "original_max_position_embeddings": 40}
TAG = {label.strip("<|>"): number for number, label in enumerate(WHISPER_LABELS)}
WHISPER = {
    **{key: value for key, value in BART.items() if key != "max_position_embeddings"},
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), TAG["endoftext"]),
    "vocab_size": len(WHISPER_LABELS),
    "decoder_start_token_id": TAG["startoftranscript"],
    "encoder_layers": 1,
    "num_mel_bins": 12,
    "max_source_positions": 50,
    "max_target_positions": 24,
    "begin_suppress_tokens": None,
}
WHISPER_GENERATION = {
    "max_new_tokens": 9,
    "suppress_tokens": [0, 1, 2, 3, *range(TAG["startoftranscript"], TAG["notimestamps"])],
    "begin_suppress_tokens": [4, TAG["endoftext"]],
    "no_timestamps_token_id": TAG["notimestamps"],
    "prev_sot_token_id": TAG["startofprev"],
    "max_initial_timestamp_index": 5,
    "_from_model_config": False,
}
MULTILINGUAL = {
    "is_multilingual": True,
    "lang_to_id": {f"<|{code}|>": TAG[code] for code in ("en", "de", "fr")},
    "task_to_id": {task: TAG[task] for task in ("translate", "transcribe")},
    "forced_decoder_ids": [[1, None], [2, TAG["transcribe"]]],
}
WAV2VEC2 = {
    "vocab_size": len(LETTERS),
    "pad_token_id": 0,
    "hidden_size": 8,
    "intermediate_size": 6,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "conv_dim": [4, 6],
    "conv_kernel": [10, 8],
    "conv_stride": [8, 7],
    "num_conv_pos_embeddings": 6,
    "num_conv_pos_embedding_groups": 2,
}
STABLE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True, "num_conv_pos_embeddings": 5}
BEAM = {"num_beams": 3, "max_length": 9}
CASES = {
    "t5": ("t5", T5, BEAM),
    "flan_t5": ("t5", {**T5, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}, {"max_length": 9}),
    "bart": (
        "bart",
        BART,
        {**BEAM, "min_length": 4, "no_repeat_ngram_size": 2, "length_penalty": 2.0, "forced_bos_token_id": 0},
    ),
    "marian": ("marian", MARIAN, {**BEAM, "bad_words_ids": [[1]]}),
    "marian_separate": ("marian", {**MARIAN, "share_encoder_decoder_embeddings": False}, {"max_length": 9}),
    "gpt2": ("gpt2", {"n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 20}, {"max_new_tokens": 8}),
    "llama": ("llama", {**LLAMA, "num_key_value_heads": 2}, {"num_beams": 3, "max_new_tokens": 8}),
    "llama3": (
        "llama",
        {
            **LLAMA,
            "num_key_value_heads": 1,
            "tie_word_embeddings": True,
            "attention_bias": True,
            "rope_parameters": {**SCALED, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        },
        {"max_new_tokens": 8, "eos_token_id": [2, 21]},
    ),
    "whisper": ("whisper", WHISPER, WHISPER_GENERATION | MULTILINGUAL),
    "whisper_english": ("whisper", {**WHISPER, "num_mel_bins": 7}, WHISPER_GENERATION | {"is_multilingual": False}),
    "wav2vec2": ("wav2vec2", WAV2VEC2, {}),
    "wav2vec2_stable": ("wav2vec2", WAV2VEC2 | STABLE, {}),
}
WHISPER_SEARCHES = {
    "whisper": [
        {},
        {"language": "de", "translate": True, "beam_size": 3},
        {"language": "fr", "timestamps": True},
        {"language": "en", "prompt": "a b c"},
    ],
    "whisper_english": [{}, {"timestamps": True, "beam_size": 2}],
}


def described(folder, kind, options, generation):
    """The files and the weights' shapes that Transformers writes for a model."""
    config = hf.AutoConfig.for_model(kind, **LABELS | options)
    model = model_class(config).from_config(config)
    for key, value in generation.items():
        setattr(model.generation_config, key, value)
    model.save_pretrained(folder)
    shapes = {name: x.shape for name, x in safetensors.numpy.load_file(folder / "model.safetensors").items()}
    shapes = {name: x for name, x in shapes.items() if not (kind == "marian" and "embed_positions" in name)}
    if options.get("tie_word_embeddings") is False:
        shapes["lm_head.weight"] = (config.vocab_size, config.hidden_size)
    files = {file.name: json.loads(file.read_text()) for file in folder.glob("*config.json")}
    return {"files": files, "shapes": shapes}


def model_class(config):
    if config.model_type in ("whisper", "wav2vec2"):
        return hf.AutoModelForSpeechSeq2Seq if config.is_encoder_decoder else hf.AutoModelForCTC
    return hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM


def text_results(folder):
    config = hf.AutoConfig.from_pretrained(folder)
    model = model_class(config).from_pretrained(folder).eval()
    is_marian = config.model_type == "marian"
    tokenizer = (hf.MarianTokenizer if is_marian else hf.PreTrainedTokenizerFast).from_pretrained(folder)
    for text, target in zip(INPUTS, TARGETS, strict=True):
        ids = tokenizer(text, return_tensors="pt").input_ids
        found = model.generate(ids, attention_mask=torch.ones_like(ids))[0]
        if config.is_encoder_decoder:
            labels = tokenizer(text_target=target, return_tensors="pt").input_ids
            logits, found = model(ids, labels=labels).logits, found[1:]
        else:
            labels = torch.tensor([[*tokenizer(target, add_special_tokens=False).input_ids, 2]])
            logits, found = model(torch.cat([ids, labels], 1)).logits[:, ids.shape[1] - 1 : -1], found[ids.shape[1] :]
        score = float(logits.log_softmax(2).gather(2, labels[..., None]).sum())
        yield {"input": text, "labels": found.tolist(), "target": target, "score": round(score, 5)}


def whisper_results(folder, searches):
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(folder).eval()
    extractor = hf.WhisperFeatureExtractor(model.config.num_mel_bins, chunk_length=1)
    features = [extractor(recording(n), sampling_rate=16000, return_tensors="pt").input_features for n in LENGTHS]
    for options in searches:
        given = {"num_beams": options.get("beam_size", 1), "return_timestamps": options.get("timestamps", False)}
        if "language" in options:
            given |= {"language": options["language"], "task": "translate" if "translate" in options else "transcribe"}
        if "prompt" in options:
            given["prompt_ids"] = torch.tensor([TAG[x] for x in ("startofprev", *options["prompt"].split())])
        result = {"options": options, "start": [], "labels": [], "scores": []}
        for frames in features:
            found = model.generate(frames, force_unique_generate_call=True, **given)[0].tolist()
            end = found.index(TAG["startoftranscript"]) + 1 + 2 * model.generation_config.is_multilingual
            end += not given["return_timestamps"]
            labels = [label for label in found[end:] if label != TAG["endoftext"]]
            ids = torch.tensor([[*found[:end], *labels, TAG["endoftext"]]])
            log_probs = model(frames, decoder_input_ids=ids[:, :-1]).logits.log_softmax(2).gather(2, ids[:, 1:, None])
            result["start"].append(found[:end])
            result["labels"].append(labels)
            result["scores"].append(round(float(log_probs[0, end - 1 :].sum()), 5))
        yield result


def ctc_results(folder):
    model, extractor = hf.AutoModelForCTC.from_pretrained(folder).eval(), hf.Wav2Vec2FeatureExtractor()
    tokenizer = hf.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    for length, target in zip(LENGTHS, ["AB BA CEED", "D", "A B"], strict=True):
        samples = extractor(recording(length), sampling_rate=16000, return_tensors="pt").input_values
        output = model(samples, labels=tokenizer(target, return_tensors="pt").input_ids)
        text = tokenizer.decode(output.logits[0].argmax(1))
        yield {"length": length, "text": text, "target": target, "score": round(-float(output.loss), 5)}


def results(name, folder):
    if name in WHISPER_SEARCHES:
        return whisper_results(folder, WHISPER_SEARCHES[name])
    return ctc_results(folder) if CASES[name][0] == "wav2vec2" else text_results(folder)


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            case = described(Path(scratch, "first"), *CASES[name])
            case["results"] = list(results(name, write_folder(Path(scratch, "seeded"), case)))
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in case.items())
        (RECORDED / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")
