"""Trains the model of models.py in PyTorch, with that config's batches, optimizer, dev set and checkpoints."""

import argparse
import random
import runpy

import torch
from peer_basics import read_corpus
from pytorch_models import ARCHITECTURES


def tensors_of(dataset):
    pairs = ([torch.from_numpy(side) for side in pair] for pair in read_corpus(dataset).values())
    return [[side if side.is_floating_point() else side.long() for side in pair] for pair in pairs]


def sorted_in_bins(pairs, bin_size):
    """The order `laplace`: shuffled into bins, in which the lengths rise and fall by turns."""
    shuffled, bins = random.sample(pairs, len(pairs)), max(len(pairs) // bin_size, 2)
    for number in range(bins):
        yield from sorted(shuffled[number::bins], key=lambda pair: len(pair[0]), reverse=number % 2 == 1)


def batches(pairs, size):
    for start in range(0, len(pairs), size):
        sources, targets = zip(*pairs[start : start + size], strict=True)
        yield *padded(sources), *padded(targets)


def padded(sequences):
    return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True), torch.tensor([*map(len, sequences)])


def main(config, prefix):
    random.seed(1)
    torch.manual_seed(1)
    torch.set_flush_denormal(True)  # As TensorFlow does.
    dims = config["source_kind"]["dim"], config["target_kind"]["dim"]
    model = ARCHITECTURES[config["architecture"].__name__](*dims, **config["sizes"])
    adam = torch.optim.Adam(model.parameters(), lr=config["learning_rate"], fused=True)
    train, dev = tensors_of(config["train"]), tensors_of(config["dev"])
    print(f"training {sum(param.numel() for param in model.parameters()):,} parameters")
    for epoch in range(1, config["num_epochs"] + 1):
        model.train()
        for batch in batches([*sorted_in_bins(train, config["SORTED_TOGETHER"])], config["max_seqs"]):
            model(*batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), config["gradient_clip_global_norm"], foreach=True)
            adam.step()
            adam.zero_grad()
        model.eval()
        with torch.inference_mode():
            loss = sum(model(*batch).item() for batch in batches(dev, config["max_seqs"]))
        print(f"epoch {epoch}: dev_score {loss / sum(len(target) for _, target in dev):.4f}")
        torch.save(model.state_dict(), f"{prefix}.{epoch:03}.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, prefix_chars="+")
    parser.add_argument("config")
    parser.add_argument("++model", required=True, help="the start of the checkpoints' names")
    arguments = parser.parse_args()
    main(runpy.run_path(arguments.config), arguments.model)
