"""Datasets, vocabularies and batching.

dataset = open_dataset({"class": "HDFDataset", "files": ["train.hdf"]}, name="train")
plan = plan_batches(dataset, Batching({"batch_size": 2000}), epoch=1, extern_data=declared)
for batch in plan.batches(start=0):
    model.forward(batch.inputs)
"""

from rnnframe.datasets import arrays, generated, hdf, meta, mixed  # noqa: F401  (importing a module registers its classes)
from rnnframe.datasets.audio import audio_table, kaldi, lhotse, nemo, speech_corpora  # noqa: F401
from rnnframe.datasets.batching.batches import Batch, Batching, BatchPlan, plan_batches
from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.io.hdf_writer import HDFWriter
from rnnframe.datasets.model_files import ModelFiles
from rnnframe.datasets.registry import describe_dataset, model_files_for, open_dataset, register_dataset
from rnnframe.datasets.text import language_model, text_pairs  # noqa: F401
from rnnframe.datasets.vocabularies import byte_pairs, delimited_characters, numbered_pieces, whisper_tokenizer  # noqa: F401
from rnnframe.datasets.vocabularies.vocabulary import Vocabulary, open_vocabulary

__all__ = [
    "Batch",
    "BatchPlan",
    "Batching",
    "Dataset",
    "HDFWriter",
    "ModelFiles",
    "Vocabulary",
    "describe_dataset",
    "model_files_for",
    "open_dataset",
    "open_vocabulary",
    "plan_batches",
    "register_dataset",
]
