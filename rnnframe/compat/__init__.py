"""What config files written for RETURNN expect to find: the `config` object and old names."""

from rnnframe.compat.config_file import Config, load_config, parse_overrides

__all__ = ["Config", "load_config", "parse_overrides"]
