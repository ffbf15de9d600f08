"""The engines and teachers that a config can name. Each is one module, which is imported when a config names it."""

from pkgutil import resolve_name
from typing import Any

ENGINES = {
    "vllm": "kletter_hpc.engines.vllm:VllmConfig",
    "openai": "kletter_hpc.engines.openai:OpenAIConfig",
    "ctranslate2": "kletter_hpc.engines.ctranslate2:CTranslate2Config",
}
TEACHERS = {
    "comet": "kletter_hpc.teachers.comet",
    "metricx": "kletter_hpc.teachers.metricx",
    "judge": "kletter_hpc.teachers.judge",
    "similarity": "kletter_hpc.teachers.similarity",
}


def registered(registry: dict[str, str], name: object) -> Any:
    """Import and return what a registry holds under this name. Raise a ValueError if it has no such name."""
    if not isinstance(name, str) or name not in registry:
        raise ValueError(f"it must be one of {', '.join(map(repr, registry))}")
    return resolve_name(registry[name])
