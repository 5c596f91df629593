"""The settings of a config, and the networks that it describes."""
