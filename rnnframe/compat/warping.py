"""Warping a spectrogram at random, as some configs do to augment it."""
