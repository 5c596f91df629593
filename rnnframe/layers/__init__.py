"""The layer base class and registry, and one module per family of layers. Importing a module registers its classes."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
