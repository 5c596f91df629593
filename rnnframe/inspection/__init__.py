"""The commands that show networks, datasets and runs, and the generators of the reference pages."""
