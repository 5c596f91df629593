"""Beam search: the beam, the layers that extend it, the search options and their scorers."""
