"""Datasets of speech, and their features."""
