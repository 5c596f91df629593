"""Generous bounds. Input beyond them is a mistake, and is refused before it eats time or memory."""

MAX_LAYERS = 100_000
MAX_NESTING = 50
MAX_BEAM_SIZE = 10_000
MAX_SEQUENCE_LENGTH = 100_000_000
MAX_SEARCH_STEPS = 1_000_000
