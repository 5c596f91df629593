"""A trained network outside the training script: step by step, in pieces, or exported."""
