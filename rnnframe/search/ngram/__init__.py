"""Back-off n-gram language models: the ARPA reader, the model as tensors, its scorers, and the layer `kenlm`."""
