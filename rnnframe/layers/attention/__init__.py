"""Attention over another sequence, self-attention and positional encodings."""
