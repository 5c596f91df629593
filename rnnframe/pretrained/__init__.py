"""Imports published models in Hugging Face's format as plain net dicts. No code of a repository is ever run."""

from rnnframe.pretrained.families import open_pretrained
from rnnframe.pretrained.repository import names_repository

__all__ = ["names_repository", "open_pretrained"]
