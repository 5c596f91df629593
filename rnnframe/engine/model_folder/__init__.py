"""A trained model as a folder that can be handed on, and the description of a model that such a folder stores."""
