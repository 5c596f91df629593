"""The helpers that configs import, against NumPy."""

import gzip
import itertools

import numpy as np
import pytest
import tensorflow as tf

from rnnframe.compat import functions, transducer, utilities, warping
from tests.support.running import assert_close

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("where_bc", (X[:, :1, :1] > 0, X, 0), np.where(X[:, :1, :1] > 0, X, 0)),
        ("safe_log", (np.float32([0, 2]),), np.log([1e-20, 2])),
        ("safe_exp", (np.float32([1, 99]),), np.array([np.e, 1e20])),
        ("dot", (X, X[0].T), X @ X[0].T),
        ("dot", (X, X[0], True), X @ X[0].T),
        ("tile_transposed", (X, 0, 2), X[[0, 0, 1, 1]]),
        ("expand_dims_unbroadcast", (X, 1, 2), np.stack([X, X], 1)),
        ("nd_indices", (np.array([[5, 6], [7, 8]]),), [[[0, 5], [0, 6]], [[1, 7], [1, 8]]]),
        ("matrix_triangular", ((3, 3), "float32", True), np.tri(3)),
        ("flatten_with_seq_len_mask", (X, [1, 2]), np.concatenate([X[0, :1], X[1, :2]])),
        ("flatten_with_seq_len_mask", (X.swapaxes(0, 1), [1, 2], 1, 0), np.concatenate([X[0, :1], X[1, :2]])),
        ("filter_ended_scores", (X[:, 0], np.array([True, False])), np.stack([[0, *[-1e30] * 3], X[1, 0]])),
    ],
)
def test_a_function_on_tensors(name, arguments, expected):
    tensors = [tf.constant(x) if isinstance(x, np.ndarray) else x for x in arguments]
    found = getattr(functions, name)(*tensors).numpy()
    assert found.shape == np.shape(expected)
    assert_close(found, expected)


def test_sampled_logits_give_tensorflows_sampled_softmax():
    weights, biases, inputs, labels = X[0], X[1, :, 0], X[1, :2], np.array([[2], [0]])
    sampled = np.array([0, 1]), np.float32([[0.2], [0.5]]), np.float32([0.5, 0.3])
    logits, targets = functions.compute_sampled_logits(
        weights, biases, labels, inputs, sampled, remove_accidental_hits=True
    )
    expected = tf.nn.sampled_softmax_loss(weights, biases, labels, inputs, 2, 3, sampled_values=sampled)
    assert_close(tf.nn.softmax_cross_entropy_with_logits(targets, logits), expected)


def test_the_transducer_loss_sums_over_all_alignments():
    log_probs, labels = tf.nn.log_softmax(X[None]).numpy(), [3, 1]

    def path(emits):
        frames = [step - sum(emit < step for emit in emits) for step in range(4)]
        return sum(log_probs[0, t, s - t, labels[s - t] if s in emits else 0] for s, t in enumerate(frames))

    expected = -np.logaddexp.reduce([path(emits) for emits in itertools.combinations(range(3), 2)])
    given = map(tf.constant, (log_probs, [labels], [2], [2]))
    assert_close(transducer.rnnt_loss(*given), [expected])


@pytest.mark.parametrize(("consume", "lengths"), [(False, [7, 4]), (True, [5, 3])])
def test_a_linear_alignment_holds_each_label_once(consume, lengths):
    given = map(tf.constant, ([5, 3], [[1, 2], [3, 0]], [2, 1]))
    alignment, found = transducer.get_rnnt_linear_aligned_output(*given, 9, targets_consume_time=consume)
    assert found.numpy().tolist() == lengths
    rows = [row[:length] for row, length in zip(alignment.numpy(), lengths, strict=True)]
    assert [row[row != 9].tolist() for row in rows] == [[1, 2], [3]]


def test_warping_by_half_a_frame_averages_neighbours():
    flow = warping.create_random_warp_flow_2d(X.shape, std=(0.0, 0.0)) + tf.constant([0.5, 0.0])
    assert_close(warping.dense_image_warp(X[..., None], flow)[..., 0], (X + X[:, [0, 0, 1]]) / 2)


def test_a_lexicon_gives_each_spellings_pronunciations(tmp_path):
    lemma = "<lemma><orth> read </orth><orth>reed</orth><phon score='0.5'>r iy d</phon></lemma>"
    (tmp_path / "lexicon.xml.gz").write_bytes(gzip.compress(f"<lexicon>{lemma}</lexicon>".encode()))
    lemmas = utilities.Lexicon(str(tmp_path / "lexicon.xml.gz")).lemmas
    assert lemmas["read"]["phons"] == lemmas["reed"]["phons"] == [{"phon": "r iy d", "score": 0.5}]
