"""Arithmetic, reductions, running sums and random draws."""
