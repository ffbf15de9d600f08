"""The engines that translate. `config/registry.py` lists them. Each imports its heavy library only when it starts."""

from importlib.util import find_spec

from kletter_hpc.config.engine import EngineConfig
from kletter_hpc.engines.base import Engine, EngineError, EngineSetup


def require_installed(config: EngineConfig) -> None:
    if config.extra and find_spec(config.extra[0]) is None:
        raise EngineError(
            f"the engine '{config.kind}' is not installed here: pip install '.[{config.extra[1]}]' in the checkout"
        )


def check_engine(config: EngineConfig, setup: EngineSetup, thorough: bool) -> list[str]:
    """Raise an error if the engine cannot run in this environment, and return any warnings."""
    require_installed(config)
    return config.check(setup, thorough)


def start_engine(config: EngineConfig, setup: EngineSetup) -> Engine:
    """Start an engine. Call this inside the event loop that will use it."""
    require_installed(config)
    return config.start(setup)
