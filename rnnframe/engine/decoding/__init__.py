"""Searching with a trained network, as the tasks, validation and `Model` all do."""
