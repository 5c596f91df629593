"""State that a loop carries, and recurrent units such as the LSTM."""

from rnnframe.cells import elman, gru, highway, layer_norm_lstm, lstm  # noqa: F401  (they register their units)
from rnnframe.cells.base import CELLS, Cell, register_cell_class

__all__ = ["CELLS", "Cell", "register_cell_class"]
