"""Dims, `Data`, and the aligning and masking that every layer shares."""

from rnnframe.tensor.data import Data
from rnnframe.tensor.dim import BATCH, Dim

__all__ = ["BATCH", "Data", "Dim"]
