"""Layers for audio signals and spectra."""
