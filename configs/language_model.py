"""An LSTM language model on the German side of Multi30k; translation_transformer.py says where to get it.

    python rnn.py configs/language_model.py ++corpus DIR
    python rnn.py configs/language_model.py ++corpus DIR ++task eval ++dev_file DIR/test.de.gz
    rnnframe export configs/language_model.py my-lm --model && echo "Ein Mann" | rnnframe decode my-lm

The score that ends in ":exp" is the perplexity per subword. For shallow fusion, train on the translation model's
subwords, with `++subwords work/translation/model.shared.subwords.model`, and give its search a checkpoint or
a model folder:

    python rnn.py configs/translation_transformer.py ++corpus DIR ++task search ++lm work/lm/model.006
"""

from sentencepiece import SentencePieceProcessor

model = "work/lm/model"
corpus = "data/multi30k"
train_file, dev_file = f"{corpus}/train.de.gz", f"{corpus}/dev.de.gz"
subwords = ""

vocabulary = {"model_file": subwords, "add_eos": True} if subwords else {"units": "subwords", "size": 4000}
text = {"class": "LmDataset", "orth_vocab": vocabulary, "add_delayed_seq_data": True}
train = {**text, "corpus_file": train_file, "seq_ordering": "laplace:.500"}
dev = {**text, "corpus_file": dev_file}


def layers(previous, **output):
    """From the labels so far to the next one's probabilities. The output shares the embedding's matrix."""
    dropout = {"dropout": 0.2, "dropout_noise_shape": {"*": None}}
    embedding = {"n_out": 128, "with_bias": False, "forward_weights_init": "random_normal(stddev=0.1)"}
    tied = {"use_transposed_weights": True, "reuse_params": {"map": {"W": {"reuse_layer": "embedded"}, "b": None}}}
    return {
        "embedded": {"class": "linear", "from": previous, **embedding},
        "state": {"class": "rec", "unit": "lstm", "from": "embedded", "n_out": 320, **dropout},
        "readout": {"class": "linear", "from": "state", "n_out": 128, **dropout},
        "output": {"class": "softmax", "from": "readout", **tied, **output},
    }


network = layers("data:delayed", target="data", loss="ce")

# `rnnframe decode` continues a text with this loop, which runs the same weights one label at a time.
end = SentencePieceProcessor(model_file=subwords).eos_id() if subwords else 0
step = {name: {**x, "reuse_params": f"base:{name}"} for name, x in layers("prev:output", target="data").items()}
step["probs"] = step.pop("output")
step["output"] = {"class": "choice", "from": "probs", "target": "data", "beam_size": 1, "initial_output": end}
step["end"] = {"class": "compare", "from": "output", "value": end}
network["continued"] = {"class": "rec", "from": [], "unit": step, "target": "data", "max_seq_len": 100}
search_output_layer = "continued"

behavior_version = 21
batch_size = 1200
optimizer = {"class": "adamw", "beta2": 0.98, "weight_decay": 0.1}
gradient_clip_global_norm = 5.0
learning_rate = 0.006
learning_rate_warmup_steps = 100
learning_rate_step_decay = "linear"
num_epochs = 6
calculate_exp_loss = True
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
