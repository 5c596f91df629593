"""Measures of how close hypotheses come to their references. They need neither the engine nor TensorFlow."""
