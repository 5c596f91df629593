"""What every layer is built on: `Layer`, `Call`, `Scope`, `Param`, `StateVar` and the registry of layer classes."""
