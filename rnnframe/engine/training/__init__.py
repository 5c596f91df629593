"""The training loop, with its steps, optimizers and schedules."""
