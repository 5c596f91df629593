"""The devices and workers of a run, and how TensorFlow is started on them."""
