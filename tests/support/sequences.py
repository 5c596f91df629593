"""Giving `Model` plain lists of sequences, for tests against NumPy."""

import numpy as np

from rnnframe import Model


def padded(sequences, size=None, fill=np.nan):
    """Labels are padded with 0."""
    sequences = [np.asarray(sequence) for sequence in sequences]
    lengths, dtype = np.array([len(sequence) for sequence in sequences]), max(sequences, key=len).dtype
    shape = (len(sequences), size or max(lengths.max(), 1), *sequences[0].shape[1:])
    values = np.full(shape, fill if dtype.kind in "fc" else 0, dtype)
    for row, sequence in enumerate(sequences):
        values[row, : len(sequence)] = sequence
    return values, lengths


def normal(lengths, *shape, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(length, *shape)).astype(np.float32) for length in lengths]


def model_for(network, sequences, params=None, classes=None, **settings):
    """An eager model whose "data" is like the sequences, and whose target has so many `classes`."""
    first = sequences[0]
    extern_data = {"data": {"shape": (None, *first.shape[1:]), "dtype": first.dtype.name}}
    extern_data |= {"classes": {"dim": classes, "sparse": True}} if classes else {}
    return Model(network, extern_data, params, **{"eager": True, **settings})


def unpadded(result):
    return [values[:length] for values, length in zip(result.values, result.lengths, strict=True)]


def outputs_of(model, sequences, **padding):
    return unpadded(model.forward({"data": padded(sequences, **padding)})["output"])


def assert_each(found, expected, tolerance=1e-4):
    for one, wanted in zip(found, expected, strict=True):
        assert one.shape == np.shape(wanted)
        np.testing.assert_allclose(one, wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


def log_softmax(logits):
    logits = np.asarray(logits, np.float64)
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


def numeric_gradient(function, at, step=1e-4):
    at = np.asarray(at, np.float64)
    moves = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(function(at + move) - function(at - move)) / (2 * step) for move in moves], at.shape)
