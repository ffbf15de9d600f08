"""The typed and validated configuration of a run. Each field's docstring is its entry in the reference."""

from kletter_hpc.config.load import load_config
from kletter_hpc.config.schema import Config

__all__ = ["Config", "load_config"]
