"""Layers that move, cut, join or index values without computing new ones."""
