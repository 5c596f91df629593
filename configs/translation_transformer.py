"""English to German on Multi30k: a small Transformer with one table of subwords for both languages and the output.

    python rnn.py configs/translation_transformer.py ++corpus DIR
    python rnn.py configs/translation_transformer.py ++corpus DIR ++task search ++search_output_file test.txt

The corpus is the lower-cased, tokenised text of task 1 in github.com/multi30k/dataset, with the test set of 2016.
`++train_files` and the like name files in pairs, with {} for the language. language_model.py explains `++lm`.
"""

import runpy
from pathlib import Path

from rnnframe import blocks

model = "work/translation/model"
corpus = "data/multi30k"
train_files, dev_files, search_files = (f"{corpus}/{part}.{{}}.gz" for part in ("train", "dev", "test"))
lm, lm_scale = "", 0.05


def pairs(files, **options):
    sides = {"source_file": files.format("en"), "target_file": files.format("de")}
    subwords = {"source": {"units": "subwords", "size": 4000}, "shared_vocabulary": True}
    return {"class": "TextPairsDataset", **sides, **subwords, **options}


train, dev, search_data = pairs(train_files, seq_ordering="laplace:.1000"), pairs(dev_files), pairs(search_files)

width, dropout = 192, 0.15
shared = {"width": width, "heads": 4, "hidden": 512, "embedding": blocks.Embedding(width)}
shared |= {"dropout": dropout, "attention_dropout": 0.0}
memory = blocks.TransformerEncoder(layers=3, **shared)(blocks.Placeholder())
decoder = blocks.TransformerDecoder(layers=2, tie_embeddings=True, beam_size=5, **shared)
network = blocks.net_dict(output=decoder(memory, blocks.Placeholder(name="data:classes")))

if Path(f"{lm}.index").is_file():  # A checkpoint has no net dict, so its layers are fused into this one.
    layers = runpy.run_path(Path(__file__).with_name("language_model.py"))["layers"]("data", target="classes")
    step = network["output"]["unit"]
    step["lm"] = {"class": "subnetwork", "from": "prev:output", "subnetwork": layers, "load_on_init": lm}
    fused = f"safe_log(source(0)) + {lm_scale} * safe_log(source(1))"
    step["fused"] = {"class": "eval", "from": ["probabilities", "lm"], "eval": fused}
    step["output"] |= {"from": "fused", "input_type": "log_prob"}
elif lm:
    search_options = {"lm": lm, "lm_scale": lm_scale}

behavior_version = 21
batch_size = 1800
optimizer = {"class": "adamw", "beta2": 0.98, "weight_decay": 0.1}
gradient_clip_global_norm = 5.0
learning_rate = 0.003
learning_rate_warmup_steps = 400
learning_rate_step_decay = "linear"
num_epochs = 16
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
search_merge_subwords = True
