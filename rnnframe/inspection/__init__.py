"""The logic of the scripts in `tools/`."""
