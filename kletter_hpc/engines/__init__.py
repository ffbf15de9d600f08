"""The engines that translate. Each imports its heavy library only when it is started."""

from importlib.util import find_spec

from kletter_hpc.engines.base import Engine, EngineError
from kletter_hpc.stages.run import Frozen

_EXTRAS = {"vllm": "vllm", "ctranslate2": "cpu"}


def require_installed(kind: str) -> None:
    if kind in _EXTRAS and find_spec(kind) is None:
        raise EngineError(
            f"the engine '{kind}' is not installed here: pip install '.[{_EXTRAS[kind]}]' in the checkout"
        )


def check_engine(frozen: Frozen, thorough: bool) -> list[str]:
    kind = frozen.config.engine.kind
    require_installed(kind)
    if thorough and kind == "ctranslate2":
        from kletter_hpc.engines.convert import converted

        converted(frozen.models["engine.model"])
    if kind == "vllm":
        from kletter_hpc.engines.vllm import configure, kernel_warnings

        if thorough:
            configure(frozen)
        return kernel_warnings()
    return []


def start_engine(frozen: Frozen) -> Engine:
    """Call it inside the event loop that will use the engine."""
    kind = frozen.config.engine.kind
    require_installed(kind)
    if kind == "vllm":
        from kletter_hpc.engines.vllm import VllmEngine

        return VllmEngine(frozen)
    if kind == "openai":
        from kletter_hpc.engines.openai import OpenAIEngine

        return OpenAIEngine(frozen)
    from kletter_hpc.engines.ctranslate2 import CTranslate2Engine

    return CTranslate2Engine(frozen)
