"""The loop: `RecLayer`, its schedule, and beam search."""
