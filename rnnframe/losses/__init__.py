"""The loss base class and registry, and one module per family of losses. Importing a module registers its classes."""

import importlib
import pkgutil

from rnnframe.losses.base import LOSSES, Loss, register_loss_class

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["LOSSES", "Loss", "register_loss_class"]
