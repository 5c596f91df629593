"""Linear, convolutional, normalising and recurrent layers."""
