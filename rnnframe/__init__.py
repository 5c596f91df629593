"""Sequence models for speech and language, written as a dict of layers."""
