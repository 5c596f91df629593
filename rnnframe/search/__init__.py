"""Beam search: the beam, the layers that extend it, and the limit on its steps."""
