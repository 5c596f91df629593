"""Datasets, vocabularies and batching.

dataset = open_dataset({"class": "HDFDataset", "files": ["train.hdf"]}, name="train")
plan = plan_batches(dataset, Batching({"batch_size": 2000}), epoch=1, extern_data=declared)
for batch in plan.batches(start=0):
    model.forward(batch.inputs)
"""

from rnnframe.datasets import (  # noqa: F401 (they register their classes)
    arrays,
    audio_table,
    generated,
    hdf,
    language_model,
    meta,
    speech_corpora,
    subwords,
    text_pairs,
)
from rnnframe.datasets.batching import Batch, Batching, BatchPlan, plan_batches
from rnnframe.datasets.dataset import Dataset
from rnnframe.datasets.hdf_writer import HDFWriter
from rnnframe.datasets.model_files import ModelFiles
from rnnframe.datasets.opening import describe_dataset, model_files_for, open_dataset, register_dataset
from rnnframe.datasets.vocabulary import Vocabulary, open_vocabulary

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
