"""What the peers' scripts share. They run in a Python without rnnframe."""

import os

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def read_corpus(dataset):
    """The input and the target of each sequence of a config's `HDFDataset`, by tag."""
    import h5py

    with h5py.File(dataset["files"][0]) as file:
        inputs, targets = file["inputs"][:], file["targets/data/classes"][:]
        lengths, tags = file["seqLengths"][:], file["seqTags"].asstr()[:]
    spans = zip(tags, lengths.cumsum(0) - lengths, lengths.cumsum(0), strict=True)
    return {tag: (inputs[start[0] : end[0]], targets[start[1] : end[1]]) for tag, start, end in spans}
