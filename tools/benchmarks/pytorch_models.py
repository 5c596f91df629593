"""The architectures of models.py in PyTorch, under the same names. Each gives the summed loss of a padded batch."""

import torch
from torch import nn
from torch.nn import functional


def mask_of(lengths):
    return torch.arange(int(lengths.max())).unsqueeze(0) < lengths.unsqueeze(1)


class Blstm(nn.Module):
    """Padded batches are faster than packed ones on a CPU, as only they get oneDNN's fused kernel."""

    def __init__(self, inputs, width):
        super().__init__()
        self.left, self.right = (nn.LSTM(inputs, width, batch_first=True) for _ in range(2))

    def forward(self, frames, lengths):
        rows, times = torch.arange(len(frames)).unsqueeze(1), torch.arange(frames.shape[1])
        mirrored = torch.where(mask_of(lengths), lengths.unsqueeze(1) - 1 - times, times)
        rightwards, _ = self.left(frames)
        leftwards, _ = self.right(frames[rows, mirrored])
        return torch.cat([rightwards, leftwards[rows, mirrored]], -1)


class EncoderDecoder(nn.Module):
    """A subclass's `decoded` gives a frame for each target label. Only real frames reach the output layer."""

    def __init__(self, source_dim, target_dim, embedding_width, width):
        super().__init__()
        self.embedding = nn.Embedding(source_dim, embedding_width)
        self.label = nn.Embedding(target_dim, embedding_width)
        self.logits = nn.Linear(width, target_dim)

    def forward(self, sources, source_lengths, targets, target_lengths):
        labels, is_real = self.label(targets[:, :-1]), mask_of(target_lengths)
        before = torch.cat([labels.new_zeros(len(labels), 1, labels.shape[2]), labels], 1)
        frames = self.decoded(self.embedding(sources), source_lengths, before)[is_real]
        return functional.cross_entropy(self.logits(self.readout(frames)), targets[is_real], reduction="sum")


class Attention(EncoderDecoder):
    def __init__(self, source_dim, target_dim, width):
        super().__init__(source_dim, target_dim, width // 2, width)
        self.encoder, self.keys = Blstm(width // 2, width), nn.Linear(2 * width, width)
        self.state = nn.LSTMCell(width // 2 + 2 * width, width)
        self.query, self.energy = nn.Linear(width, width, bias=False), nn.Linear(width, 1, bias=False)
        self.readout = nn.Sequential(nn.Linear(3 * width, width), nn.Tanh())

    def decoded(self, embedded, lengths, before):
        encoder = self.encoder(embedded, lengths)
        keys, is_padding = self.keys(encoder), ~mask_of(lengths)
        context, state = encoder.new_zeros(len(encoder), encoder.shape[2]), None
        outputs, contexts = [], []
        for label in before.unbind(1):
            output, _ = state = self.state(torch.cat([label, context], -1), state)
            energies = self.energy((keys + self.query(output).unsqueeze(1)).tanh()).squeeze(-1)
            weights = energies.masked_fill(is_padding, -torch.inf).softmax(-1)
            context = torch.bmm(weights.unsqueeze(1), encoder).squeeze(1)
            outputs.append(output)
            contexts.append(context)
        return torch.cat([torch.stack(outputs, 1), torch.stack(contexts, 1)], -1)


class Transformer(EncoderDecoder):
    def __init__(self, source_dim, target_dim, width, heads, depth):
        super().__init__(source_dim, target_dim, width, width)
        options = {"dim_feedforward": 4 * width, "dropout": 0.0, "batch_first": True, "norm_first": True}
        self.encoder = nn.ModuleList(nn.TransformerEncoderLayer(width, heads, **options) for _ in range(depth))
        self.decoder = nn.ModuleList(nn.TransformerDecoderLayer(width, heads, **options) for _ in range(depth))
        self.encoder_norm, self.readout = nn.LayerNorm(width), nn.LayerNorm(width)
        self.rates = torch.logspace(0, -4, width // 2)

    def placed(self, frames):
        angles = torch.outer(torch.arange(frames.shape[1]), self.rates)
        return frames + torch.cat([angles.sin(), angles.cos()], -1)

    def decoded(self, embedded, lengths, before):
        source, target, is_padding = self.placed(embedded), self.placed(before), ~mask_of(lengths)
        for layer in self.encoder:
            source = layer(source, src_key_padding_mask=is_padding)
        source = self.encoder_norm(source)
        is_future = torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).triu(1)
        for layer in self.decoder:
            target = layer(target, source, is_future, memory_key_padding_mask=is_padding, tgt_is_causal=True)
        return target


class Ctc(nn.Module):
    def __init__(self, source_dim, target_dim, width, depth):
        super().__init__()
        self.layers = nn.ModuleList(Blstm(2 * width if n else source_dim, width) for n in range(depth))
        self.logits, self.blank = nn.Linear(2 * width, target_dim + 1), target_dim

    def forward(self, frames, lengths, targets, target_lengths):
        for layer in self.layers:
            frames = layer(frames, lengths)
        by_time = self.logits(frames.transpose(0, 1)).log_softmax(-1)
        return functional.ctc_loss(by_time, targets, lengths, target_lengths, self.blank, reduction="sum")


ARCHITECTURES = {"attention": Attention, "transformer": Transformer, "ctc": Ctc}
