"""`Model`: a network with its weights, for use from Python."""

from rnnframe.model.model import Model
from rnnframe.model.running import Gradients, Inputs

__all__ = ["Gradients", "Inputs", "Model"]
