"""From a dataset to the batches of an epoch: selection, order, chunking and padding."""
