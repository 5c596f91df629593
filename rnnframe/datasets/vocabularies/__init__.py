"""Vocabularies, which turn text into labels and back."""
