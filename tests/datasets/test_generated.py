import numpy as np

from rnnframe.datasets import Batching, open_dataset, plan_batches


def test_12ax_answers_follow_the_rule():
    dataset = open_dataset({"class": "Task12AXDataset", "num_seqs": 20})
    answers = []
    for sequence in map(dataset.sequence, range(20)):
        shown = "".join("123ABCXYZ"[symbol] for symbol in sequence["data"].argmax(1))
        for end, answer in enumerate(sequence["classes"], 1):
            digit = next(symbol for symbol in reversed(shown[:end]) if symbol.isdigit())
            assert answer == (digit + shown[:end][-2:] in ("1AX", "2BY"))
            answers.append(answer)
    assert 0.05 < np.mean(answers) < 0.5


def test_copies_are_new_and_longer_in_later_epochs_unless_the_seed_is_fixed():
    def batch(epoch, **options):
        dataset = open_dataset({"class": "CopyTaskDataset", "num_seqs": 50, "nsymbols": 5, "maxlen": 3, **options})
        planned = plan_batches(dataset, Batching(), epoch=epoch)
        inputs = planned[0].inputs
        np.testing.assert_equal(inputs["data"], inputs["classes"])
        np.testing.assert_equal(planned.lengths("data"), inputs["data"][1])
        return inputs["data"][0].tolist()

    assert batch(1) == batch(1) != batch(2)
    assert batch(1, fixed_random_seed=7) == batch(2, fixed_random_seed=7)
    assert len(batch(3, maxlen_epoch_factor=1)[0]) == 6


def test_dummy_dataset_is_returnns():
    sequence = open_dataset({"class": "DummyDataset", "input_dim": 3, "output_dim": 4, "num_seqs": 3}).sequence(1)
    np.testing.assert_allclose(sequence["data"], [[-0.4, -0.3, -0.2], [-0.1, 0, 0.1]], atol=1e-7)
    assert sequence["classes"].tolist() == [3, 0]
