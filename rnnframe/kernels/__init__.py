"""Products, scans and written-out gradients: how things are computed fast. Layers only say what to compute."""
