"""Runs a config's task: training, scoring, forwarding and search, with their checkpoints and schedules."""
